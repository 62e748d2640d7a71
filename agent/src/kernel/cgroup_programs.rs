//! A pair of `cgroup_skb` programs, as the tap and the meter have. Nothing of them is pinned, so they end with the agent.

use std::{fs::File, net::SocketAddr, path::Path};

use anyhow::{Context, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Map, MapError},
    programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, cgroup_skb::CgroupSkbLink},
};
use nodepulse_common::layout::Destination;

use super::{
    capabilities::require_capabilities,
    memlock,
    plain::Plain,
    programs::{NO_MAPS, REMEDY, shorten_verifier_log},
};
use crate::model::Family;

/// In the order of attaching, so that no request is seen without its response.
const DIRECTIONS: [CgroupSkbAttachType; 2] = [CgroupSkbAttachType::Egress, CgroupSkbAttachType::Ingress];

pub(super) struct CgroupPrograms {
    object: Ebpf,
    /// For each of the [`DIRECTIONS`].
    names: [&'static str; 2],
    cgroup: File,
    links: Vec<CgroupSkbLink>,
}

impl CgroupPrograms {
    /// Loads an object's egress and ingress programs, for a cgroup and those below it. They are not attached yet.
    pub fn load(object: &[u8], names: [&'static str; 2], cgroup: &Path) -> anyhow::Result<Self> {
        require_capabilities()?;
        memlock::raise_limit();
        let cgroup = File::open(cgroup).with_context(|| format!("cannot open {}", cgroup.display()))?;
        let mut secret = [0_u8; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("no random numbers: {error}"))?;
        let loaded = EbpfLoader::new().btf(None).override_global("SECRET", &secret, true).load(object);
        let mut object = loaded.context(NO_MAPS)?;
        for name in names {
            let refused = || format!("the kernel refused {name} ({REMEDY})");
            program(&mut object, name)?.load().map_err(shorten_verifier_log).with_context(refused)?;
        }
        Ok(Self { object, names, cgroup, links: Vec::new() })
    }

    pub fn take_map<T: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> anyhow::Result<T> {
        Ok(self.object.take_map(name).with_context(|| format!("the object has no map {name}"))?.try_into()?)
    }

    /// Attaches those that are not attached.
    pub fn attach(&mut self) -> anyhow::Result<()> {
        for (name, direction) in self.names.into_iter().zip(DIRECTIONS).skip(self.links.len()) {
            let program = program(&mut self.object, name)?;
            // A link never displaces other programs, despite this mode's name. The kernel takes no other mode for one.
            let link = program.attach(&self.cgroup, direction, CgroupAttachMode::Single);
            self.links.push(program.take_link(link.context("cannot attach to the cgroup")?)?);
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }

    /// How many instructions the verifier walked for each program.
    pub fn verified_instructions(&self) -> Vec<(&str, u32)> {
        let programs = self.object.programs();
        programs
            .filter_map(|(name, program)| Some((name, program.info().ok()?.verified_instruction_count()?)))
            .collect()
    }
}

fn program<'a>(object: &'a mut Ebpf, name: &str) -> anyhow::Result<&'a mut CgroupSkb> {
    Ok(object.program_mut(name).with_context(|| format!("the object has no program {name}"))?.try_into()?)
}

/// A pod's port as the key of a map.
pub(super) fn port_key(port: SocketAddr) -> Plain<Destination> {
    Plain(Destination { address: port.ip().into(), port: Family::of(port.ip()).port(port.port()) })
}
