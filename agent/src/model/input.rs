//! Everything that can change the agent's state.

use std::collections::BTreeMap;

use super::{gateway::Gateway, *};

#[derive(Debug)]
pub enum Input {
    /// What an earlier agent left in the pinned maps, under a lease that still runs.
    Restored(Vec<Offer>),
    /// A complete picture of the cluster, applied in one step.
    Synced(Vec<Change>),
    Changed(Change),
    /// The API server or the manifests cannot be read, for this reason.
    SourceLost(String),
    /// This node's Pods cannot be watched, for this reason.
    PodsLost(String),
    /// Nor can the Gateway API's objects.
    GatewayLost(String),
    Probed(ProbeId, ProbeResult),
    Network(Network),
    /// Whether the service proxy calls itself healthy, or why it cannot be reached.
    ProxyHealth(Result<bool, String>),
    ProxyReply {
        service: Key,
        port: Port,
        reply: ProxyReply,
    },
}

#[derive(Debug)]
pub enum Change {
    Services(News<Service>),
    Slices(News<Slice>),
    Node(Option<Node>),
    /// Of this node alone.
    Pods(News<Pod>),
    Gateway(Gateway),
    /// A shadow Service's endpoints, or why they cannot be had.
    Shadows(Key, Result<Shadows, String>),
    ShadowsGone(Key),
    /// Those of every Service, as manifests give them.
    AllShadows(BTreeMap<Key, Shadows>),
}

/// News of one kind of object.
#[derive(Debug)]
pub enum News<T> {
    Put(T),
    Gone(Key),
    /// Any other is gone.
    All(Vec<T>),
}
