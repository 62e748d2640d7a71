//! The TC program as a `bpf` filter, on kernels without TCX.
//!
//! Filters run in the order of their priorities, and within one priority the newest runs first.

use std::io;

use anyhow::Context;
use aya::programs::{
    Link, SchedClassifier, TcAttachType,
    tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle},
};
use netlink_packet_core::NLM_F_DUMP;
use netlink_sys::protocols::NETLINK_ROUTE;
use rtnetlink::packet_route::{
    RouteNetlinkMessage,
    tc::{self as packet, TcAttribute, TcFilterBpfOption, TcMessage, TcOption},
};

use super::{programs::TC_PROGRAM, targets::Target};
use crate::netlink::Netlink;

/// The place of our filter: first, under a handle that spells "np".
const PRIORITY: u16 = 1;
const HANDLE: TcHandle = TcHandle::new(0, 0x6e70);
/// Holds a second filter of ours while the first moves.
const SPARE_HANDLE: TcHandle = TcHandle::new(0, 0x6e71);

/// Makes `program` the first filter, in place of any earlier one of ours. No packet passes between the two.
pub(super) fn attach_first(program: &mut SchedClassifier, target: &Target) -> anyhow::Result<()> {
    // This fails if the qdisc is there already. Any other cause shows in the next steps.
    let _ = tc::qdisc_add_clsact(&target.name);
    let filter_at = |handle| SchedClassifierLink::attached(&target.name, TcAttachType::Ingress, PRIORITY, handle, None);
    if list(target.index)?.first().is_some_and(|first| first.priority == PRIORITY && first.handle == HANDLE) {
        let id = program.attach_to_link(filter_at(HANDLE)?)?;
        // Dropping it would detach the filter.
        std::mem::forget(program.take_link(id)?);
        return Ok(());
    }

    let mut add = |handle| {
        // Usually there is none to remove.
        let _ = filter_at(handle)?.detach();
        let options = TcAttachOptions::Netlink(NlOptions { priority: PRIORITY, handle, classid: None });
        let id = program.attach_with_options(&target.name, TcAttachType::Ingress, options);
        let id = id.context("cannot add a filter at priority 1, where only other bpf filters may stand")?;
        anyhow::Ok(program.take_link(id)?)
    };
    let spare = add(SPARE_HANDLE)?;
    std::mem::forget(add(HANDLE)?);
    Ok(spare.detach()?)
}

/// Removes every filter of ours from an interface.
pub(super) fn detach(interface: &str) -> anyhow::Result<()> {
    match tc::qdisc_detach_program(interface, TcAttachType::Ingress, TC_PROGRAM) {
        Err(tc::TcError::IoError(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove the filter from {interface}")),
    }
}

/// The IDs of the programs of an interface's ingress filters, in the order in which they run. A filter of another kind
/// has the ID 0.
pub(super) fn programs(index: u32) -> io::Result<Vec<u32>> {
    // The kernel lists nothing, and gives no error, for an interface that has gone.
    nix::net::if_::if_indextoname(index)?;
    Ok(list(index)?.iter().map(|filter| filter.program_id).collect())
}

struct Filter {
    priority: u16,
    handle: TcHandle,
    program_id: u32,
}

/// The ingress filters of chain 0, where every packet starts.
fn list(index: u32) -> io::Result<Vec<Filter>> {
    let mut request = TcMessage::with_index(index.cast_signed());
    request.header.parent = packet::TcHandle { minor: packet::TcHandle::MIN_INGRESS, ..packet::TcHandle::CLSACT };
    request.attributes.push(TcAttribute::Chain(0));
    let answer = Netlink::open(NETLINK_ROUTE)?.ask(RouteNetlinkMessage::GetTrafficFilter(request), NLM_F_DUMP)?;
    Ok(answer.iter().filter_map(parse_filter).collect())
}

/// The filter that one message of a dump describes, if any.
fn parse_filter(message: &RouteNetlinkMessage) -> Option<Filter> {
    let RouteNetlinkMessage::NewTrafficFilter(TcMessage { header, attributes, .. }) = message else { return None };
    // The dump also has a message for each priority itself, which has no options.
    let options = attributes.iter().find_map(|attribute| match attribute {
        TcAttribute::Options(options) => Some(options),
        _ => None,
    })?;
    let program_id = options.iter().find_map(|option| match option {
        TcOption::Bpf(TcFilterBpfOption::ProgId(id)) => Some(*id),
        _ => None,
    });
    let handle = TcHandle::new(header.handle.major, header.handle.minor);
    Some(Filter { priority: (header.info >> 16) as u16, handle, program_id: program_id.unwrap_or(0) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(attributes: Vec<TcAttribute>) -> RouteNetlinkMessage {
        let mut message = TcMessage::with_index(2);
        message.header.handle = packet::TcHandle { major: 0, minor: 0x6e70 };
        // The priority, and then the protocol.
        message.header.info = 0x0001_0300;
        message.attributes = attributes;
        RouteNetlinkMessage::NewTrafficFilter(message)
    }

    #[test]
    fn a_bpf_filter_is_read_with_its_place_and_program() {
        let options = TcAttribute::Options(vec![TcOption::Bpf(TcFilterBpfOption::ProgId(7))]);
        let filter = parse_filter(&message(vec![options])).unwrap();
        assert!(filter.priority == PRIORITY && filter.handle == HANDLE);
        assert_eq!(filter.program_id, 7);
    }

    #[test]
    fn a_filter_of_another_kind_takes_a_place_but_a_priority_itself_does_not() {
        let other = parse_filter(&message(vec![TcAttribute::Options(Vec::new())]));
        assert_eq!(other.map(|filter| filter.program_id), Some(0));
        assert!(parse_filter(&message(Vec::new())).is_none());
    }
}
