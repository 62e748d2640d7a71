//! The tap's programs, and the maps of what they sample.

use std::{collections::HashMap, net::SocketAddr, path::Path};

use anyhow::Context;
use aya::maps::{self, Array, MapData, PerCpuArray};
use nodepulse_common::{
    layout::Destination,
    sample::{MAX_TAPS, Thresholds, port_class},
};

use super::{
    Ring,
    cgroup_programs::{CgroupPrograms, port_key},
    plain::Plain,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tap"));

/// The tap's programs, and the map of the pod ports that they sample.
pub struct Tap {
    programs: CgroupPrograms,
    map: maps::HashMap<MapData, Plain<Destination>, Plain<Thresholds>>,
    /// A copy of what the map holds.
    thresholds: HashMap<SocketAddr, Thresholds>,
    /// A bound on the thresholds in each class of port numbers, which spares most segments a look-up in `map`.
    class_map: Array<MapData, u64>,
    /// A copy of the entries of `class_map` that are not zero.
    classes: HashMap<u32, u64>,
}

/// The count of sampled segments that the ring had no room for.
pub struct Losses(PerCpuArray<MapData, u64>);

impl Losses {
    pub fn count(&self) -> u64 {
        self.0.get(&0, 0).map_or(0, |counts| counts.iter().sum())
    }
}

impl Tap {
    /// Loads the programs for a cgroup and those below it. They are not attached yet.
    pub fn load(cgroup: &Path) -> anyhow::Result<(Self, Ring, Losses)> {
        let mut programs = CgroupPrograms::load(OBJECT, ["nodepulse_out", "nodepulse_in"], cgroup)?;
        let ring = Ring::new(programs.take_map("np_samples")?)?;
        let losses = Losses(programs.take_map("np_lost")?);
        let map = programs.take_map("np_taps")?;
        let class_map = programs.take_map("np_tap_classes")?;
        let tap = Self { programs, map, thresholds: HashMap::new(), class_map, classes: HashMap::new() };
        Ok((tap, ring, losses))
    }

    /// Taps these pod ports and no others, each at its sampling threshold. With none, the programs are detached and
    /// cost nothing.
    pub fn set(&mut self, wanted: &HashMap<SocketAddr, u64>) -> anyhow::Result<()> {
        let for_requests = |(pod, &request): (&SocketAddr, _)| (*pod, Thresholds { request, ..Thresholds::default() });
        self.set_thresholds(&wanted.iter().map(for_requests).collect())
    }

    /// Like [`Tap::set`], with a threshold for each port's responses too.
    pub(crate) fn set_thresholds(&mut self, wanted: &HashMap<SocketAddr, Thresholds>) -> anyhow::Result<()> {
        for (address, _) in self.thresholds.extract_if(|address, _| !wanted.contains_key(address)) {
            self.map.remove(&port_key(address))?;
        }
        self.set_classes(wanted)?;
        if wanted.is_empty() {
            self.programs.detach();
            return Ok(());
        }
        // The ports come first, so that the programs sample from their first packet on. One port too many stops no other.
        let inserted = self.insert(wanted);
        self.programs.attach()?;
        inserted
    }

    fn insert(&mut self, wanted: &HashMap<SocketAddr, Thresholds>) -> anyhow::Result<()> {
        for (address, threshold) in wanted {
            if self.thresholds.get(address) != Some(threshold) {
                let inserted = self.map.insert(port_key(*address), Plain(*threshold), 0);
                inserted.with_context(|| format!("at most {MAX_TAPS} pod ports can be tapped"))?;
                self.thresholds.insert(*address, *threshold);
            }
        }
        Ok(())
    }

    fn set_classes(&mut self, wanted: &HashMap<SocketAddr, Thresholds>) -> anyhow::Result<()> {
        let mut classes: HashMap<_, _> = self.classes.keys().map(|class| (*class, 0)).collect();
        for (address, threshold) in wanted {
            let highest = classes.entry(port_class(address.port())).or_default();
            // Zero would say that no port of the class is tapped.
            *highest = (*highest).max(threshold.request).max(1);
        }
        for (class, highest) in classes {
            if self.classes.get(&class) != Some(&highest) {
                self.class_map.set(class, highest, 0)?;
                self.classes.insert(class, highest);
            }
        }
        self.classes.retain(|_, highest| *highest != 0);
        Ok(())
    }

    /// How many instructions the verifier walked for each program.
    pub fn verified_instructions(&self) -> Vec<(&str, u32)> {
        self.programs.verified_instructions()
    }
}
