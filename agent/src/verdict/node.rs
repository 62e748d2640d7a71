//! What holds for the whole node: whether the agent may answer at all, and what every port's answer depends on.

use std::{fmt, time::Instant};

use crate::{
    model::{Node, NodeFacts, PREFIX, Problem, ProblemKind, quoted},
    state::{Settings, State},
};

/// The cluster autoscaler's mark on a node that it is about to delete.
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// Whether the agent publishes its answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publishing {
    /// Publish the answers, and renew the lease.
    Serve,
    /// Touch nothing. What an earlier agent left runs out with its lease.
    Hold,
    /// End the lease now, so that the service proxy answers.
    Withdraw,
}

/// What is done with the short lease, under which ports are answered that the service proxy would answer alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShortLease {
    Renew,
    /// An earlier agent's short lease runs on until the first sync.
    Untouched,
    /// Our state may be old, and the proxy's is not.
    End,
}

/// What drains a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Drain {
    /// The `drain` annotation. It is an order, and waits for nothing.
    Annotation,
    /// A taint of `--drain-on-taint`. It is somebody's automation, and must not take out the last way into a Service.
    Taint(String),
    /// A label of `--drain-on-label`, which is automation as a taint is.
    Label(String),
    /// An earlier agent's drain, until the first sync.
    Inherited,
}

impl Drain {
    fn of_own_node(state: &State) -> Option<Self> {
        match state.takeover.inherited() {
            Some(inherited) => inherited.node().drained.then_some(Self::Inherited),
            None => Self::of(state.nodes.own()?, &state.settings),
        }
    }

    pub(super) fn of(node: &Node, settings: &Settings) -> Option<Self> {
        if node.options.ignore && settings.is_beside_proxy() {
            return None;
        }
        if node.options.drain {
            return Some(Self::Annotation);
        }
        let taint = settings.drain_taints.iter().find(|taint| node.taints.contains(taint));
        let label = settings.drain_labels.iter().find(|label| node.labels.contains(label));
        taint.cloned().map(Self::Taint).or_else(|| label.cloned().map(Self::Label))
    }
}

impl fmt::Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotation => write!(f, "node drained by {PREFIX}drain"),
            Self::Taint(taint) => write!(f, "node drained by the taint {}", quoted(taint)),
            Self::Label(label) => write!(f, "node drained by the label {}", quoted(label)),
            Self::Inherited => write!(f, "node drained, as the last agent left it"),
        }
    }
}

/// Every decision about the node as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeAssessment {
    pub publishing: Publishing,
    pub short_lease: ShortLease,
    /// The agent has been held up until the short lease ended, and is catching up.
    pub short_lease_has_lapsed: bool,
    /// The service proxy's health, or `None` if it has not been reached within the grace period.
    pub proxy_healthy: Option<bool>,
    pub drain: Option<Drain>,
    /// The Node is being deleted, or the autoscaler is about to delete it.
    pub leaving: bool,
    /// When to decide again, even without any input.
    pub next_deadline: Option<Instant>,
    /// Whether enough is known of the cluster and the node's network to decide from, be it from an earlier agent.
    is_informed: bool,
}

impl NodeAssessment {
    /// A port that went back while the agent was held up is not taken again with what the agent knew before.
    pub(super) fn may_stand_in_for_proxy(&self) -> bool {
        !self.short_lease_has_lapsed
    }

    pub fn new(state: &State, now: Instant) -> Self {
        let short_lease_has_lapsed = state.catch_up.withholds_short_lease(now);
        let short_lease = if short_lease_has_lapsed || state.freshness.outage().is_some() {
            ShortLease::End
        } else if state.freshness.has_synced() {
            ShortLease::Renew
        } else {
            ShortLease::Untouched
        };
        let is_informed = (state.freshness.has_synced() || state.takeover.inherited().is_some())
            && state.addresses.network().is_some()
            && !state.catch_up.withholds_long_lease(&state.freshness, now);
        let proxy_healthy = proxy_healthy(state, now);
        let drain = Drain::of_own_node(state);
        let deadlines = state.catch_up.deadlines().chain(state.proxy.reply().expiry(state.settings.proxy_grace));
        Self {
            publishing: if is_informed { Publishing::choose(state, proxy_healthy, &drain) } else { Publishing::Hold },
            short_lease,
            short_lease_has_lapsed,
            proxy_healthy,
            drain,
            leaving: is_leaving(state),
            next_deadline: deadlines.filter(|at| now < *at).min(),
            is_informed,
        }
    }

    /// Whether enough is known to decide from, and the service proxy has been asked too.
    pub(super) fn is_informed_about_proxy(&self, state: &State) -> bool {
        self.is_informed && (self.proxy_healthy.is_some() || state.proxy.reply().is_unreachable())
    }

    /// Whether the agent follows the cluster, and every health check of a port that it answers reaches it.
    pub fn is_answering_in_step(&self, state: &State) -> bool {
        self.publishing == Publishing::Serve
            && self.short_lease == ShortLease::Renew
            && state.datapath.is_publishing()
            && state.datapath.hooks().is_none_or(|hooks| hooks.obstacles.is_empty())
    }

    /// What the next agent must be told.
    pub fn facts(&self, state: &State, now: Instant) -> NodeFacts {
        let proxy = state.proxy.reply();
        NodeFacts {
            proxy_healthy: self.proxy_healthy == Some(true),
            proxy_heard_at: proxy.last().map(|_| proxy.last_contact(now)),
            updated_at: state.updated_at,
            leaving: self.leaving,
            drained: self.drain.is_some(),
            ignored: state.is_ignored(),
        }
    }
}

impl Publishing {
    /// The choice of an agent that knows enough to decide.
    fn choose(state: &State, proxy_healthy: Option<bool>, drain: &Option<Drain>) -> Self {
        let beside_proxy = state.settings.is_beside_proxy();
        if state.freshness.has_synced() && state.nodes.own().is_none() {
            if beside_proxy {
                return Self::Withdraw;
            }
            // Either the name is wrong, or the Node has been deleted under an earlier agent, whose answers must not
            // freeze.
            if !state.takeover.had_earlier_agent() {
                return Self::Hold;
            }
        }
        let proxy = state.proxy.reply();
        if proxy_healthy.is_some() || (beside_proxy && drain.is_some()) {
            Self::Serve
        } else if beside_proxy && proxy.is_unreachable() {
            Self::Withdraw
        } else if proxy.last().is_none() {
            Self::Hold
        } else {
            // Standalone nobody else would answer, so the ports say that the proxy is unhealthy.
            Self::Serve
        }
    }
}

fn is_leaving(state: &State) -> bool {
    if let Some(inherited) = state.takeover.inherited() {
        return inherited.node().leaving;
    }
    state.nodes.own().is_none_or(is_about_to_go)
}

/// Whether kube-proxy fails its node-level `/healthz` on this Node.
pub(super) fn is_about_to_go(node: &Node) -> bool {
    node.deleting || node.taints.iter().any(|taint| taint == AUTOSCALER_TAINT)
}

/// What a user must fix on the Node.
pub(crate) fn node_problems(state: &State) -> Vec<Problem> {
    let Some(node) = state.nodes.own() else { return Vec::new() };
    let mut problems = node.options.problems.clone();
    if node.options.ignore && !state.is_ignored() {
        problems.push(ineffective_ignore());
    }
    if let Some(fault) = state.mirroring.tap_fault() {
        problems.push(ProblemKind::MirroringFailed.with(format!("not every pod is tapped: {fault}")));
    }
    problems
}

pub(super) fn ineffective_ignore() -> Problem {
    ProblemKind::IneffectiveIgnore
        .with(format!("{PREFIX}ignore has no effect: in standalone mode no service proxy would answer instead"))
}

/// Whether the agent publishes its answers.
pub fn publishing(state: &State, now: Instant) -> Publishing {
    NodeAssessment::new(state, now).publishing
}

/// The service proxy's health, or `None` if it has not been reached within the grace period.
pub fn proxy_healthy(state: &State, now: Instant) -> Option<bool> {
    if state.settings.follows_proxy {
        state.proxy.reply().within_grace(state.settings.proxy_grace, now)
    } else {
        Some(true)
    }
}

/// Why the node is drained, if it is.
pub fn drain(state: &State) -> Option<String> {
    Drain::of_own_node(state).map(|drain| drain.to_string())
}
