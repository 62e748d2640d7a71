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
    state::State,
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
    Nowhere,
}

/// Looks for another node that has a ready endpoint and is not drained. Also gives the Nodes that must be watched to
/// tell: the drained ones that it passed over, and the next.
pub(super) fn elsewhere(state: &State, service: &Service, family: Family) -> (Elsewhere, Vec<Box<str>>) {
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
    if let Some(name) = nodes.iter().find(|name| is_drained(name) == Some(false)) {
        return (Elsewhere::Served, vec![(*name).into()]);
    }
    let (drained, unknown): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|name| is_drained(name).is_some());
    let elsewhere = if unknown.is_empty() { Elsewhere::Nowhere } else { Elsewhere::Unknown };
    (elsewhere, drained.into_iter().chain(unknown.into_iter().take(1)).map(Into::into).collect())
}

/// Applies the node's drain to a port. `elsewhere` is `None` if this node has no endpoint to take out.
///
/// While too little is known, a port stays as it was: a drain neither begins nor lets go.
pub(super) fn draining(drain: &Drain, was_drained: bool, elsewhere: Option<Elsewhere>) -> Draining {
    let applies = match (drain, elsewhere) {
        (Drain::Annotation, _) | (Drain::Taint(_), None | Some(Elsewhere::Served)) => true,
        (Drain::Restored, _) | (Drain::Taint(_), Some(Elsewhere::Unknown)) => was_drained,
        (Drain::Taint(_), Some(Elsewhere::Nowhere)) => false,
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
