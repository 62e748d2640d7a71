//! Everything that can change the agent's state.

use std::collections::{BTreeMap, BTreeSet};

use super::{gateway::Gateway, *};

#[derive(Debug)]
pub enum Input {
    /// What an earlier agent left in the pinned maps, under a lease that still runs.
    Restored(Vec<Offer>),
    /// What an earlier agent left besides its answers, if its release leaves anything. It follows `Restored`.
    #[doc(hidden)]
    Inherited(Inheritance),
    /// With these changes, which are applied in one step, the state is up to date. The first sync lists every object.
    Synced(Vec<Change>),
    /// One event of a watch.
    Changed(Change),
    /// The API server or the manifests cannot be read, for this reason.
    SourceLost(String),
    /// This node's Pods cannot be watched, for this reason.
    PodsLost(String),
    /// The Gateway API's objects cannot be watched, for this reason.
    GatewayLost(String),
    /// Where a pod probe stands. If it fails, the pod refuses connections or hangs.
    Probed(ProbeId, ProbeResult),
    /// Where a pod probe stands, after the pod has answered it with a failing status.
    #[doc(hidden)]
    ProbedWithFailingStatus(ProbeId, ProbeResult),
    /// A pod has answered a probe with "too many requests".
    #[doc(hidden)]
    ProbeThrottled(ProbeId),
    /// The node's interfaces and local routes.
    Network(Network),
    /// Whether the service proxy calls itself healthy, or why it cannot be reached.
    ProxyHealth(Result<bool, String>),
    /// Whether the service proxy's node-level `/healthz` passes, or `None` if it cannot be reached.
    #[doc(hidden)]
    ProxyNodePort(Option<bool>),
    /// What the service proxy's own health port has said about a Service.
    ProxyReply { service: Key, port: Port, reply: ProxyReply },
    /// Another node's Node, or `None` if there is no such object.
    #[doc(hidden)]
    Peer(Box<str>, Option<Node>),
    /// The other Node of this name is no longer watched.
    #[doc(hidden)]
    PeerForgotten(Box<str>),
    /// A lease has ended before it was renewed, so the agent has been stopped or starved, and must catch up.
    #[doc(hidden)]
    LeaseLapsed(Lease),
    /// How far the engine has published the answers.
    #[doc(hidden)]
    Published(Publication),
    /// These of a Service's ports have been decided to be drained, and no others.
    #[doc(hidden)]
    Drained { service: Key, ports: BTreeSet<Port> },
    /// Whether the node's drain has been decided to apply to the node-level port.
    #[doc(hidden)]
    NodePortDrained(bool),
    /// Where the responder is attached.
    #[doc(hidden)]
    Hooks(HookStatus),
    /// Why the tap is not attached everywhere that it should be, or `None` once it is.
    #[doc(hidden)]
    TapFault(Option<String>),
    /// How the metered pods perform, or why the meter does not work.
    #[doc(hidden)]
    Measured(Result<Measurements, String>),
}

/// A change to the Kubernetes objects that the agent follows.
#[derive(Debug)]
pub enum Change {
    Services(ObjectChange<Service>),
    Slices(ObjectChange<Slice>),
    /// The agent's own Node, or `None` if there is no such object.
    Node(Option<Node>),
    /// The Pods of this node alone.
    Pods(ObjectChange<Pod>),
    Gateway(Gateway),
    /// A shadow Service's endpoints, or why they cannot be had.
    Shadows(Key, Result<Shadows, String>),
    /// A shadow Service's endpoints are no longer fetched.
    ShadowsGone(Key),
    /// The endpoints of every Service that could be a shadow, as manifests give them.
    AllShadows(BTreeMap<Key, Shadows>),
}

impl Change {
    /// Whether it is of the kinds of object that a health port's answer is made from.
    pub(crate) fn affects_answers(&self) -> bool {
        matches!(self, Self::Services(_) | Self::Slices(_) | Self::Node(_))
    }
}

/// A change to the objects of one kind.
#[derive(Debug)]
pub enum ObjectChange<T> {
    /// An object has been added or modified.
    Put(T),
    Gone(Key),
    /// These are all the objects, and any other is gone.
    All(Vec<T>),
}
