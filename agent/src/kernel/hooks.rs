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

use super::{PinDir, Programs, filter, link, pins, plan::Target, tcx};
use crate::model::Attachment;

/// What the pins say is attached.
pub fn pinned_attachments(root: &Path) -> Vec<Attachment> {
    let mut links = pins::links(root);
    links.sort_by_key(|(_, index)| *index);
    let attachment = |(kind, index): &(String, u32)| {
        Some(Attachment {
            interface: interface_name(*index).filter(|_| kind != "xdp")?,
            tc: if kind == "tc" { "tcx" } else { "tc-filter" }.into(),
            xdp: links.contains(&("xdp".into(), *index)),
            why_no_xdp: None,
        })
    };
    links.iter().filter_map(attachment).collect()
}

/// What has happened to one of our programs on an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    /// Another program runs before it, and may keep packets from it.
    Displaced,
    /// It still runs, but would not outlive this process, or be found by the next.
    Unpinned,
    /// It has been detached, or replaced with another program.
    Detached,
}

/// One of our programs on one interface.
struct Hook {
    program_id: u32,
    /// Held open, so that losing the pin does not detach the program. A filter has none.
    link: Option<FdLink>,
}

/// What this process has attached, by its kind in the pin directory and its interface's index.
#[derive(Default)]
pub(super) struct Hooks(HashMap<(&'static str, u32), Hook>);

impl Hooks {
    /// Attaches the TC program before all others, and says in which way.
    pub fn attach_tc(
        &mut self,
        programs: &mut Programs,
        pins: &PinDir,
        target: &Target,
    ) -> anyhow::Result<&'static str> {
        let index = target.index;
        if programs.tc()?.fd().is_err() {
            programs.reload_tc()?;
        }
        let Some(chain) = tcx::programs(index).context("cannot list the TCX programs")? else {
            fs::create_dir_all(pins.link_path("filter", index))?;
            filter::attach_first(programs.tc()?, target)?;
            self.0.insert(("filter", index), Hook { program_id: programs.tc()?.info()?.id(), link: None });
            return Ok("tc-filter");
        };

        // A link that is not first stays until its successor is, so that no probe falls between the two.
        let mut old = self.take_link(pins, "tc", index);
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
        self.keep(pins, "tc", index, programs.tc()?.take_link(id)?.try_into()?)?;

        // An earlier agent may have taken this kernel for one without TCX.
        if pins.link_path("filter", index).exists() {
            detach(pins, "filter", index)?;
        }
        Ok("tcx")
    }

    /// Attaches the XDP program in the driver. A link never displaces another program.
    pub fn attach_xdp(&mut self, programs: &mut Programs, pins: &PinDir, target: &Target) -> anyhow::Result<()> {
        let program = programs.xdp()?;
        let old = self.take_link(pins, "xdp", target.index);
        let id = match old.and_then(|link| program.attach_to_link(link.try_into().ok()?).ok()) {
            Some(id) => id,
            None => program.attach_to_if_index(target.index, XdpMode::Driver).map_err(explain_xdp)?,
        };
        self.keep(pins, "xdp", target.index, program.take_link(id)?.try_into()?)
    }

    /// Takes off what `kind` names in the pin directory.
    pub fn detach(&mut self, pins: &PinDir, kind: &str, index: u32) -> anyhow::Result<()> {
        // With the link still open, the program goes when it is closed, and not some time after the pin.
        let result = detach(pins, kind, index);
        self.0.retain(|key, _| *key != (kind, index));
        result
    }

    /// All that is attached, by this process or an earlier one: its kind, and its interface's index.
    pub fn all(&self, pins: &PinDir) -> Vec<(String, u32)> {
        let mut all = pins::links(pins.root());
        all.extend(self.0.keys().map(|(kind, index)| (String::from(*kind), *index)));
        all.sort();
        all.dedup();
        all
    }

    /// The worst that has happened to our programs on an interface, and to which. It fails if the interface is gone.
    pub fn loss(&self, pins: &PinDir, index: u32) -> io::Result<Option<(Loss, &'static str)>> {
        let mut worst = None;
        for (kind, name) in [("tc", "TCX link"), ("filter", "TC filter"), ("xdp", "XDP link")] {
            let Some(hook) = self.0.get(&(kind, index)) else { continue };
            let chain = match kind {
                "tc" => tcx::programs(index)?.unwrap_or_default(),
                "filter" => filter::programs(index)?,
                _ => link::xdp_program(index)?.into_iter().collect(),
            };
            let path = pins.link_path(kind, index);
            let loss = match chain.iter().position(|id| *id == hook.program_id) {
                None => Some(Loss::Detached),
                Some(_) if !hook.link.as_ref().map_or_else(|| path.exists(), |link| is_pinned(link, &path)) => {
                    Some(Loss::Unpinned)
                }
                Some(0) => None,
                Some(_) => Some(Loss::Displaced),
            };
            worst = worst.max(loss.map(|loss| (loss, name)));
        }
        Ok(worst)
    }

    /// The link that this process or an earlier one made, which may have been detached since.
    fn take_link(&mut self, pins: &PinDir, kind: &'static str, index: u32) -> Option<FdLink> {
        self.0.remove(&(kind, index)).and_then(|hook| hook.link).or_else(|| pinned(&pins.link_path(kind, index)))
    }

    /// Pins a link, in place of any other, and holds it open.
    fn keep(&mut self, pins: &PinDir, kind: &'static str, index: u32, mut link: FdLink) -> anyhow::Result<()> {
        let path = pins.link_path(kind, index);
        if !is_pinned(&link, &path) {
            let _ = fs::remove_file(&path);
            link = link.pin(&path).with_context(|| format!("cannot pin {}", path.display()))?.into();
        }
        self.0.insert((kind, index), Hook { program_id: link.info()?.program_id(), link: Some(link) });
        Ok(())
    }
}

/// Takes off what `kind` names in the pin directory, unless a process holds it open.
pub(super) fn detach(pins: &PinDir, kind: &str, index: u32) -> anyhow::Result<()> {
    let path = pins.link_path(kind, index);
    let removed = if kind == "filter" {
        interface_name(index).map_or(Ok(()), |name| filter::detach(&name))?;
        fs::remove_dir(&path)
    } else {
        fs::remove_file(&path)
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

fn explain_xdp(error: ProgramError) -> anyhow::Error {
    let ProgramError::SyscallError(call) = &error else { return error.into() };
    match call.io_error.raw_os_error() {
        Some(libc::EBUSY | libc::EEXIST) => anyhow!("another XDP program is attached"),
        Some(libc::EOPNOTSUPP) => anyhow!("the driver has no native XDP, or not with these settings"),
        _ => error.into(),
    }
}

fn pinned(path: &Path) -> Option<FdLink> {
    PinnedLink::from_pin(path).ok().map(FdLink::from)
}

fn is_pinned(link: &FdLink, path: &Path) -> bool {
    let id = |link: &FdLink| link.info().ok().map(|info| info.id());
    pinned(path).is_some_and(|pinned| id(&pinned) == id(link))
}

fn interface_name(index: u32) -> Option<String> {
    nix::net::if_::if_indextoname(index).ok()?.into_string().ok().filter(|name| !name.is_empty())
}
