//! The agent's own readiness, as named conditions.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::node::{is_catching_up, proxy_healthy};
use crate::{model::quoted, state::State};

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

/// The conditions that verdicts rest on: `sync`, `node` and `proxy`.
pub fn checks(state: &State, now: Instant) -> [Check; 3] {
    [Check::new("sync", sync(state, now)), Check::new("node", node(state)), Check::new("proxy", proxy(state, now))]
}

/// Every condition of readiness: the [`checks`], and `datapath`.
pub(crate) fn readiness(state: &State, now: Instant) -> Vec<Check> {
    checks(state, now).into_iter().chain([Check::new("datapath", datapath(state))]).collect()
}

/// What keeps a synced agent from answering, if an operator should hear of it. The sources report their own trouble,
/// and a proxy that has not been asked yet is none.
pub(crate) fn blocker(state: &State, now: Instant) -> Option<String> {
    let proxy = || proxy(state, now).err().filter(|_| state.proxy_error.is_some());
    state.synced.then(|| sync(state, now).and(node(state)).err().or_else(proxy))?
}

fn sync(state: &State, now: Instant) -> Result<String, String> {
    if is_catching_up(state, now) {
        return Err("the agent was stopped for longer than its lease, and is catching up".into());
    }
    match (state.synced, &state.lost) {
        (true, None) => Ok("up to date".into()),
        (true, Some((since, cause))) => Ok(format!("stale for {}s: {cause}", now.duration_since(*since).as_secs())),
        (false, lost) => {
            let kept = if state.restored.is_some() { ", keeping the last agent's stale answers" } else { "" };
            let cause = lost.as_ref().map(|(_, cause)| format!(": {cause}")).unwrap_or_default();
            Err(format!("not synced{kept}{cause}"))
        }
    }
}

fn node(state: &State) -> Result<String, String> {
    let name = quoted(&state.settings.node_name);
    if !state.synced {
        Err(format!("Node {name} has not been seen yet"))
    } else if state.node.is_none() {
        Err(format!("there is no Node named {name}: check --node-name"))
    } else {
        Ok(format!("Node {name}"))
    }
}

fn proxy(state: &State, now: Instant) -> Result<String, String> {
    if !state.settings.follows_proxy {
        return Ok("not followed".into());
    }
    let cause = state.proxy_error.as_deref().unwrap_or("not asked yet");
    let health = match proxy_healthy(state, now) {
        None => return Err(format!("the service proxy is unreachable ({cause}): check --proxy-health-url")),
        Some(true) => "healthy",
        Some(false) => "unhealthy",
    };
    Ok(if state.proxy.is_silent() { format!("last seen {health}, now unreachable ({cause})") } else { health.into() })
}

fn datapath(state: &State) -> Result<String, String> {
    if !state.publication.active {
        return Err("not answering".into());
    }
    match &state.hooks {
        None if state.settings.observe => Ok("observing".into()),
        None => Ok("userspace".into()),
        Some(hooks) if hooks.obstacles.is_empty() => Ok("attached".into()),
        Some(hooks) => Err(hooks.obstacles.join("; ")),
    }
}
