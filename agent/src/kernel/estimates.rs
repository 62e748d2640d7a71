//! A pinned map that no program reads. It carries the pods' estimates over to the next agent.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use aya::maps::{HashMap, IterableMap, MapData};
use bytemuck::{Pod, Zeroable};
use nodepulse_common::{layout::Destination, meter::MAX_METERED};

use super::{cgroup_programs::port_key, map_spec::MapSpec, plain::Plain, since_boot};
use crate::model::{Estimate, Measurements, PodId};

const SPEC: MapSpec = MapSpec::added::<Destination, Stored>("np_estimates");
/// An older estimate says nothing of the pod now.
const AGE_MAX: Duration = Duration::from_secs(300);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Stored {
    pod: PodId,
    /// Seconds since boot.
    saved_at: u64,
    estimate: Estimate,
}

pub(crate) struct EstimateStore {
    map: HashMap<MapData, Plain<Destination>, Plain<Stored>>,
    path: PathBuf,
}

impl EstimateStore {
    /// Opens the map in the pin directory `root`, or makes one.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let map = if SPEC.is_pinned(root) { SPEC.open(root)? } else { HashMap::create(MAX_METERED, 0)? };
        Ok(Self { map, path: SPEC.path(root) })
    }

    pub fn recent(&self) -> impl Iterator<Item = (SocketAddr, PodId, Estimate)> {
        let is_recent = |stored: &Stored| since_boot() < Duration::from_secs(stored.saved_at) + AGE_MAX;
        self.map
            .iter()
            .flatten()
            .filter(move |(_, Plain(stored))| is_recent(stored))
            .map(|(key, Plain(stored))| (port_of(key), stored.pod, stored.estimate))
    }

    /// Stores these and no others, and pins the map if it is not.
    pub fn save(&mut self, measurements: &Measurements) -> anyhow::Result<()> {
        let keys: Vec<_> = self.map.keys().flatten().collect();
        for key in keys.into_iter().filter(|key| !measurements.contains_key(&port_of(*key))) {
            self.map.remove(&key)?;
        }
        let saved_at = since_boot().as_secs();
        for (port, measurement) in measurements {
            let stored = Stored { pod: measurement.pod, saved_at, estimate: measurement.estimate };
            self.map.insert(port_key(*port), Plain(stored), 0)?;
        }
        if !self.path.exists() {
            self.map.map().pin(&self.path)?;
        }
        Ok(())
    }
}

fn port_of(Plain(Destination { address, port }): Plain<Destination>) -> SocketAddr {
    SocketAddr::new(address.to_ip(port.version), port.number)
}
