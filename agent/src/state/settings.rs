//! The flags that verdicts depend on.

use std::time::Duration;

use nodepulse_api::AgentMode;

use crate::model::NodePortAddresses;

/// Who owns the health ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// A service proxy listens on them, and the responder takes health checks off the wire in front of it.
    #[default]
    BesideProxy,
    /// Nothing else serves them, so the agent also listens on them.
    Standalone,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub node_name: String,
    pub mode: Mode,
    /// Whether the service proxy's health is followed.
    pub follows_proxy: bool,
    /// How long the last reply of an unreachable service proxy holds.
    pub proxy_grace: Duration,
    /// Whether a port whose answer is the service proxy's own gets a short lease.
    #[doc(hidden)]
    pub has_short_lease: bool,
    /// Whether the agent only compares its answers with the service proxy's, and gives none.
    pub observe: bool,
    /// Where health ports are answered. Empty for all of the node's addresses.
    pub node_port_addresses: Vec<NodePortAddresses>,
    /// The taints that drain the node, each as `key[=value][:effect]`.
    pub drain_taints: Vec<String>,
    /// The labels that drain the node, each as `key[=value]`.
    #[doc(hidden)]
    pub drain_labels: Vec<String>,
    /// The port for the node-level `/healthz` and `/livez`.
    #[doc(hidden)]
    pub node_health_port: Option<u16>,
    /// Whether other Nodes can be watched, to learn whether they are drained too.
    #[doc(hidden)]
    pub watches_peers: bool,
    /// How many 503s each prober must get before a pod or the node is released.
    #[doc(hidden)]
    pub unhealthy_threshold: u32,
    /// How long nothing may happen before a pod or the node is released.
    #[doc(hidden)]
    pub quiet_period: Duration,
    /// Whether pod probes are run.
    pub probes: bool,
    pub mirroring: bool,
    #[doc(hidden)]
    pub adaptive_weights: bool,
    /// There is no cluster, and so no kubelet.
    #[doc(hidden)]
    pub reads_manifests: bool,
}

impl Settings {
    /// Whether this node's Pods must be watched.
    pub fn needs_pods(&self) -> bool {
        self.probes || self.needs_cgroup()
    }

    /// Whether programs are attached to the pods' cgroup.
    pub(crate) fn needs_cgroup(&self) -> bool {
        self.mirroring || self.adaptive_weights
    }

    /// Whether there is a service proxy that answers the ports that the agent leaves alone.
    pub(crate) fn is_beside_proxy(&self) -> bool {
        self.mode == Mode::BesideProxy
    }

    /// Whether a 200 needs the service proxy's own health port to count an endpoint too.
    pub(crate) fn needs_proxy_confirmation(&self) -> bool {
        self.is_beside_proxy() && self.follows_proxy
    }

    pub(crate) fn agent_mode(&self) -> AgentMode {
        match self.mode {
            Mode::BesideProxy if self.observe => AgentMode::Observe,
            Mode::BesideProxy => AgentMode::BesideProxy,
            Mode::Standalone => AgentMode::Standalone,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_watched_only_for_the_features_that_need_them() {
        assert!(!Settings::default().needs_pods());
        assert!(Settings { probes: true, ..Settings::default() }.needs_pods());
        assert!(Settings { mirroring: true, ..Settings::default() }.needs_pods());
        assert!(Settings { adaptive_weights: true, ..Settings::default() }.needs_pods());
    }

    #[test]
    fn observing_is_reported_as_a_mode() {
        assert_eq!(Settings::default().agent_mode(), AgentMode::BesideProxy);
        assert_eq!(Settings { observe: true, ..Settings::default() }.agent_mode(), AgentMode::Observe);
        assert_eq!(Settings { mode: Mode::Standalone, ..Settings::default() }.agent_mode(), AgentMode::Standalone);
    }
}
