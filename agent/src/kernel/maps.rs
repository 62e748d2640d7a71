//! The pinned maps, opened by path and read. No agent needs to be running.

use std::{path::Path, time::Duration};

use aya::maps::{Array, HashMap, LpmTrie, MapData, PerCpuArray};
use nodepulse_common::{
    layout::{Answer, Lease, Port, Secret, Source},
    outcome::{Hook, Outcome},
};

use super::{
    Ring, Traffic,
    check_stats::CheckStatsMaps,
    control::ControlMaps,
    destinations::{DestinationMap, Destinations},
    handback::{HandbackMaps, PortState},
    map_spec::MapSpec,
    plain::Plain,
    record, since_boot,
};
use crate::model::{self, Family, Inheritance, Offer, StoredNodePort};

/// The responder's pinned maps, for reading. [`Tables`](super::Tables) writes them.
pub struct Maps {
    pub(super) ports: Array<MapData, u64>,
    pub(super) answers: HashMap<MapData, Plain<Port>, Plain<Answer>>,
    pub(super) destinations: DestinationMap,
    pub(super) sources: LpmTrie<MapData, Plain<Source>, u8>,
    pub(super) lease: Array<MapData, Plain<Lease>>,
    pub(super) secret: Array<MapData, Plain<Secret>>,
    pub(super) check_stats: CheckStatsMaps,
    counters: PerCpuArray<MapData, u64>,
    /// `None` among the pins of a release that has no such maps.
    pub(super) handback: Option<HandbackMaps>,
    /// `None` among the pins of a release that has no such maps.
    pub(super) control: Option<ControlMaps>,
}

impl Maps {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            ports: MapSpec::PORTS.open(root)?,
            answers: MapSpec::ANSWERS.open(root)?,
            destinations: MapSpec::DESTINATIONS.open(root)?,
            sources: MapSpec::SOURCES.open(root)?,
            lease: MapSpec::LEASE.open(root)?,
            secret: MapSpec::SECRET.open(root)?,
            check_stats: CheckStatsMaps::open(root)?,
            counters: MapSpec::COUNTERS.open(root)?,
            handback: HandbackMaps::open(root).ok(),
            control: ControlMaps::open(root).ok(),
        })
    }

    /// How much longer the programs answer, unless the lease is renewed.
    pub fn lease_left(&self) -> Duration {
        Duration::from_nanos(self.lease_deadline()).saturating_sub(since_boot())
    }

    fn lease_deadline(&self) -> u64 {
        self.lease.get(&0, 0).map_or(0, |Plain(lease)| lease.deadline)
    }

    /// The maps for handing back, unless the last agent did not keep them.
    fn current_handback(&self) -> Option<&HandbackMaps> {
        self.handback.as_ref().filter(|handback| handback.belong_to(self.lease_deadline()))
    }

    /// Whether a port's new connections go to the service proxy, though the lease may still run.
    pub(crate) fn is_handed_back(&self, port: Port) -> bool {
        self.current_handback().is_some_and(|handback| handback.is_handed_back(port))
    }

    /// What the last agent left besides its answers, if its release leaves anything.
    pub(crate) fn inheritance(&self) -> Option<Inheritance> {
        let ports = self.answers.keys().flatten().map(|Plain(port)| port);
        self.current_handback()?.inheritance(ports, self.node_port())
    }

    /// What the kernel answers on the node-level port. Both families say the same.
    pub(crate) fn node_port(&self) -> Option<StoredNodePort> {
        let control = self.control.as_ref()?;
        let port = Family::V4.port(control.node_port()?);
        let Plain(healthz) = self.answers.get(&Plain(port), 0).ok()?;
        let Plain(livez) = control.livez.get(&Plain(port), 0).ok()?;
        Some(StoredNodePort {
            number: port.number,
            healthz: healthz.status,
            livez: livez.status,
            is_drained: healthz.memo.drained != 0,
            is_handed_back: self.current_handback()?.is_handed_back(port),
        })
    }

    /// What the kernel answers on a port.
    pub fn answer(&self, port: Port) -> Option<model::Answer> {
        let Plain(stored) = self.answers.get(&Plain(port), 0).ok()?;
        record::decode(&stored)
    }

    /// All that the kernel answers, and at which addresses. Ports that are closing are left out.
    pub fn offers(&self) -> Vec<Offer> {
        let mut ingress = Destinations::read(&self.destinations).by_port;
        let handback = self.current_handback();
        let offer = |(Plain(port), Plain(stored)): (_, Plain<Answer>)| {
            let offer = Offer {
                port,
                answer: record::decode(&stored)?,
                ingress: ingress.remove(&port).unwrap_or_default(),
                memo: stored.memo,
            };
            let is_closing = handback.is_some_and(|handback| handback.port_state(port) == PortState::Closing);
            if is_closing { None } else { Some(offer) }
        };
        self.answers.iter().flatten().filter_map(offer).collect()
    }

    /// `None` until the port has had a health check.
    pub fn traffic(&self, port: Port) -> Option<Traffic> {
        self.check_stats.get(port)
    }

    /// The health checks that a port has had in both families together.
    pub(crate) fn traffic_of_number(&self, number: u16) -> Option<Traffic> {
        Family::ALL.into_iter().filter_map(|family| self.traffic(family.port(number))).reduce(Traffic::merged)
    }

    /// How often a hook has come to an outcome, on all CPUs together.
    pub fn count(&self, hook: Hook, outcome: Outcome) -> u64 {
        self.counters.get(&outcome.counter(hook), 0).map_or(0, |counts| counts.iter().sum())
    }
}

/// Opens the ring through which the responder hands requests off to the agent, piece by piece.
pub fn handoffs(root: &Path) -> anyhow::Result<Ring> {
    Ok(Ring::new(MapSpec::HANDOFFS.open(root)?)?)
}
