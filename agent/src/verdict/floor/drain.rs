//! The floor under a drain: one by taint or label waits while no other node would take a Service's traffic.

use std::time::Instant;

use super::other_nodes::{Alternative, OtherNodes, any_other_node};
use crate::{
    model::{Family, Port},
    state::{KnownService, State},
    verdict::node::Drain,
};

/// What the node's drain does to one family of one Service, or to the node-level port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Draining {
    /// The node is not drained.
    #[default]
    No,
    /// The drain waits, since no other node is known to take the Service's traffic.
    Waits,
    Yes(Drain),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortDrain {
    pub draining: Draining,
    /// The drain takes out the last node that has a ready endpoint.
    pub takes_last_node: bool,
    /// The other Nodes that must be watched to tell whether the drain may apply.
    pub peers: Vec<Box<str>>,
    /// When this changes without any input.
    pub next_deadline: Option<Instant>,
}

impl PortDrain {
    /// Applies the node's `drain` to a Service that has this many `ready` endpoints here. `port` is the health port, if
    /// the agent may answer it.
    ///
    /// While too little is known, and during a handover, a port stays as it was: a drain neither begins nor lets go.
    pub fn new(
        state: &State,
        drain: &Drain,
        service: KnownService,
        port: Option<Port>,
        ready: u32,
        is_handing_over: bool,
        now: Instant,
    ) -> Self {
        let mut result = Self::default();
        // `None` if the drain has no endpoint to take out.
        let mut alternative = None;
        if let (Some(service), Some(port), 1..) = (service.object(), port, ready) {
            let others = OtherNodes::new(state, service, Family::of_port(port));
            let (found, peers) = others.alternative(now);
            alternative = Some(found);
            result.peers = peers;
            result.next_deadline = others.next_arrival(now);
        }

        let was_drained = port.is_some_and(|port| state.history(service.key()).drained().contains(&port));
        let applies = match drain {
            Drain::Annotation => true,
            Drain::Inherited => was_drained,
            Drain::Taint(_) | Drain::Label(_) => match alternative {
                None => was_drained || !is_handing_over,
                Some(Alternative::Serves) => true,
                Some(Alternative::Unknown) => was_drained,
                Some(Alternative::Soon | Alternative::Absent) => false,
            },
        };
        result.draining = if applies { Draining::Yes(drain.clone()) } else { Draining::Waits };
        result.takes_last_node = applies && alternative == Some(Alternative::Absent);
        result
    }

    /// Applies the node's `drain` to the node-level port, which stands for every Service with the Cluster policy. Any
    /// other node would take their traffic.
    pub fn of_node_port(state: &State, drain: &Drain) -> Self {
        let mut peers = Vec::new();
        let applies = match drain {
            Drain::Annotation => true,
            // The other node may go meanwhile, and every Service would be down until the API server is back.
            _ if state.freshness.outage().is_some() => false,
            Drain::Inherited => state.is_node_port_drained,
            Drain::Taint(_) | Drain::Label(_) => {
                let alternative;
                (alternative, peers) = any_other_node(state);
                alternative == Alternative::Serves || alternative == Alternative::Unknown && state.is_node_port_drained
            }
        };
        let draining = if applies { Draining::Yes(drain.clone()) } else { Draining::Waits };
        Self { draining, peers, ..Self::default() }
    }

    pub fn applies(&self) -> bool {
        matches!(self.draining, Draining::Yes(_))
    }
}
