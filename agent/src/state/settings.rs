use std::time::Duration;

use crate::model::NodePortAddresses;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// A service proxy owns the health ports; probes are taken on the wire
    #[default]
    BesideProxy,
    /// Nothing else serves the health ports, so the agent also listens on them
    Standalone,
}

/// The flags that verdicts depend on.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub node_name: String,
    pub mode: Mode,
    /// Whether the service proxy's health is followed.
    pub follows_proxy: bool,
    /// How long an unreachable service proxy keeps its last word.
    pub proxy_grace: Duration,
    /// Whether a port whose answer is the service proxy's own gets a short lease.
    #[doc(hidden)]
    pub has_short_lease: bool,
    /// Compare with the service proxy, and answer nothing.
    pub observe: bool,
    /// Empty for all of the node's addresses.
    pub node_port_addresses: Vec<NodePortAddresses>,
    /// The taints that drain the node, each as `key[=value][:effect]`.
    pub drain_taints: Vec<String>,
    /// Whether other Nodes can be watched, to learn whether they are drained too.
    #[doc(hidden)]
    pub watches_peers: bool,
    /// Whether pods' probes are run.
    pub probes: bool,
    pub mirroring: bool,
}

impl Settings {
    pub fn needs_pods(&self) -> bool {
        self.probes || self.mirroring
    }

    /// Whether a 200 needs the service proxy's own port to agree.
    pub fn gates(&self) -> bool {
        self.mode == Mode::BesideProxy && self.follows_proxy
    }
}
