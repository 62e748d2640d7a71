//! What holds for the whole node: whether the agent may speak at all.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::{
    model::{PREFIX, quoted},
    state::{Mode, State},
};

/// A named condition of readiness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub detail: String,
}

impl Check {
    pub fn new(name: &str, outcome: Result<String, String>) -> Self {
        Self { name: name.into(), ok: outcome.is_ok(), detail: outcome.unwrap_or_else(|detail| detail) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Publish verdicts, and renew the lease.
    Serve,
    /// Touch nothing. What an earlier agent left runs out with its lease.
    Hold,
    /// End the lease now, so that the service proxy answers.
    Withdraw,
}

pub fn standing(state: &State, now: Instant) -> Standing {
    let beside_proxy = state.settings.mode == Mode::BesideProxy;
    let follows_proxy = state.settings.follows_proxy;
    if state.network.is_none() || !state.synced && state.restored.is_empty() {
        Standing::Hold
    } else if state.node.is_none() {
        if beside_proxy { Standing::Withdraw } else { Standing::Hold }
    } else if follows_proxy && state.proxy.last().is_none() {
        Standing::Hold
    } else if beside_proxy && proxy_healthy(state, now).is_none() {
        Standing::Withdraw
    } else {
        Standing::Serve
    }
}

/// The service proxy's health, or `None` if it has not been heard within the grace.
pub fn proxy_healthy(state: &State, now: Instant) -> Option<bool> {
    if state.settings.follows_proxy { state.proxy.word(state.settings.proxy_grace, now) } else { Some(true) }
}

/// Why the node is drained, if it is.
pub fn drain(state: &State) -> Option<String> {
    let node = state.node.as_ref()?;
    if node.options.drain {
        return Some(format!("node drained by {PREFIX}drain"));
    }
    let taint = state.settings.drain_taints.iter().find(|key| node.taints.contains(key))?;
    Some(format!("node drained by the taint {}", quoted(taint)))
}

/// The conditions of readiness that the state alone decides: `sync`, `node` and `proxy`.
pub fn checks(state: &State, now: Instant) -> [Check; 3] {
    let sync = match (state.synced, &state.lost) {
        (true, None) => Ok("up to date".into()),
        (true, Some((since, cause))) => Ok(format!("stale for {}s: {cause}", now.duration_since(*since).as_secs())),
        (false, lost) => {
            let kept = if state.restored.is_empty() { "" } else { ", keeping the last agent's stale answers" };
            let cause = lost.as_ref().map(|(_, cause)| format!(": {cause}")).unwrap_or_default();
            Err(format!("not synced{kept}{cause}"))
        }
    };
    let name = quoted(&state.settings.node_name);
    let node = match &state.node {
        _ if !state.synced => Err(format!("Node {name} has not been seen yet")),
        None => Err(format!("there is no Node named {name}: check --node-name")),
        Some(_) => Ok(format!("Node {name}")),
    };
    let cause = state.proxy_error.as_deref().unwrap_or("not asked yet");
    let proxy = match proxy_healthy(state, now) {
        _ if !state.settings.follows_proxy => Ok("not followed".into()),
        None => Err(format!("the service proxy is unreachable ({cause}): check --proxy-health-url")),
        Some(healthy) => {
            let health = if healthy { "healthy" } else { "unhealthy" };
            Ok(if state.proxy.is_silent() {
                format!("last seen {health}, now unreachable ({cause})")
            } else {
                health.into()
            })
        }
    };
    [Check::new("sync", sync), Check::new("node", node), Check::new("proxy", proxy)]
}
