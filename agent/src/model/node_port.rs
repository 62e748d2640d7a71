//! What the node-level port says. Load balancers check it for Services with the Cluster policy.

use std::{net::IpAddr, time::Instant};

use nodepulse_common::wire::request::NodePath;

use super::Family;

/// The content of the responses to `/healthz` and `/livez`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeAnswer {
    /// What `/livez` says.
    pub healthy: bool,
    /// Whether the node may get traffic, which `/healthz` needs besides.
    pub eligible: bool,
    /// The IP families in which the node has an address.
    pub families: Vec<Family>,
    /// When the cluster's objects last changed the agent's state.
    pub updated_at: Option<Instant>,
}

impl NodeAnswer {
    pub fn status(&self, path: NodePath) -> u16 {
        let passes = match path {
            NodePath::Healthz => self.healthy && self.eligible,
            NodePath::Livez => self.healthy,
        };
        if passes { 200 } else { 503 }
    }
}

/// The node-level port's answer, and where the responder gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeOffer {
    pub number: u16,
    pub answer: NodeAnswer,
    /// The addresses at which it is answered, besides those at which every health port is.
    pub addresses: Vec<IpAddr>,
    /// Whether the node's drain applies to this port.
    pub is_drained: bool,
}

/// The node-level port's answer as the pinned maps hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredNodePort {
    pub number: u16,
    pub healthz: u16,
    pub livez: u16,
    pub is_drained: bool,
    /// Whether new connections go to the service proxy, though the lease may still run.
    pub is_handed_back: bool,
}
