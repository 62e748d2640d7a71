//! The health checks that the responder has answered on each port.

use std::{net::IpAddr, path::Path, time::Duration};

use aya::maps::{HashMap, MapData, PerCpuHashMap};
use nodepulse_common::layout::{CheckStats, Port};

use super::{map_spec::MapSpec, plain::Plain};

/// The health checks that a health port has had.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub count: u64,
    /// On the clock of [`since_boot`](super::since_boot).
    pub last_at: Duration,
    pub last_from: IpAddr,
}

impl Traffic {
    /// The health checks of both together.
    #[must_use]
    pub(crate) fn merged(self, other: Self) -> Self {
        let latest = if self.last_at < other.last_at { other } else { self };
        Self { count: self.count + other.count, ..latest }
    }
}

pub(super) struct CheckStatsMaps {
    /// What each CPU has counted. `None` among the pins of release 0.1.0.
    by_cpu: Option<PerCpuHashMap<MapData, Plain<Port>, Plain<CheckStats>>>,
    /// What the programs of release 0.1.0 have counted.
    released: HashMap<MapData, Plain<Port>, Plain<CheckStats>>,
}

impl CheckStatsMaps {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        Ok(Self { by_cpu: MapSpec::CHECKS.open(root).ok(), released: MapSpec::PROBED.open(root)? })
    }

    /// `None` until the port has had a health check.
    pub fn get(&self, port: Port) -> Option<Traffic> {
        let by_cpu = self.by_cpu.as_ref().and_then(|map| map.get(&Plain(port), 0).ok());
        let released = self.released.get(&Plain(port), 0).ok();
        let all = by_cpu.iter().flat_map(|values| values.iter()).chain(&released);
        let traffic = |&Plain(CheckStats { count, last_at, last_from }): &Plain<CheckStats>| Traffic {
            count,
            last_at: Duration::from_nanos(last_at),
            last_from: last_from.to_ip(port.version),
        };
        all.map(traffic).reduce(Traffic::merged)
    }

    pub fn forget(&mut self, port: Port) {
        // A port is absent until its first health check.
        let _ = self.released.remove(&Plain(port));
        let _ = self.by_cpu.as_mut().map(|map| map.remove(&Plain(port)));
    }

    /// The ports that the CPUs have counted health checks on.
    pub fn ports(&self) -> Vec<Port> {
        self.by_cpu.iter().flat_map(PerCpuHashMap::keys).flatten().map(|Plain(port)| port).collect()
    }
}
