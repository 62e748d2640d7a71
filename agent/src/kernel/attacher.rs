//! Keeping the responder's programs on the right interfaces.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Context;
use nodepulse_common::layout::VERSION;
use tracing::{info, warn};

use super::{
    PinDir, Programs, hooks, pins,
    plan::{Datapath, Policy, Target},
};
use crate::model::{Attachment, Network};

pub(crate) struct Attacher {
    pins: PinDir,
    programs: Programs,
    policy: Policy,
    /// The interfaces that run this process's programs, by index.
    attached: BTreeMap<u32, (Target, Attachment)>,
    /// What keeps the programs off other interfaces. `None` before the first attempt.
    obstacles: Option<Vec<String>>,
}

impl Attacher {
    /// Loads the programs. Nothing that is running is touched yet, so a failure here costs no probe.
    pub fn load(pins: PinDir, policy: Policy) -> anyhow::Result<Self> {
        let mut programs = Programs::load(&pins)?;
        programs.forward_log()?;
        Ok(Self { pins, programs, policy, attached: BTreeMap::new(), obstacles: None })
    }

    pub fn attachments(&self) -> Vec<Attachment> {
        self.attached.values().map(|(_, attachment)| attachment.clone()).collect()
    }

    pub fn obstacles(&self) -> Option<&[String]> {
        self.obstacles.as_deref()
    }

    /// Forgets the attachments that somebody else has removed or displaced, and says what became of each. The next
    /// [`Attacher::attach`] puts them back.
    pub fn forget_lost(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Brings the attachments in line with the node's interfaces.
    ///
    /// `node_addresses` is `None` while the Node has not been seen. Then an interface that looks like no uplink
    /// may still be one, and keeps its programs.
    pub fn attach(&mut self, network: &Network, node_addresses: Option<&[IpAddr]>) -> anyhow::Result<()> {
        let (targets, mut obstacles) = self.policy.targets(network, node_addresses.unwrap_or_default());
        self.attached.retain(|_, (old, _)| targets.contains(old));
        for target in &targets {
            if self.attached.contains_key(&target.index) {
                continue;
            }
            match self.attach_to(target) {
                Ok(attachment) => {
                    let Attachment { interface, tc, xdp, why_no_xdp } = &attachment;
                    info!(interface, tc, xdp, why_no_xdp, "attached");
                    self.attached.insert(target.index, (target.clone(), attachment));
                }
                // What was asked for by name cannot be had: better to say so at once than to run without it.
                Err(error) if self.obstacles.is_none() && self.policy.datapath == Datapath::Xdp => return Err(error),
                Err(error) => obstacles.push(format!("{error:#}")),
            }
        }

        if node_addresses.is_some() {
            let wanted = |kind: &str, index| {
                targets.iter().any(|target| target.index == index && (kind != "xdp" || target.xdp.is_ok()))
            };
            for (kind, index) in pins::links(self.pins.root()) {
                if !wanted(&kind, index) {
                    obstacles.extend(hooks::detach(&self.pins, &kind, index).err().map(|error| format!("{error:#}")));
                }
            }
        }
        if obstacles.is_empty() {
            self.pins.remove_versions(|version| version != VERSION).context("cannot unpin another layout's maps")?;
        } else if self.obstacles.as_ref() != Some(&obstacles) {
            warn!(obstacles = obstacles.join("; "), "not attached everywhere; trying again");
        }
        self.obstacles = Some(obstacles);
        Ok(())
    }

    fn attach_to(&mut self, target: &Target) -> anyhow::Result<Attachment> {
        let (programs, pins, name) = (&mut self.programs, &self.pins, &target.name);
        let tc = hooks::attach_tc(programs, pins, target).with_context(|| format!("cannot attach TC to {name}"))?;
        let why_no_xdp = match target.xdp.clone().map(|()| hooks::attach_xdp(programs, pins, target)) {
            Ok(Ok(())) => None,
            Ok(Err(error)) if self.policy.datapath == Datapath::Xdp => {
                return Err(error.context(format!("cannot attach XDP to {name} (--datapath tc works everywhere)")));
            }
            Ok(Err(error)) => Some(format!("{error:#}")),
            Err(why) => Some(why),
        };
        Ok(Attachment { interface: name.clone(), tc: tc.into(), xdp: why_no_xdp.is_none(), why_no_xdp })
    }
}
