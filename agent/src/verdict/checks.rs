//! The agent's own readiness, as named conditions.

use std::time::Instant;

use super::{Check, node::proxy_healthy};
use crate::{
    model::quoted,
    state::{Freshness, State},
};

/// A condition of the agent's readiness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    /// The cluster's objects have been read.
    Sync,
    /// The agent's Node exists.
    Node,
    /// The service proxy's health is known.
    Proxy,
    /// The answers are published, and the programs attached.
    Datapath,
}

impl Condition {
    /// The conditions that verdicts rest on.
    pub const OF_VERDICTS: [Self; 3] = [Self::Sync, Self::Node, Self::Proxy];

    pub fn check(self, state: &State, now: Instant) -> Check {
        match self {
            Self::Sync => Check::new("sync", sync(state, now)),
            Self::Node => Check::new("node", node(state)),
            Self::Proxy => Check::new("proxy", proxy(state, now)),
            Self::Datapath => Check::new("datapath", datapath(state)),
        }
    }
}

/// The conditions that verdicts rest on: `sync`, `node` and `proxy`.
pub fn checks(state: &State, now: Instant) -> [Check; 3] {
    Condition::OF_VERDICTS.map(|condition| condition.check(state, now))
}

/// Every condition of readiness: the [`checks`], and `datapath`.
pub(crate) fn readiness(state: &State, now: Instant) -> Vec<Check> {
    checks(state, now).into_iter().chain([Condition::Datapath.check(state, now)]).collect()
}

/// What keeps a synced agent from answering, if an operator should hear of it. The sources log their own failures,
/// and a proxy that has not been asked yet is no failure.
pub(crate) fn blocker(state: &State, now: Instant) -> Option<String> {
    if !state.freshness.has_synced() {
        return None;
    }
    let proxy_has_failed = state.proxy.error().is_some();
    let conditions = Condition::OF_VERDICTS.into_iter();
    let reported = conditions.filter(|condition| *condition != Condition::Proxy || proxy_has_failed);
    reported.map(|condition| condition.check(state, now)).find(|check| !check.ok).map(|check| check.detail)
}

fn sync(state: &State, now: Instant) -> Result<String, String> {
    if state.catch_up.withholds_long_lease(&state.freshness, now) {
        return Err("the agent was stopped for longer than its lease, and is catching up".into());
    }
    let kept = if state.takeover.inherited().is_some() { ", keeping the last agent's stale answers" } else { "" };
    match &state.freshness {
        Freshness::Current => Ok("up to date".into()),
        Freshness::Stale(outage) => {
            Ok(format!("stale for {}s: {}", now.duration_since(outage.since).as_secs(), outage.cause))
        }
        Freshness::Pending => Err(format!("not synced{kept}")),
        Freshness::Unavailable(outage) => Err(format!("not synced{kept}: {}", outage.cause)),
    }
}

fn node(state: &State) -> Result<String, String> {
    let name = quoted(&state.settings.node_name);
    if !state.freshness.has_synced() {
        Err(format!("Node {name} has not been seen yet"))
    } else if state.nodes.own().is_none() {
        Err(format!("there is no Node named {name}: check --node-name"))
    } else {
        Ok(format!("Node {name}"))
    }
}

fn proxy(state: &State, now: Instant) -> Result<String, String> {
    if !state.settings.follows_proxy {
        return Ok("not followed".into());
    }
    let cause = state.proxy.error().unwrap_or("not asked yet");
    let health = match proxy_healthy(state, now) {
        None => return Err(format!("the service proxy is unreachable ({cause}): check --proxy-health-url")),
        Some(true) => "healthy",
        Some(false) => "unhealthy",
    };
    if state.proxy.reply().is_unreachable() {
        Ok(format!("last seen {health}, now unreachable ({cause})"))
    } else {
        Ok(health.into())
    }
}

fn datapath(state: &State) -> Result<String, String> {
    if !state.datapath.is_publishing() {
        return Err("not answering".into());
    }
    match state.datapath.hooks() {
        None => Ok(if state.settings.observe { "observing" } else { "userspace" }.into()),
        Some(hooks) if hooks.obstacles.is_empty() => Ok("attached".into()),
        Some(hooks) => Err(hooks.obstacles.join("; ")),
    }
}
