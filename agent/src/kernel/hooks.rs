//! Putting the programs on an interface so that they outlive the process, and taking them off.
//!
//! Where an earlier agent's program is attached, ours replaces it in one step.

use std::{fs, io, path::Path};

use anyhow::{Context, anyhow};
use aya::{
    programs::{
        LinkOrder, ProgramError, TcAttachType, XdpMode,
        links::{FdLink, PinnedLink},
        tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle},
    },
    util::KernelVersion,
};

use super::{PinDir, Programs, pins, plan::Target, programs::TC_PROGRAM};
use crate::model::Attachment;

/// The place of our filter before Linux 6.6: first, under a handle that spells "np".
const FILTER_PRIORITY: u16 = 1;
const FILTER_HANDLE: TcHandle = TcHandle::new(0, 0x6e70);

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

/// Attaches the TC program, and says in which way.
pub(super) fn attach_tc(programs: &mut Programs, pins: &PinDir, target: &Target) -> anyhow::Result<&'static str> {
    if KernelVersion::current().is_ok_and(|version| version < KernelVersion::new(6, 6, 0)) {
        return attach_filter(programs, pins, target).map(|()| "tc-filter");
    }
    let (program, path) = (programs.tc()?, pins.link_path("tc", target.index));
    let updated = pinned(&path).and_then(|link| program.attach_to_link(link.try_into().ok()?).ok());
    if let Some(id) = updated {
        // The pin alone holds the link.
        drop(program.take_link(id)?);
        return Ok("tcx");
    }
    let first = TcAttachOptions::TcxOrder(LinkOrder::first());
    let id = program.attach_with_options(&target.name, TcAttachType::Ingress, first)?;
    pin(program.take_link(id)?.try_into()?, &path).map(|()| "tcx")
}

fn attach_filter(programs: &mut Programs, pins: &PinDir, target: &Target) -> anyhow::Result<()> {
    let program = programs.tc()?;
    fs::create_dir_all(pins.link_path("filter", target.index))?;
    // This fails if the qdisc is there already. Any other cause shows in the next step.
    let _ = tc::qdisc_add_clsact(&target.name);
    let ours =
        SchedClassifierLink::attached(&target.name, TcAttachType::Ingress, FILTER_PRIORITY, FILTER_HANDLE, None)?;
    let id = program.attach_to_link(ours).or_else(|_| {
        let options = NlOptions { priority: FILTER_PRIORITY, handle: FILTER_HANDLE, classid: None };
        program.attach_with_options(&target.name, TcAttachType::Ingress, TcAttachOptions::Netlink(options))
    });
    let id = id.context("cannot add a filter at priority 1, where only other bpf filters may stand")?;
    // Dropping it would detach the filter.
    std::mem::forget(program.take_link(id)?);
    Ok(())
}

/// Attaches the XDP program in the driver. A link never displaces another program.
pub(super) fn attach_xdp(programs: &mut Programs, pins: &PinDir, target: &Target) -> anyhow::Result<()> {
    let (program, path) = (programs.xdp()?, pins.link_path("xdp", target.index));
    if let Some(id) = pinned(&path).and_then(|link| program.attach_to_link(link.try_into().ok()?).ok()) {
        drop(program.take_link(id)?);
        return Ok(());
    }
    let id = program.attach_to_if_index(target.index, XdpMode::Driver).map_err(|error| match &error {
        ProgramError::SyscallError(call) => match call.io_error.raw_os_error() {
            Some(libc::EBUSY | libc::EEXIST) => anyhow!("another XDP program is attached"),
            Some(libc::EOPNOTSUPP) => anyhow!("the driver has no native XDP, or not with these settings"),
            _ => error.into(),
        },
        _ => error.into(),
    })?;
    pin(program.take_link(id)?.try_into()?, &path)
}

/// Takes off what `kind` names in the pin directory.
pub(super) fn detach(pins: &PinDir, kind: &str, index: u32) -> anyhow::Result<()> {
    let path = pins.link_path(kind, index);
    if kind != "filter" {
        return Ok(fs::remove_file(path)?);
    }
    if let Some(name) = interface_name(index) {
        match tc::qdisc_detach_program(&name, TcAttachType::Ingress, TC_PROGRAM) {
            Err(tc::TcError::IoError(error)) if error.kind() == io::ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot remove the filter from {name}"))?,
        }
    }
    Ok(fs::remove_dir(path)?)
}

fn pinned(path: &Path) -> Option<FdLink> {
    PinnedLink::from_pin(path).ok().map(FdLink::from)
}

/// Pins a link, in place of any whose interface has gone.
fn pin(link: FdLink, path: &Path) -> anyhow::Result<()> {
    let _ = fs::remove_file(path);
    link.pin(path).map(drop).with_context(|| format!("cannot pin {}", path.display()))
}

fn interface_name(index: u32) -> Option<String> {
    nix::net::if_::if_indextoname(index).ok()?.into_string().ok().filter(|name| !name.is_empty())
}
