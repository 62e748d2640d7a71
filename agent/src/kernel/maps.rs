//! The pinned maps, opened by path and read. No agent needs to be running.

use std::{net::IpAddr, path::Path, time::Duration};

use anyhow::Context;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapData, MapError, MapInfo, PerCpuArray};
use nodepulse_common::{
    layout::*,
    outcome::{Hook, Outcome},
};

use super::{
    Ring,
    destinations::{DestinationMap, Destinations},
    handback::{HandbackMaps, Term},
    pins::map_path,
    since_boot,
};
use crate::{
    model::{Inheritance, Offer},
    verdict::response,
};

/// A map record as aya wants it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Record<T>(pub T);

#[expect(unsafe_code, reason = "aya has a `Pod` of its own")]
// SAFETY: bytemuck's `Pod` promises all that aya's does, and the wrapper is transparent.
unsafe impl<T: bytemuck::Pod> aya::Pod for Record<T> {}

/// A pinned map's name and shape.
#[derive(Clone, Copy)]
pub(super) struct Spec {
    pub name: &'static str,
    pub shared: bool,
    /// The first release of this layout version lacks it, and works whatever it holds.
    pub added: bool,
    key_size: usize,
    value_size: usize,
}

impl Spec {
    const fn of<K, V>(name: &'static str) -> Self {
        Self { name, shared: false, added: false, key_size: size_of::<K>(), value_size: size_of::<V>() }
    }

    const PORTS: Self = Self::of::<u32, u64>("np_ports");
    const ANSWERS: Self = Self::of::<Port, Answer>("np_answers");
    const DESTINATIONS: Self = Self::of::<Destination, u8>("np_destinations");
    const SOURCES: Self = Self::of::<(u32, Source), u8>("np_sources");
    const LEASE: Self = Self::of::<u32, Lease>("np_lease");
    const COOKIES: Self = Self::of::<u32, u32>("np_cookies");
    const HANDOFFS: Self = Self::of::<(), ()>("np_handoffs");
    const PROBED: Self = Self::of::<Port, Probed>("np_probed");
    const COUNTERS: Self = Self::of::<u32, u64>("np_counters");
    pub const SHORT_LEASE: Self = Self { added: true, ..Self::of::<u32, u64>("np_short_lease") };
    pub const HANDBACK: Self = Self { added: true, ..Self::of::<u32, Handback>("np_handback") };
    pub const PROXY_HEADERS: Self = Self { added: true, ..Self::of::<Port, u64>("np_proxy_headers") };
    pub const NODE: Self = Self { added: true, ..Self::of::<u32, NodeMemo>("np_node") };
    pub const CONFIRMED: Self = Self { added: true, ..Self::of::<Destination, u8>("np_confirmed") };
    const SECRET: Self = Self { shared: true, ..Self::of::<u32, Secret>("np_secret") };
    const FLOWS: Self = Self { shared: true, ..Self::of::<Tuple, Flow>("np_flows") };

    pub const ALL: [Self; 16] = [
        Self::PORTS,
        Self::ANSWERS,
        Self::DESTINATIONS,
        Self::SOURCES,
        Self::LEASE,
        Self::COOKIES,
        Self::HANDOFFS,
        Self::PROBED,
        Self::COUNTERS,
        Self::SHORT_LEASE,
        Self::HANDBACK,
        Self::PROXY_HEADERS,
        Self::NODE,
        Self::CONFIRMED,
        Self::SECRET,
        Self::FLOWS,
    ];

    /// Whether a map of this name and shape is pinned. aya would reuse one of any shape.
    pub fn is_pinned(self, root: &Path) -> bool {
        let shape = |info: MapInfo| (info.key_size() as usize, info.value_size() as usize);
        MapInfo::from_pin(map_path(root, self.name, self.shared)).map(shape).ok()
            == Some((self.key_size, self.value_size))
    }

    pub fn open<T: TryFrom<Map, Error = MapError>>(self, root: &Path) -> anyhow::Result<T> {
        let path = map_path(root, self.name, self.shared);
        let map = MapData::from_pin(&path).and_then(Map::from_map_data).and_then(T::try_from);
        map.with_context(|| format!("cannot open {}", path.display()))
    }
}

pub struct Maps {
    pub(super) ports: Array<MapData, u64>,
    pub(super) answers: HashMap<MapData, Record<Port>, Record<Answer>>,
    pub(super) destinations: DestinationMap,
    pub(super) sources: LpmTrie<MapData, Record<Source>, u8>,
    pub(super) lease: Array<MapData, Record<Lease>>,
    pub(super) secret: Array<MapData, Record<Secret>>,
    pub(super) probed: HashMap<MapData, Record<Port>, Record<Probed>>,
    counters: PerCpuArray<MapData, u64>,
    /// `None` among the pins of a release that has no such maps.
    pub(super) handback: Option<HandbackMaps>,
}

/// The probes that a health port has had.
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
            ports: Spec::PORTS.open(root)?,
            answers: Spec::ANSWERS.open(root)?,
            destinations: Spec::DESTINATIONS.open(root)?,
            sources: Spec::SOURCES.open(root)?,
            lease: Spec::LEASE.open(root)?,
            secret: Spec::SECRET.open(root)?,
            probed: Spec::PROBED.open(root)?,
            counters: Spec::COUNTERS.open(root)?,
            handback: HandbackMaps::open(root).ok(),
        })
    }

    pub fn lease_left(&self) -> Duration {
        Duration::from_nanos(self.lease_deadline()).saturating_sub(since_boot())
    }

    fn lease_deadline(&self) -> u64 {
        self.lease.get(&0, 0).map_or(0, |lease| lease.0.deadline)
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
        self.current_handback()?.inheritance(self.answers.keys().flatten().map(|Record(port)| port))
    }

    /// What the kernel answers on a port.
    pub fn answer(&self, port: Port) -> Option<crate::model::Answer> {
        response::parse(&self.answers.get(&Record(port), 0).ok()?.0)
    }

    /// All that the kernel answers, and where.
    pub fn offers(&self) -> Vec<Offer> {
        let Destinations(mut ingress) = Destinations::read(&self.destinations);
        let handback = self.current_handback();
        let offer = |(Record(port), Record(record)): (_, Record<Answer>)| {
            let offer = Offer {
                port,
                answer: response::parse(&record)?,
                ingress: ingress.remove(&port).unwrap_or_default(),
                memo: record.memo,
            };
            handback.is_none_or(|handback| handback.term(port) != Term::Closing).then_some(offer)
        };
        self.answers.iter().flatten().filter_map(offer).collect()
    }

    pub fn traffic(&self, port: Port) -> Option<Traffic> {
        let Record(Probed { count, last_at, last_from }) = self.probed.get(&Record(port), 0).ok()?;
        Some(Traffic { count, last_at: Duration::from_nanos(last_at), last_from: last_from.to_ip(port.version) })
    }

    /// How often a hook has come to an outcome, on all CPUs together.
    pub fn count(&self, hook: Hook, outcome: Outcome) -> u64 {
        self.counters.get(&outcome.counter(hook), 0).map_or(0, |counts| counts.iter().sum())
    }
}

/// The ring in which pieces of requests come up.
pub fn handoffs(root: &Path) -> anyhow::Result<Ring> {
    Ok(Ring::new(Spec::HANDOFFS.open(root)?)?)
}
