//! Asking the kernel for its policy rules and routes.

use std::io;

use netlink_packet_core::NLM_F_DUMP;
use netlink_sys::protocols::NETLINK_ROUTE;
use rtnetlink::packet_route::{
    AddressFamily, RouteNetlinkMessage,
    route::{RouteAttribute, RouteMessage},
    rule::RuleMessage,
};

use crate::netlink::Netlink;

/// A family's policy rules, in the order in which they apply.
pub fn rules(family: AddressFamily) -> io::Result<Vec<RuleMessage>> {
    let mut request = RuleMessage::default();
    request.header.family = family;
    let answer = match Netlink::open(NETLINK_ROUTE)?.ask(RouteNetlinkMessage::GetRule(request), NLM_F_DUMP) {
        // A kernel without policy rules, or without this family.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EAFNOSUPPORT)) => Vec::new(),
        answer => answer?,
    };
    let rules = answer.into_iter().filter_map(|message| match message {
        RouteNetlinkMessage::NewRule(rule) => Some(rule),
        _ => None,
    });
    Ok(rules.collect())
}

/// A family's routes in one table, or with table 0 in all. A table that does not exist has none.
pub fn routes(family: AddressFamily, table: u32) -> io::Result<Vec<RouteMessage>> {
    let mut request = RouteMessage::default();
    request.header.address_family = family;
    request.attributes.push(RouteAttribute::Table(table));
    let answer =
        Netlink::open(NETLINK_ROUTE)?.with_filters()?.ask(RouteNetlinkMessage::GetRoute(request), NLM_F_DUMP)?;
    let routes = answer.into_iter().filter_map(|message| match message {
        // A kernel without this family sends the routes of the others.
        RouteNetlinkMessage::NewRoute(route) if route.header.address_family == family => Some(route),
        _ => None,
    });
    Ok(routes.collect())
}
