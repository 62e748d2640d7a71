//! Everything that can change the agent's state.

use super::{Key, Network, Node, Offer, Port, ProxyReply, Service, Slice};

#[derive(Debug)]
pub enum Input {
    /// What an earlier agent left in the pinned maps, under a lease that still runs.
    Restored(Vec<Offer>),
    /// A complete picture of the cluster, applied in one step.
    Synced(Vec<Change>),
    Changed(Change),
    /// The API server or the manifests cannot be read, for this reason.
    SourceLost(String),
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
    Service(Service),
    ServiceGone(Key),
    /// All Services: any other is gone.
    Services(Vec<Service>),
    Slice(Slice),
    SliceGone(Key),
    /// All EndpointSlices: any other is gone.
    Slices(Vec<Slice>),
    Node(Option<Node>),
}
