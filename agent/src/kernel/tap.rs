//! Loading and attaching the tap's programs. Nothing of them is pinned, so they end with the agent.

use std::{collections::HashMap, fs::File, net::SocketAddr, path::Path};

use anyhow::{Context, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::{self, Array, Map, MapData, MapError, PerCpuArray},
    programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, cgroup_skb::CgroupSkbLink},
};
use nodepulse_common::{
    layout::Destination,
    sample::{MAX_TAPS, Thresholds, port_class},
};

use super::{
    Ring,
    capabilities::require_capabilities,
    memlock,
    plain::Plain,
    programs::{NO_MAPS, REMEDY, shorten_verifier_log},
};
use crate::model::Family;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tap"));

/// In the order of attaching: egress first, so that no request is seen without its response.
const PROGRAMS: [(&str, CgroupSkbAttachType); 2] =
    [("nodepulse_out", CgroupSkbAttachType::Egress), ("nodepulse_in", CgroupSkbAttachType::Ingress)];

/// The tap's programs, and the map of the pod ports that they sample.
pub struct Tap {
    programs: Ebpf,
    cgroup: File,
    /// One for each of the first [`PROGRAMS`].
    links: Vec<CgroupSkbLink>,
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
        fn take<T: TryFrom<Map, Error = MapError>>(programs: &mut Ebpf, name: &str) -> anyhow::Result<T> {
            Ok(programs.take_map(name).with_context(|| format!("the object has no map {name}"))?.try_into()?)
        }

        require_capabilities()?;
        memlock::raise_limit();
        let cgroup = File::open(cgroup).with_context(|| format!("cannot open {}", cgroup.display()))?;
        let mut secret = [0_u8; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("no random numbers: {error}"))?;
        let loaded = EbpfLoader::new().btf(None).override_global("SECRET", &secret, true).load(OBJECT);
        let mut programs = loaded.context(NO_MAPS)?;
        for (name, _) in PROGRAMS {
            let refused = || format!("the kernel refused {name} ({REMEDY})");
            program(&mut programs, name)?.load().map_err(shorten_verifier_log).with_context(refused)?;
        }
        let ring = Ring::new(take(&mut programs, "np_samples")?)?;
        let losses = Losses(take(&mut programs, "np_lost")?);
        let map = take(&mut programs, "np_taps")?;
        let class_map = take(&mut programs, "np_tap_classes")?;
        let tap = Self {
            programs,
            cgroup,
            links: Vec::new(),
            map,
            thresholds: HashMap::new(),
            class_map,
            classes: HashMap::new(),
        };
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
        let key =
            |at: &SocketAddr| Plain(Destination { address: at.ip().into(), port: Family::of(at.ip()).port(at.port()) });
        for (address, _) in self.thresholds.extract_if(|address, _| !wanted.contains_key(address)) {
            self.map.remove(&key(&address))?;
        }
        self.set_classes(wanted)?;
        if wanted.is_empty() {
            self.links.clear();
            return Ok(());
        }
        for (name, direction) in PROGRAMS.into_iter().skip(self.links.len()) {
            let program = program(&mut self.programs, name)?;
            // A link never displaces other programs, despite this mode's name. The kernel takes no other mode for one.
            let link = program.attach(&self.cgroup, direction, CgroupAttachMode::Single);
            self.links.push(program.take_link(link.context("cannot attach to the cgroup")?)?);
        }
        for (address, threshold) in wanted {
            if self.thresholds.get(address) != Some(threshold) {
                let inserted = self.map.insert(key(address), Plain(*threshold), 0);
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
        let programs = self.programs.programs();
        programs
            .filter_map(|(name, program)| Some((name, program.info().ok()?.verified_instruction_count()?)))
            .collect()
    }
}

fn program<'a>(programs: &'a mut Ebpf, name: &str) -> anyhow::Result<&'a mut CgroupSkb> {
    Ok(programs.program_mut(name).with_context(|| format!("the object has no program {name}"))?.try_into()?)
}
