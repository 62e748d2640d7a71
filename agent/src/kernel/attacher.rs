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
    hook_id::{HookId, HookKind},
    hooks::{HookFault, Hooks},
    route_copy::RouteCopy,
    targets::{Datapath, Policy, Target},
};
use crate::model::{Attachment, Network};

/// How often we move back in front of other programs on one interface within [`MOVE_WINDOW`]. One that insists on being
/// first would otherwise keep both of us busy for ever.
const MAX_MOVES: usize = 5;
const MOVE_WINDOW: Duration = Duration::from_secs(60);

/// Attaches the responder's programs to the interfaces that a [`Policy`] chooses, and puts back what others remove.
pub(crate) struct Attacher {
    pins: PinDir,
    programs: Programs,
    policy: Policy,
    hooks: Hooks,
    routes: RouteCopy,
    /// Pins of maps have been removed, and are not back yet.
    maps_unpinned: bool,
    /// By the interface's index.
    move_limits: BTreeMap<u32, MoveLimit>,
    /// The interfaces that run this process's programs, by index.
    attached: BTreeMap<u32, AttachedInterface>,
    /// What keeps the programs off other interfaces. `None` before the first attempt.
    obstacles: Option<Vec<String>>,
}

struct AttachedInterface {
    /// What was asked for.
    target: Target,
    /// What came of it.
    attachment: Attachment,
}

/// Limits how often our program moves back in front of other programs on one interface.
#[derive(Default)]
struct MoveLimit {
    /// When we have lately moved to the front.
    moves: Vec<Instant>,
    /// We are not first, and wait before the next move.
    waiting: bool,
}

impl MoveLimit {
    /// Whether to move to the front now. If so, the move is counted.
    fn allow_move(&mut self, now: Instant) -> bool {
        self.moves.retain(|at| now.duration_since(*at) < MOVE_WINDOW);
        self.waiting = self.moves.len() >= MAX_MOVES;
        if !self.waiting {
            self.moves.push(now);
        }
        !self.waiting
    }
}

impl Attacher {
    /// Loads the programs. Nothing that is running is touched yet, so a failure here costs no health check.
    pub fn load(pins: PinDir, policy: Policy) -> anyhow::Result<Self> {
        let mut programs = Programs::load(&pins)?;
        if policy.datapath == Datapath::Xdp {
            programs.xdp().context("--datapath xdp cannot be had (--datapath tc works everywhere)")?;
        }
        programs.forward_log()?;
        Ok(Self {
            pins,
            programs,
            policy,
            hooks: Hooks::default(),
            routes: RouteCopy::new().context("cannot follow the node's routes")?,
            maps_unpinned: false,
            move_limits: BTreeMap::new(),
            attached: BTreeMap::new(),
            obstacles: None,
        })
    }

    pub fn attachments(&self) -> Vec<Attachment> {
        self.attached.values().map(|interface| interface.attachment.clone()).collect()
    }

    pub fn obstacles(&self) -> Option<&[String]> {
        self.obstacles.as_deref()
    }

    /// Forgets the attachments that somebody else has removed or displaced, and says what became of each. The next
    /// [`Attacher::attach`] puts them back.
    pub fn forget_lost(&mut self) -> Vec<String> {
        let mut lost = Vec::new();
        if !self.maps_unpinned && !Programs::are_maps_pinned(self.pins.root()) {
            self.maps_unpinned = true;
            lost.push(format!("maps in {} were unpinned", self.pins.root().display()));
        }
        self.attached.retain(|index, interface| {
            let name = &interface.target.name;
            // An interface that has gone is no fault: the next list of the node's interfaces lacks it.
            let fault = self.hooks.worst_fault(&self.pins, *index).unwrap_or_else(|error| {
                debug!(interface = name, %error, "cannot see what is attached");
                None
            });
            let limit = self.move_limits.entry(*index).or_default();
            limit.waiting = false;
            let Some((fault, hook)) = fault else { return true };
            if fault == HookFault::Displaced && !limit.allow_move(Instant::now()) {
                return true;
            }
            lost.push(match fault {
                HookFault::Detached => format!("the {hook} on {name} was detached or replaced"),
                HookFault::Unpinned => format!("the {hook} on {name} was unpinned"),
                HookFault::Displaced => format!("another program was put before the {hook} on {name}"),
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
    /// An error means that the agent cannot go on. Failures that may be temporary are among
    /// the [`Attacher::obstacles`].
    pub fn attach(&mut self, network: &Network, node_addresses: Option<&[IpAddr]>) -> anyhow::Result<()> {
        let (targets, mut obstacles) = self.policy.targets(network, node_addresses.unwrap_or_default());
        self.attached.retain(|_, interface| targets.contains(&interface.target));
        self.move_limits.retain(|index, _| targets.iter().any(|target| target.index == *index));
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
            if self.move_limits.get(&target.index).is_some_and(|limit| limit.waiting) {
                obstacles.push(format!("another program keeps taking the first place on {}", target.name));
            }
            if self.attached.contains_key(&target.index) {
                continue;
            }
            match self.attach_to(target) {
                Ok(attachment) => {
                    let Attachment { interface, tc, xdp, why_no_xdp } = &attachment;
                    info!(interface, tc, xdp, why_no_xdp, "attached");
                    self.attached.insert(target.index, AttachedInterface { target: target.clone(), attachment });
                }
                // `--datapath xdp` cannot be had at the start: better to say so at once than to run without it.
                Err(error) if self.obstacles.is_none() && self.policy.datapath == Datapath::Xdp => return Err(error),
                Err(error) => obstacles.push(format!("{error:#}")),
            }
        }

        for hook in self.hooks.all(&self.pins) {
            if !is_wanted(hook, &targets, node_addresses.is_some())
                && let Err(error) = self.hooks.detach(&self.pins, hook)
            {
                obstacles.push(format!("{error:#}"));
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
        if self.maps_unpinned || targets.len() > self.attached.len() {
            self.programs.pin_maps(&self.pins)?;
            self.maps_unpinned = false;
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
        let name = &target.name;
        let tc = self.hooks.attach_tc(&mut self.programs, &self.pins, target);
        let tc = tc.with_context(|| format!("cannot attach TC to {name}"))?;
        let why_no_xdp = match &target.xdp {
            Err(why) => Some(why.clone()),
            Ok(()) => match self.hooks.attach_xdp(&mut self.programs, &self.pins, target) {
                Ok(()) => None,
                Err(error) if self.policy.datapath == Datapath::Xdp => {
                    return Err(error.context(format!("cannot attach XDP to {name} (--datapath tc works everywhere)")));
                }
                // The lines after the first are the verifier's log.
                Err(error) => format!("{error:#}").lines().next().map(String::from),
            },
        };
        Ok(Attachment { interface: name.clone(), tc: tc.api_name().into(), xdp: why_no_xdp.is_none(), why_no_xdp })
    }
}

/// Whether a hook keeps its program. Until the Node has been seen, any interface may turn out to be a target.
fn is_wanted(hook: HookId, targets: &[Target], node_seen: bool) -> bool {
    match targets.iter().find(|target| target.index == hook.index) {
        Some(target) => hook.kind != HookKind::Xdp || target.xdp.is_ok(),
        None => !node_seen,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moves_to_the_front_pause_at_the_limit_until_the_oldest_leaves_the_window() {
        let start = Instant::now();
        let mut limit = MoveLimit::default();
        assert!(limit.allow_move(start));
        for _ in 1..MAX_MOVES {
            assert!(limit.allow_move(start + MOVE_WINDOW / 2));
        }
        assert!(!limit.allow_move(start + MOVE_WINDOW / 2));
        assert!(limit.waiting);

        assert!(limit.allow_move(start + MOVE_WINDOW));
        assert!(!limit.waiting);
        assert!(!limit.allow_move(start + MOVE_WINDOW));
    }

    #[test]
    fn a_target_keeps_tc_always_and_xdp_only_if_it_should_have_it() {
        let target = |index, xdp| Target { index, name: format!("eth{index}"), xdp };
        let targets = [target(2, Ok(())), target(3, Err("off".to_owned()))];
        for node_seen in [false, true] {
            assert!(is_wanted(HookId::new(HookKind::Xdp, 2), &targets, node_seen));
            assert!(!is_wanted(HookId::new(HookKind::Xdp, 3), &targets, node_seen));
            assert!(is_wanted(HookId::new(HookKind::Tcx, 3), &targets, node_seen));
            assert!(is_wanted(HookId::new(HookKind::Filter, 3), &targets, node_seen));
        }
    }

    #[test]
    fn other_interfaces_keep_their_programs_until_the_node_has_been_seen() {
        let hook = HookId::new(HookKind::Tcx, 2);
        assert!(is_wanted(hook, &[], false));
        assert!(!is_wanted(hook, &[], true));
    }
}
