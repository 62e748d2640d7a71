//! How long an answer outlives the agent, and what the next agent finds beside it.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    time::Instant,
};

use super::{Port, StoredNodePort};

/// Which of the two leases a port is answered under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// The service proxy would give the same answer, and a live one is better than one that is frozen.
    Short,
    /// The service proxy would not give this answer, so it must outlast a restart of the agent.
    Long,
}

/// What an earlier agent left in the pinned maps, besides its answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inheritance {
    pub node: NodeFacts,
    /// The local endpoints that the service proxy was known to have rules for.
    pub confirmed: HashMap<Port, Vec<IpAddr>>,
    /// The ports that have gone back to the service proxy since, with the end of the short lease.
    pub handed_back: BTreeSet<Port>,
    pub node_port: Option<StoredNodePort>,
}

/// What one agent tells the next about the whole node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub proxy_healthy: bool,
    /// When the service proxy was last known to answer.
    pub proxy_heard_at: Option<Instant>,
    /// When the cluster's objects last changed the state.
    pub updated_at: Option<Instant>,
    /// The Node is being deleted, or the autoscaler is about to delete it.
    pub leaving: bool,
    pub drained: bool,
    pub ignored: bool,
}
