//! The meter's programs, and the maps of what they count.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    net::{IpAddr, SocketAddr},
    path::Path,
};

use anyhow::{Context, anyhow};
use aya::{
    maps::{self, Array, MapData, PerCpuHashMap, PerCpuValues},
    util::nr_cpus,
};
use nodepulse_common::{
    layout::{Destination, IpVersion, Source},
    meter::Counts,
    sample::port_class,
};

use super::{
    cgroup_programs::{CgroupPrograms, port_key},
    plain::Plain,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/meter"));

pub(crate) struct Meter {
    programs: CgroupPrograms,
    counts: PerCpuHashMap<MapData, Plain<Destination>, Plain<Counts>>,
    /// Each metered port's counts when they were last taken.
    taken: HashMap<SocketAddr, Counts>,
    classes: Array<MapData, u32>,
    left_out: maps::HashMap<MapData, Plain<Source>, u8>,
}

impl Meter {
    /// Loads the programs for a cgroup and those below it. They are not attached yet.
    pub fn load(cgroup: &Path) -> anyhow::Result<Self> {
        let mut programs = CgroupPrograms::load(OBJECT, ["np_meter_out", "np_meter_in"], cgroup)?;
        Ok(Self {
            counts: programs.take_map("np_counts")?,
            taken: HashMap::new(),
            classes: programs.take_map("np_classes")?,
            left_out: programs.take_map("np_own")?,
            programs,
        })
    }

    /// Meters these pod ports and no others. With none, the programs are detached and cost nothing.
    pub fn set_ports(&mut self, ports: &HashSet<SocketAddr>) -> anyhow::Result<()> {
        let classes: HashSet<_> = ports.iter().map(|port| port_class(port.port())).collect();
        for (port, _) in self.taken.extract_if(|port, _| !ports.contains(port)) {
            self.counts.remove(&port_key(port))?;
            let class = port_class(port.port());
            self.classes.set(class, u32::from(classes.contains(&class)), 0)?;
        }
        let cpus = nr_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))?;
        for port in ports {
            if let Entry::Vacant(taken) = self.taken.entry(*port) {
                let zeros = PerCpuValues::try_from(vec![Plain(Counts::default()); cpus])?;
                self.counts.insert(port_key(*port), zeros, 0).with_context(|| format!("cannot meter {port}"))?;
                self.classes.set(port_class(port.port()), 1, 0)?;
                taken.insert(Counts::default());
            }
        }
        if ports.is_empty() {
            self.programs.detach();
            return Ok(());
        }
        self.programs.attach()
    }

    /// Leaves out the connections from these addresses, and no others.
    pub fn set_left_out(&mut self, addresses: &[IpAddr]) -> anyhow::Result<()> {
        let wanted: HashSet<_> = addresses.iter().map(|ip| Source::new(IpVersion::of(*ip), (*ip).into())).collect();
        let present: HashSet<_> = self.left_out.keys().flatten().map(|Plain(address)| address).collect();
        for address in present.difference(&wanted) {
            self.left_out.remove(&Plain(*address))?;
        }
        for address in wanted.difference(&present) {
            self.left_out.insert(Plain(*address), 1, 0).context("cannot list the node's addresses")?;
        }
        Ok(())
    }

    /// What has been counted for a port since the last call. Nothing, if it is not metered.
    pub fn take_counts(&mut self, port: SocketAddr) -> anyhow::Result<Counts> {
        let Some(taken) = self.taken.get_mut(&port) else { return Ok(Counts::default()) };
        let by_cpu = self.counts.get(&port_key(port), 0)?;
        let total = by_cpu.iter().fold(Counts::default(), |sum, Plain(counts)| sum.plus(counts));
        Ok(total.since(&std::mem::replace(taken, total)))
    }
}
