//! Asking the kernel for one network interface's current attributes.

use std::io;

use netlink_sys::protocols::NETLINK_ROUTE;
use rtnetlink::packet_route::{
    RouteNetlinkMessage,
    link::{LinkAttribute, LinkMessage, LinkXdp},
};

use crate::netlink::Netlink;

/// The ID of the XDP program in an interface's driver.
pub(super) fn xdp_program(index: u32) -> io::Result<Option<u32>> {
    let xdp = attributes(index)?.into_iter().filter_map(|attribute| match attribute {
        LinkAttribute::Xdp(xdp) => Some(xdp),
        _ => None,
    });
    Ok(xdp.flatten().find_map(|xdp| if let LinkXdp::DrvProgId(id) = xdp { Some(id) } else { None }))
}

/// The name that an interface's device has on its bus, such as `virtio0`.
pub(super) fn device_name(index: u32) -> io::Result<Option<String>> {
    Ok(attributes(index)?.into_iter().find_map(|attribute| match attribute {
        LinkAttribute::ParentDevName(name) => Some(name),
        _ => None,
    }))
}

fn attributes(index: u32) -> io::Result<Vec<LinkAttribute>> {
    let mut request = LinkMessage::default();
    request.header.index = index;
    match Netlink::open(NETLINK_ROUTE)?.ask(RouteNetlinkMessage::GetLink(request), 0)?.pop() {
        Some(RouteNetlinkMessage::NewLink(link)) => Ok(link.attributes),
        _ => Err(io::Error::other("the kernel's description of the interface cannot be read")),
    }
}
