//! Floors: no automatic decision takes out the last way into a Service.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Instant,
};

use super::{
    node::Drain,
    probes::{self, Veto},
};
use crate::{
    model::{Family, Node, Service},
    state::{Mode, RULES_DELAY, State},
};

/// What a drain does to one family of one Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Draining {
    No,
    /// No other node is known to take the Service's traffic.
    Waits,
    Yes(Drain),
}

/// Whether another node would take a Service's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Elsewhere {
    Served,
    /// A node has a ready endpoint, but may be drained too.
    Unknown,
    /// A node has only just got a ready endpoint, and may lack the rules for it.
    Soon,
    Nowhere,
}

/// Looks for another node that has had a ready endpoint for long enough to serve, and is not drained. Also gives the
/// Nodes that must be watched to tell: the drained ones that it passed over, and the next.
pub(super) fn elsewhere(state: &State, service: &Service, family: Family, now: Instant) -> (Elsewhere, Vec<Box<str>>) {
    let nodes = state.nodes_elsewhere(service, family);
    // An assumed count holds on every node, and an endpoint without a node is on none that could be drained.
    if service.options.assume_endpoints.is_some() || nodes.contains("") {
        return (Elsewhere::Served, Vec::new());
    }
    if !state.settings.watches_peers {
        return (if nodes.is_empty() { Elsewhere::Nowhere } else { Elsewhere::Served }, Vec::new());
    }
    let takes_no_traffic = |node: &Node| node.deleting || node.excluded || Drain::of(node, &state.settings).is_some();
    let is_drained = |name: &str| state.peers.get(name).map(|node| node.as_ref().is_some_and(takes_no_traffic));
    let has_rules = |name: &str| serves_from(state, service, name) <= Some(now);
    if let Some(name) = nodes.iter().find(|name| is_drained(name) == Some(false) && has_rules(name)) {
        return (Elsewhere::Served, vec![(*name).into()]);
    }
    let (drained, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|name| is_drained(name) == Some(true));
    let (elsewhere, next) = match others.iter().find(|name| has_rules(name)) {
        Some(name) => (Elsewhere::Unknown, Some(name)),
        None if others.is_empty() => (Elsewhere::Nowhere, None),
        None => (Elsewhere::Soon, others.first()),
    };
    (elsewhere, drained.iter().chain(next).map(|name| (*name).into()).collect())
}

/// When another node's proxy can be taken to have the rules for its first endpoint. `None` if that was long ago.
fn serves_from(state: &State, service: &Service, node: &str) -> Option<Instant> {
    state.ready_elsewhere_since(&service.key, node).map(|since| since + RULES_DELAY)
}

/// When the next of the nodes that have only just got an endpoint begins to count.
pub(super) fn next_arrival(state: &State, service: &Service, family: Family, now: Instant) -> Option<Instant> {
    let nodes = state.nodes_elsewhere(service, family).into_iter();
    nodes.filter_map(|node| serves_from(state, service, node)).filter(|at| now < *at).min()
}

/// Until when the service proxy must be the one to say that the node's last endpoint is no longer ready, if it must.
///
/// An endpoint that is terminating or unready may still serve. The next node's 200 waits for the proxy there, so a 503
/// that is faster than the proxy's could leave a load balancer with no node at all.
pub(super) fn handover_ends(state: &State, service: &Service, family: Family, now: Instant) -> Option<Instant> {
    let emptied_at = state.emptied_at(&service.key, family)?;
    let ends = emptied_at + RULES_DELAY;
    if ends <= now || state.settings.mode != Mode::BesideProxy || service.options.assume_endpoints.is_some() {
        return None;
    }
    let in_family = state.local_endpoints(service).filter(|(slice, _)| slice.family == Some(family));
    let listed: BTreeSet<_> = in_family.map(|(_, endpoint)| endpoint.address).collect();
    let may_still_serve = vetoes(state, service, &listed, emptied_at).removed != listed;
    // A node that has long had an endpoint may be drained in favour of the new one.
    let others_are_settled =
        state.ready_elsewhere(service, family) > 0 && next_arrival(state, service, family, emptied_at).is_none();
    (may_still_serve && !others_are_settled).then_some(ends)
}

/// Applies the node's drain to a port. `elsewhere` is `None` if this node has no endpoint to take out.
///
/// While too little is known, and during a handover, a port stays as it was: a drain neither begins nor lets go.
pub(super) fn draining(
    drain: &Drain,
    was_drained: bool,
    elsewhere: Option<Elsewhere>,
    is_handing_over: bool,
) -> Draining {
    let applies = match (drain, elsewhere) {
        (Drain::Taint(_), None) if is_handing_over => was_drained,
        (Drain::Annotation, _) | (Drain::Taint(_), None | Some(Elsewhere::Served)) => true,
        (Drain::Restored, _) | (Drain::Taint(_), Some(Elsewhere::Unknown)) => was_drained,
        (Drain::Taint(_), Some(Elsewhere::Soon | Elsewhere::Nowhere)) => false,
    };
    if applies { Draining::Yes(drain.clone()) } else { Draining::Waits }
}

/// What the pods' probes do to a node's ready endpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vetoes {
    /// The endpoints that leave the count.
    pub removed: BTreeSet<IpAddr>,
    /// The node's last endpoint, which stays though it fails its probe with a status.
    pub spared: Option<IpAddr>,
    /// When that changes without any news.
    pub again: Option<Instant>,
}

/// A pod that answers with a failing status may be reporting a dependency that all pods share, and still serve. So it
/// does not leave as the last endpoint until kubelet itself would have taken it out.
pub(super) fn vetoes(state: &State, service: &Service, ready: &BTreeSet<IpAddr>, now: Instant) -> Vetoes {
    let with_veto = |address: &IpAddr| Some((*address, probes::veto(state, service, *address, now)?));
    let mut vetoed: BTreeMap<IpAddr, Veto> = ready.iter().filter_map(with_veto).collect();
    let mut again = vetoed.values().map(|veto| veto.changes_at).min();

    let tolerated = vetoed.iter().filter_map(|(address, veto)| Some((veto.tolerated_until?, *address)));
    let spared = tolerated.max().filter(|(until, _)| now < *until && vetoed.len() == ready.len());
    if let Some((until, address)) = spared {
        vetoed.remove(&address);
        again = again.min(Some(until));
    }
    Vetoes { removed: vetoed.into_keys().collect(), spared: spared.map(|(_, address)| address), again }
}
