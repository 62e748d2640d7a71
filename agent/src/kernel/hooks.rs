//! Putting the programs on an interface so that they outlive the process, seeing that they stay, and taking them off.
//!
//! Where an earlier agent's program is attached, ours replaces it in one step.

use std::{collections::HashMap, fs, io, path::Path};

use anyhow::{Context, anyhow};
use aya::programs::{
    LinkOrder, ProgramError, TcAttachType, XdpMode,
    links::{FdLink, PinnedLink},
    tc::TcAttachOptions,
};

use super::{
    PinDir, Programs, filter,
    hook_id::{HookId, HookKind},
    link, pins,
    targets::Target,
    tcx,
};
use crate::model::Attachment;

/// What the pins say is attached.
pub fn pinned_attachments(root: &Path) -> Vec<Attachment> {
    attachments(pins::pinned_hooks(root), interface_name)
}

/// An attachment for each TC hook on an interface that still has a name, in the order of the interfaces' indexes.
fn attachments(mut hooks: Vec<HookId>, name_of: impl Fn(u32) -> Option<String>) -> Vec<Attachment> {
    hooks.sort_by_key(|hook| hook.index);
    let attachment = |hook: &HookId| {
        Some(Attachment {
            interface: name_of(hook.index)?,
            tc: hook.kind.api_name().into(),
            xdp: hooks.contains(&HookId::new(HookKind::Xdp, hook.index)),
            why_no_xdp: None,
        })
    };
    hooks.iter().filter(|hook| hook.kind != HookKind::Xdp).filter_map(attachment).collect()
}

/// What somebody else has done to one of our programs on an interface, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HookFault {
    /// Another program runs before it, and may keep packets from it.
    Displaced,
    /// It still runs, but would not outlive this process, or be found by the next.
    Unpinned,
    /// It has been detached, or replaced with another program.
    Detached,
}

impl HookFault {
    /// What is wrong with a program, given the IDs of all that run on its hook, in order.
    fn of(program_id: u32, chain: &[u32], is_pinned: impl FnOnce() -> bool) -> Option<Self> {
        if !chain.contains(&program_id) {
            Some(Self::Detached)
        } else if !is_pinned() {
            Some(Self::Unpinned)
        } else if chain.first() != Some(&program_id) {
            Some(Self::Displaced)
        } else {
            None
        }
    }
}

/// One of our programs on one hook.
struct AttachedProgram {
    program_id: u32,
    /// Held open, so that losing the pin does not detach the program. A filter has none.
    link: Option<FdLink>,
}

impl AttachedProgram {
    fn is_pinned_at(&self, path: &Path) -> bool {
        match &self.link {
            Some(link) => is_pinned(link, path),
            None => path.exists(),
        }
    }
}

/// What this process has attached.
#[derive(Default)]
pub(super) struct Hooks {
    attached: HashMap<HookId, AttachedProgram>,
}

impl Hooks {
    /// Attaches the TC program before all others, and says in which way.
    pub fn attach_tc(&mut self, programs: &mut Programs, pins: &PinDir, target: &Target) -> anyhow::Result<HookKind> {
        let filter_hook = HookId::new(HookKind::Filter, target.index);
        let tcx_hook = HookId::new(HookKind::Tcx, target.index);
        // A reload that failed has left nothing loaded.
        if programs.tc()?.fd().is_err() {
            programs.reload_tc()?;
        }
        let Some(chain) = tcx::programs(target.index).context("cannot list the TCX programs")? else {
            fs::create_dir_all(pins.hook_path(filter_hook))?;
            filter::attach_first(programs.tc()?, target)?;
            let program_id = programs.tc()?.info()?.id();
            self.attached.insert(filter_hook, AttachedProgram { program_id, link: None });
            return Ok(HookKind::Filter);
        };

        // A link that is not first stays until its successor is, so that no health check falls between the two.
        let mut old = self.take_link(pins, tcx_hook);
        let is_first = |link: &mut FdLink| link.info().is_ok_and(|info| chain.first() == Some(&info.program_id()));
        let id = match old.take_if(is_first) {
            Some(link) => programs.tc()?.attach_to_link(link.try_into()?)?,
            None => {
                // A chain takes each program only once.
                if chain.contains(&programs.tc()?.info()?.id()) {
                    programs.reload_tc()?;
                }
                let first = TcAttachOptions::TcxOrder(LinkOrder::first());
                programs.tc()?.attach_with_options(&target.name, TcAttachType::Ingress, first)?
            }
        };
        self.pin_and_hold(pins, tcx_hook, programs.tc()?.take_link(id)?.try_into()?)?;

        // An earlier agent may have taken this kernel for one without TCX.
        if pins.hook_path(filter_hook).exists() {
            detach(pins, filter_hook)?;
        }
        Ok(HookKind::Tcx)
    }

    /// Attaches the XDP program in the driver. A link never displaces another program.
    pub fn attach_xdp(&mut self, programs: &mut Programs, pins: &PinDir, target: &Target) -> anyhow::Result<()> {
        let hook = HookId::new(HookKind::Xdp, target.index);
        let program = programs.xdp()?;
        let old = self.take_link(pins, hook);
        let id = match old.and_then(|link| program.attach_to_link(link.try_into().ok()?).ok()) {
            Some(id) => id,
            None => program.attach_to_if_index(target.index, XdpMode::Driver).map_err(explain_xdp)?,
        };
        self.pin_and_hold(pins, hook, program.take_link(id)?.try_into()?)
    }

    /// Takes our program off a hook, whether this process or an earlier one attached it.
    pub fn detach(&mut self, pins: &PinDir, hook: HookId) -> anyhow::Result<()> {
        // With the link still open, the program goes when it is closed, and not some time after the pin.
        let result = detach(pins, hook);
        self.attached.remove(&hook);
        result
    }

    /// Every hook that this process or an earlier one has attached a program to.
    pub fn all(&self, pins: &PinDir) -> Vec<HookId> {
        let mut all = pins::pinned_hooks(pins.root());
        all.extend(self.attached.keys().copied());
        all.sort();
        all.dedup();
        all
    }

    /// The worst that has happened to our programs on an interface, and on which hook. It fails if the interface is
    /// gone.
    pub fn worst_fault(&self, pins: &PinDir, index: u32) -> io::Result<Option<(HookFault, HookKind)>> {
        let mut worst = None;
        for kind in [HookKind::Tcx, HookKind::Filter, HookKind::Xdp] {
            let hook = HookId::new(kind, index);
            let Some(ours) = self.attached.get(&hook) else { continue };
            let chain: Vec<u32> = match kind {
                HookKind::Tcx => tcx::programs(index)?.unwrap_or_default(),
                HookKind::Filter => filter::programs(index)?,
                HookKind::Xdp => link::xdp_program(index)?.into_iter().collect(),
            };
            let fault = HookFault::of(ours.program_id, &chain, || ours.is_pinned_at(&pins.hook_path(hook)));
            worst = worst.max(fault.map(|fault| (fault, kind)));
        }
        Ok(worst)
    }

    /// The link that this process or an earlier one made, which may have been detached since.
    fn take_link(&mut self, pins: &PinDir, hook: HookId) -> Option<FdLink> {
        self.attached.remove(&hook).and_then(|ours| ours.link).or_else(|| open_pinned(&pins.hook_path(hook)))
    }

    /// Pins a link, in place of any other, and holds it open.
    fn pin_and_hold(&mut self, pins: &PinDir, hook: HookId, mut link: FdLink) -> anyhow::Result<()> {
        let path = pins.hook_path(hook);
        if !is_pinned(&link, &path) {
            let _ = fs::remove_file(&path);
            link = link.pin(&path).with_context(|| format!("cannot pin {}", path.display()))?.into();
        }
        self.attached.insert(hook, AttachedProgram { program_id: link.info()?.program_id(), link: Some(link) });
        Ok(())
    }
}

/// Removes a hook's pin, which takes our program off it unless a process holds its link open.
pub(super) fn detach(pins: &PinDir, hook: HookId) -> anyhow::Result<()> {
    let path = pins.hook_path(hook);
    let removed = if hook.kind == HookKind::Filter {
        if let Some(name) = interface_name(hook.index) {
            filter::detach(&name)?;
        }
        fs::remove_dir(&path)
    } else {
        fs::remove_file(&path)
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Puts the usual reasons why XDP cannot be attached into words.
fn explain_xdp(error: ProgramError) -> anyhow::Error {
    let ProgramError::SyscallError(call) = &error else { return error.into() };
    match call.io_error.raw_os_error() {
        Some(libc::EBUSY | libc::EEXIST) => anyhow!("another XDP program is attached"),
        Some(libc::EOPNOTSUPP) => anyhow!("the driver has no native XDP, or not with these settings"),
        _ => error.into(),
    }
}

fn open_pinned(path: &Path) -> Option<FdLink> {
    PinnedLink::from_pin(path).ok().map(FdLink::from)
}

/// Whether the pin at `path` is of this very link.
fn is_pinned(link: &FdLink, path: &Path) -> bool {
    let id = |link: &FdLink| link.info().ok().map(|info| info.id());
    open_pinned(path).is_some_and(|pinned| id(&pinned) == id(link))
}

fn interface_name(index: u32) -> Option<String> {
    nix::net::if_::if_indextoname(index).ok()?.into_string().ok().filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_in_order_only_if_it_is_attached_pinned_and_first() {
        assert_eq!(HookFault::of(7, &[7, 8], || true), None);
        assert_eq!(HookFault::of(7, &[8, 7], || true), Some(HookFault::Displaced));
        assert_eq!(HookFault::of(7, &[8, 7], || false), Some(HookFault::Unpinned));
        assert_eq!(HookFault::of(7, &[8], || false), Some(HookFault::Detached));
        assert_eq!(HookFault::of(7, &[], || true), Some(HookFault::Detached));
    }

    #[test]
    fn pins_show_an_attachment_for_each_tc_hook_of_an_interface_that_exists() {
        const GONE: u32 = 9;
        let hooks = vec![
            HookId::new(HookKind::Filter, 3),
            HookId::new(HookKind::Xdp, 2),
            HookId::new(HookKind::Tcx, 2),
            HookId::new(HookKind::Xdp, 4),
            HookId::new(HookKind::Tcx, GONE),
        ];
        let found = attachments(hooks, |index| (index != GONE).then(|| format!("eth{index}")));
        let found: Vec<_> = found.iter().map(|it| (it.interface.as_str(), it.tc.as_str(), it.xdp)).collect();
        assert_eq!(found, [("eth2", "tcx", true), ("eth3", "tc-filter", false)]);
    }
}
