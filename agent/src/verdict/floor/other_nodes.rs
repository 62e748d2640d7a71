//! Whether another node would take a Service's traffic if this one gave it up.

use std::{collections::BTreeSet, time::Instant};

use crate::{
    model::{Family, Node, Service},
    state::{History, Peer, RULES_DELAY, State},
    verdict::node::{Drain, is_about_to_go},
};

/// The most Nodes that are watched for the node-level port's sake. If all nodes are drained at once, each watches this
/// many.
const MAX_CANDIDATES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alternative {
    /// A node that is not drained has had a ready endpoint for long enough to serve.
    Serves,
    /// A node has a ready endpoint, but may be drained too.
    Unknown,
    /// A node has only just got a ready endpoint, and may lack the rules for it.
    Soon,
    Absent,
}

/// The other nodes that have a ready endpoint of one Service in one family.
pub(super) struct OtherNodes<'a> {
    state: &'a State,
    service: &'a Service,
    history: &'a History,
    names: BTreeSet<&'a str>,
}

impl<'a> OtherNodes<'a> {
    pub fn new(state: &'a State, service: &'a Service, family: Family) -> Self {
        Self { state, service, history: state.history(&service.key), names: state.nodes_elsewhere(service, family) }
    }

    /// Looks for a node that would take the traffic. Also gives the Nodes that must be watched to tell: the one that it
    /// found, or else the drained ones that it passed over and the next candidate.
    pub fn alternative(&self, now: Instant) -> (Alternative, Vec<Box<str>>) {
        // An assumed count holds on every node, and an endpoint without a node is on none that could be drained.
        if self.service.options.assume_endpoints.is_some() || self.names.contains("") {
            return (Alternative::Serves, Vec::new());
        }
        if !self.state.settings.watches_peers {
            return (if self.names.is_empty() { Alternative::Absent } else { Alternative::Serves }, Vec::new());
        }

        let has_rules = |name: &&str| self.serves_from(name).is_none_or(|from| from <= now);
        let names = self.names.iter().copied();
        if let Some(name) = names.clone().filter(has_rules).find(|name| self.takes_traffic(name) == Some(true)) {
            return (Alternative::Serves, vec![name.into()]);
        }
        let (drained, others): (Vec<_>, Vec<_>) = names.partition(|name| self.takes_traffic(name) == Some(false));
        let (alternative, candidate) = match (others.iter().copied().find(has_rules), others.first()) {
            (Some(name), _) => (Alternative::Unknown, Some(name)),
            (None, Some(name)) => (Alternative::Soon, Some(*name)),
            (None, None) => (Alternative::Absent, None),
        };
        (alternative, drained.into_iter().chain(candidate).map(Into::into).collect())
    }

    /// When the next of the nodes that have only just got an endpoint begins to count.
    pub fn next_arrival(&self, after: Instant) -> Option<Instant> {
        self.names.iter().filter_map(|name| self.serves_from(name)).filter(|from| after < *from).min()
    }

    /// When a node's proxy can be taken to have the rules for its first endpoint. `None` if that was long ago.
    fn serves_from(&self, name: &str) -> Option<Instant> {
        self.history.node_ready_since(name).map(|since| since + RULES_DELAY)
    }

    /// Whether load balancers send traffic to a node. `None` while its Node is not known.
    fn takes_traffic(&self, name: &str) -> Option<bool> {
        Some(match self.state.nodes.peer(name)? {
            Peer::Seen(node) => is_in_service(node, self.state),
            Peer::Absent => true,
        })
    }
}

/// Looks for any other node that load balancers send traffic to. Also gives the Nodes that must be watched to tell.
pub(super) fn any_other_node(state: &State) -> (Alternative, Vec<Box<str>>) {
    if !state.settings.watches_peers {
        return (Alternative::Serves, Vec::new());
    }
    let passes_its_check = |node| is_in_service(node, state) && !is_about_to_go(node);
    let takes_traffic =
        |name: &str| Some(matches!(state.nodes.peer(name)?, Peer::Seen(node) if passes_its_check(node)));
    let candidates: Vec<_> = state.objects.other_nodes().take(MAX_CANDIDATES).collect();
    if let Some(&name) = candidates.iter().find(|name| takes_traffic(name) == Some(true)) {
        return (Alternative::Serves, vec![name.into()]);
    }
    let (drained, unknown): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|name| takes_traffic(name).is_some());
    let alternative = if unknown.is_empty() { Alternative::Absent } else { Alternative::Unknown };
    (alternative, drained.into_iter().chain(unknown.first().copied()).map(Into::into).collect())
}

fn is_in_service(node: &Node, state: &State) -> bool {
    !node.deleting && !node.excluded && Drain::of(node, &state.settings).is_none()
}
