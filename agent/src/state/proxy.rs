//! The service proxy: its health, and what its own health ports say.

use std::time::{Duration, Instant};

use super::{KnownService, LastReply, RULES_DELAY, State, Touched};
use crate::model::{Family, Key, Port, ProxyReply};

/// How long the service proxy may have been gone when a question to it first fails: the pause between two questions, and
/// the time that one may take.
const POLL_DELAY: Duration = Duration::from_secs(3);

/// Whether the service proxy calls itself healthy.
#[derive(Clone, Default)]
pub(crate) struct ProxyHealth {
    reply: LastReply<bool>,
    error: Option<String>,
    /// Whether its node-level `/healthz` passes.
    node_port: LastReply<bool>,
}

impl ProxyHealth {
    pub(super) fn inherited(healthy: bool, received_at: Option<Instant>) -> Self {
        Self { reply: LastReply::inherited(healthy, received_at), ..Self::default() }
    }

    pub fn reply(&self) -> &LastReply<bool> {
        &self.reply
    }

    pub fn node_port(&self) -> &LastReply<bool> {
        &self.node_port
    }

    /// Since when the proxy cannot be reached, at its health URL or on the node-level port.
    pub fn away_since(&self) -> Option<Instant> {
        [self.reply, self.node_port].iter().filter_map(LastReply::unreachable_since).min()
    }

    pub(super) fn inherit_node_port(&mut self, passes: bool, received_at: Option<Instant>) {
        self.node_port = LastReply::inherited(passes, received_at);
    }

    pub(super) fn apply_node_port(&mut self, passes: Option<bool>, now: Instant) {
        match passes {
            Some(passes) => self.node_port.receive(passes),
            None => self.node_port.miss(now),
        }
    }

    /// Why the latest attempt to fetch the proxy's health failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    fn apply(&mut self, health: Result<bool, String>, now: Instant) -> Touched {
        let before = self.reply;
        match health {
            Ok(healthy) => self.reply.receive(healthy),
            Err(_) => self.reply.miss(now),
        }
        self.error = health.err();
        Touched::every_health_port().only_if(self.reply != before)
    }
}

impl State {
    /// Whether a Service that is balanced over all nodes may have changed since an absent proxy last wrote its rules.
    pub(crate) fn proxy_rules_may_be_outdated(&self) -> bool {
        let (Some(away_since), Some(changed_at)) = (self.proxy.away_since(), self.cluster_policy_changed_at) else {
            return self.is_stale();
        };
        self.is_stale() || away_since < changed_at + RULES_DELAY + POLL_DELAY
    }

    pub(super) fn apply_proxy_health(&mut self, health: Result<bool, String>, now: Instant) -> Touched {
        let has_returned = health.is_ok() && !self.proxy.reply.is_current();
        let touched = self.proxy.apply(health, now);
        // Where the proxy has no ports to ask, its health is the only sign that it has written its rules.
        if has_returned && self.freshness.has_synced() && !self.settings.needs_proxy_confirmation() {
            for key in self.health_port_services() {
                self.update_history(&key, Some(now));
            }
        }
        touched
    }

    pub(super) fn apply_proxy_reply(&mut self, key: Key, port: Port, reply: &ProxyReply, now: Instant) -> Touched {
        let family = Family::of_port(port);
        let is_still_asked = |service: &KnownService| {
            service.health_port() == Ok(port.number) && self.needs_proxy_port(*service, family)
        };
        // A question can be withdrawn while it is under way.
        let Some(service) = self.known_service(&key).filter(is_still_asked) else { return Touched::nothing() };
        let ready = service.object().map(|service| self.ready_here(service, family)).unwrap_or_default();
        let Some(history) = self.histories.get_mut(&key) else { return Touched::nothing() };
        let changed = history.apply_proxy_reply(port, reply, &ready, now);
        Touched::services([key]).only_if(changed)
    }

    /// Whether the service proxy's own health port for a Service has anything to tell us.
    pub(crate) fn needs_proxy_port(&self, service: KnownService, family: Family) -> bool {
        // The network tells where to ask.
        if !self.settings.needs_proxy_confirmation() || self.addresses.network().is_none() || service.is_ignored() {
            return false;
        }
        if self.settings.observe {
            return true;
        }
        let has_ready_endpoint =
            || service.object().is_some_and(|service| !self.ready_here(service, family).is_empty());
        service.assumed_endpoints().is_none() && (self.is_stale() || has_ready_endpoint())
    }
}
