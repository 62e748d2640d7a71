//! Keeping the responder's programs on the right interfaces.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use nodepulse_common::layout::VERSION;
use tracing::{debug, info, warn};

use super::{
    PinDir, Programs,
    hooks::{Hooks, Loss},
    plan::{Datapath, Policy, Target},
    route_copy::RouteCopy,
};
use crate::model::{Attachment, Network};

/// How often we move back in front of other programs on one interface within [`CONTEST_SPAN`]. One that insists on being
/// first would otherwise keep both of us busy for ever.
const CONTEST_MOVES: usize = 5;
const CONTEST_SPAN: Duration = Duration::from_secs(60);

pub(crate) struct Attacher {
    pins: PinDir,
    programs: Programs,
    policy: Policy,
    hooks: Hooks,
    routes: RouteCopy,
    /// Pins have been removed, and are not back yet.
    unpinned: bool,
    contests: BTreeMap<u32, Contest>,
    /// The interfaces that run this process's programs, by index.
    attached: BTreeMap<u32, (Target, Attachment)>,
    /// What keeps the programs off other interfaces. `None` before the first attempt.
    obstacles: Option<Vec<String>>,
}

/// Our rivalry with other programs for the first place on one interface.
#[derive(Default)]
struct Contest {
    /// When we have lately moved to the front.
    moves: Vec<Instant>,
    /// We are not first, and wait before the next move.
    waiting: bool,
}

impl Contest {
    /// Whether to move to the front now.
    fn take_turn(&mut self, now: Instant) -> bool {
        self.moves.retain(|at| now.duration_since(*at) < CONTEST_SPAN);
        self.waiting = self.moves.len() >= CONTEST_MOVES;
        if !self.waiting {
            self.moves.push(now);
        }
        !self.waiting
    }
}

impl Attacher {
    /// Loads the programs. Nothing that is running is touched yet, so a failure here costs no probe.
    pub fn load(pins: PinDir, policy: Policy) -> anyhow::Result<Self> {
        let mut programs = Programs::load(&pins)?;
        programs.forward_log()?;
        Ok(Self {
            pins,
            programs,
            policy,
            hooks: Hooks::default(),
            routes: RouteCopy::new().context("cannot follow the node's routes")?,
            unpinned: false,
            contests: BTreeMap::new(),
            attached: BTreeMap::new(),
            obstacles: None,
        })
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
        let mut lost = Vec::new();
        if !self.unpinned && !Programs::are_maps_pinned(self.pins.root()) {
            self.unpinned = true;
            lost.push(format!("maps in {} were unpinned", self.pins.root().display()));
        }
        self.attached.retain(|index, (Target { name, .. }, _)| {
            // An interface that has gone is no loss: the next list of the node's interfaces lacks it.
            let loss = self.hooks.loss(&self.pins, *index).unwrap_or_else(|error| {
                debug!(interface = name, %error, "cannot see what is attached");
                None
            });
            let contest = self.contests.entry(*index).or_default();
            contest.waiting = false;
            lost.push(match loss {
                Some((Loss::Detached, hook)) => format!("the {hook} on {name} was detached or replaced"),
                Some((Loss::Unpinned, hook)) => format!("the {hook} on {name} was unpinned"),
                Some((Loss::Displaced, hook)) if contest.take_turn(Instant::now()) => {
                    format!("another program was put before the {hook} on {name}")
                }
                Some((Loss::Displaced, _)) | None => return true,
            });
            false
        });
        lost
    }

    /// Brings the attachments in line with the node's interfaces.
    ///
    /// `node_addresses` is `None` while the Node has not been seen. Then an interface that looks like no uplink
    /// may still be one, and keeps its programs.
    ///
    /// An error means that the agent cannot go on. What may pass is among the [`Attacher::obstacles`].
    pub fn attach(&mut self, network: &Network, node_addresses: Option<&[IpAddr]>) -> anyhow::Result<()> {
        let (targets, mut obstacles) = self.policy.targets(network, node_addresses.unwrap_or_default());
        self.attached.retain(|_, (old, _)| targets.contains(old));
        self.contests.retain(|index, _| targets.iter().any(|target| target.index == *index));
        match self.restore_pins(&targets) {
            Ok(true) => {}
            Ok(false) => bail!("{} was removed, and another agent has taken it", self.pins.root().display()),
            // Nothing is attached that could not be pinned. What is attached runs on while this process does.
            Err(error) => {
                self.set_obstacles(vec![format!("{error:#}")]);
                return Ok(());
            }
        }
        self.routes.refresh(&mut self.programs);

        for target in &targets {
            if self.contests.get(&target.index).is_some_and(|contest| contest.waiting) {
                obstacles.push(format!("another program keeps taking the first place on {}", target.name));
            }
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

        for (kind, index) in self.hooks.all(&self.pins) {
            let wanted = match targets.iter().find(|target| target.index == index) {
                Some(target) => kind != "xdp" || target.xdp.is_ok(),
                None => node_addresses.is_none(),
            };
            if !wanted {
                obstacles.extend(self.hooks.detach(&self.pins, &kind, index).err().map(|error| format!("{error:#}")));
            }
        }
        if obstacles.is_empty() {
            self.pins.remove_versions(|version| version != VERSION).context("cannot unpin another layout's maps")?;
        }
        self.set_obstacles(obstacles);
        Ok(())
    }

    /// Puts back the pin directory and the maps' pins, if they are missing or links are about to be pinned. `false`
    /// means that the directory is now another agent's.
    fn restore_pins(&mut self, targets: &[Target]) -> anyhow::Result<bool> {
        if !self.pins.reclaim()? {
            return Ok(false);
        }
        if self.unpinned || targets.len() > self.attached.len() {
            self.programs.pin_maps(&self.pins)?;
            self.unpinned = false;
        }
        Ok(true)
    }

    fn set_obstacles(&mut self, obstacles: Vec<String>) {
        if !obstacles.is_empty() && self.obstacles.as_ref() != Some(&obstacles) {
            warn!(obstacles = obstacles.join("; "), "not attached everywhere; trying again");
        }
        self.obstacles = Some(obstacles);
    }

    fn attach_to(&mut self, target: &Target) -> anyhow::Result<Attachment> {
        let (programs, pins, name) = (&mut self.programs, &self.pins, &target.name);
        let tc = self.hooks.attach_tc(programs, pins, target).with_context(|| format!("cannot attach TC to {name}"))?;
        let why_no_xdp = match target.xdp.clone().map(|()| self.hooks.attach_xdp(programs, pins, target)) {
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
