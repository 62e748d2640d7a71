//! Everything that can change the agent's state.

use std::collections::BTreeMap;

use super::{gateway::Gateway, *};

#[derive(Debug)]
pub enum Input {
    /// What an earlier agent left in the pinned maps, under a lease that still runs.
    Restored(Vec<Offer>),
    /// What that agent left besides, if its release leaves anything. It follows `Restored`.
    #[doc(hidden)]
    Inherited(Inheritance),
    /// The cluster is up to date with these changes, which are applied in one step. The first is a complete picture.
    Synced(Vec<Change>),
    Changed(Change),
    /// The API server or the manifests cannot be read, for this reason.
    SourceLost(String),
    /// This node's Pods cannot be watched, for this reason.
    PodsLost(String),
    /// The Gateway API's objects cannot be watched, for this reason.
    GatewayLost(String),
    /// Where a pod's probe stands. If it fails, the pod refuses connections or hangs.
    Probed(ProbeId, ProbeResult),
    /// Where a pod's probe stands, after the pod has answered it with a failing status.
    #[doc(hidden)]
    ProbedWithFailingStatus(ProbeId, ProbeResult),
    /// A pod has answered a probe with "too many requests".
    #[doc(hidden)]
    ProbeThrottled(ProbeId),
    Network(Network),
    /// Whether the service proxy calls itself healthy, or why it cannot be reached.
    ProxyHealth(Result<bool, String>),
    ProxyReply {
        service: Key,
        port: Port,
        reply: ProxyReply,
    },
    /// Another node's Node, or `None` if there is no such object.
    #[doc(hidden)]
    Peer(Box<str>, Option<Node>),
    /// That Node is no longer watched.
    #[doc(hidden)]
    PeerForgotten(Box<str>),
    /// A lease has ended before it was renewed, so the agent has been stopped or starved, and has news to catch up on.
    #[doc(hidden)]
    LeaseLapsed(Lease),
    #[doc(hidden)]
    Published(Publication),
    #[doc(hidden)]
    Hooks(Hooks),
    /// Why the mirror's tap is not where it should be, or `None` once it is.
    #[doc(hidden)]
    TapFault(Option<String>),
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
