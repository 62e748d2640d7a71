//! The pinned maps, opened by path and read. No agent needs to be running.

use std::{net::IpAddr, path::Path, time::Duration};

use aya::maps::{Array, HashMap, LpmTrie, MapData, PerCpuArray};
use nodepulse_common::{
    layout::{Answer, CheckStats, Lease, Port, Secret, Source},
    outcome::{Hook, Outcome},
};

use super::{
    Ring,
    destinations::{DestinationMap, Destinations},
    handback::{HandbackMaps, PortState},
    map_spec::MapSpec,
    plain::Plain,
    record, since_boot,
};
use crate::model::{self, Inheritance, Offer};

/// The responder's pinned maps, for reading. [`Tables`](super::Tables) writes them.
pub struct Maps {
    pub(super) ports: Array<MapData, u64>,
    pub(super) answers: HashMap<MapData, Plain<Port>, Plain<Answer>>,
    pub(super) destinations: DestinationMap,
    pub(super) sources: LpmTrie<MapData, Plain<Source>, u8>,
    pub(super) lease: Array<MapData, Plain<Lease>>,
    pub(super) secret: Array<MapData, Plain<Secret>>,
    pub(super) probed: HashMap<MapData, Plain<Port>, Plain<CheckStats>>,
    counters: PerCpuArray<MapData, u64>,
    /// `None` among the pins of a release that has no such maps.
    pub(super) handback: Option<HandbackMaps>,
}

/// The health checks that a health port has had.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub count: u64,
    /// On the clock of [`since_boot`].
    pub last_at: Duration,
    pub last_from: IpAddr,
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
            probed: MapSpec::PROBED.open(root)?,
            counters: MapSpec::COUNTERS.open(root)?,
            handback: HandbackMaps::open(root).ok(),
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
        self.current_handback()?.inheritance(self.answers.keys().flatten().map(|Plain(port)| port))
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
        let Plain(CheckStats { count, last_at, last_from }) = self.probed.get(&Plain(port), 0).ok()?;
        Some(Traffic { count, last_at: Duration::from_nanos(last_at), last_from: last_from.to_ip(port.version) })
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
