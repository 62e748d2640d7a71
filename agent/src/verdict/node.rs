//! What holds for the whole node: whether the agent may answer at all, and what every port's answer depends on.

use std::{fmt, time::Instant};

use crate::{
    model::{Node, NodeFacts, PREFIX, Problem, quoted},
    state::{Mode, Settings, State},
};

/// The cluster autoscaler's mark on a node that it is about to delete.
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Publish verdicts, and renew the lease.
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
    /// An earlier agent's runs on until the first sync.
    Leave,
    /// Our state may be old, and the proxy's is not.
    End,
}

/// What drains a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Drain {
    /// An order, which waits for nothing.
    Annotation,
    /// Somebody's automation, which must not take out the last way into a Service.
    Taint(String),
    /// An earlier agent's, until the first sync.
    Restored,
}

impl Drain {
    fn of_own_node(state: &State) -> Option<Self> {
        match &state.restored {
            Some(restored) => restored.node.drained.then_some(Self::Restored),
            None => Self::of(state.node.as_ref()?, &state.settings),
        }
    }

    pub(super) fn of(node: &Node, settings: &Settings) -> Option<Self> {
        if node.options.ignore && settings.mode == Mode::BesideProxy {
            return None;
        }
        if node.options.drain {
            return Some(Self::Annotation);
        }
        settings.drain_taints.iter().find(|taint| node.taints.contains(taint)).cloned().map(Self::Taint)
    }
}

impl fmt::Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotation => write!(f, "node drained by {PREFIX}drain"),
            Self::Taint(taint) => write!(f, "node drained by the taint {}", quoted(taint)),
            Self::Restored => write!(f, "node drained, as the last agent left it"),
        }
    }
}

/// Every decision about the node as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeAssessment {
    pub standing: Standing,
    pub short_lease: ShortLease,
    /// The agent has been held up until the short lease ended, and is catching up.
    pub short_lease_has_lapsed: bool,
    /// The service proxy's health, or `None` if it has not been heard within the grace.
    pub proxy_healthy: Option<bool>,
    pub drain: Option<Drain>,
    /// The Node is being deleted, or the autoscaler is about to delete it.
    pub leaving: bool,
    /// Whether there is a picture of the cluster to decide from, be it an earlier agent's.
    pub informed: bool,
    /// When to decide again, even without news.
    pub again: Option<Instant>,
}

/// The answer of the node-level port, which load balancers use for the Cluster policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeAnswer {
    /// What `/livez` says.
    pub healthy: bool,
    /// What `/healthz` needs besides.
    pub eligible: bool,
}

impl NodeAssessment {
    pub fn new(state: &State, now: Instant) -> Self {
        let leaving = match (&state.restored, &state.node) {
            (Some(restored), _) => restored.node.leaving,
            (None, Some(node)) => node.deleting || node.taints.iter().any(|taint| taint == AUTOSCALER_TAINT),
            (None, None) => true,
        };
        let deadlines = [state.proxy.expiry(state.settings.proxy_grace), state.long_catch_up, state.short_catch_up];
        let short_lease_has_lapsed = state.short_catch_up.is_some_and(|until| now < until);
        let short_lease = if short_lease_has_lapsed || state.lost.is_some() {
            ShortLease::End
        } else if state.synced {
            ShortLease::Renew
        } else {
            ShortLease::Leave
        };
        let mut node = Self {
            standing: Standing::Hold,
            short_lease,
            short_lease_has_lapsed,
            proxy_healthy: proxy_healthy(state, now),
            drain: Drain::of_own_node(state),
            leaving,
            informed: (state.synced || state.restored.is_some()) && !is_catching_up(state, now),
            again: deadlines.into_iter().flatten().filter(|at| now < *at).min(),
        };
        node.standing = node.standing(state);
        node
    }

    fn standing(&self, state: &State) -> Standing {
        let beside_proxy = state.settings.mode == Mode::BesideProxy;
        if state.network.is_none() || !self.informed {
            return Standing::Hold;
        }
        if state.synced && state.node.is_none() {
            if beside_proxy {
                return Standing::Withdraw;
            }
            // Either the name is wrong, or the Node has been deleted under an earlier agent, whose answers must not
            // freeze.
            if !state.took_over {
                return Standing::Hold;
            }
        }
        if self.proxy_healthy.is_some() || beside_proxy && self.drain.is_some() {
            Standing::Serve
        } else if beside_proxy && state.proxy.is_silent() {
            Standing::Withdraw
        } else if state.proxy.last().is_none() {
            Standing::Hold
        } else {
            Standing::Serve
        }
    }

    /// `None` while there is nothing true to say yet.
    pub fn answer(&self, state: &State) -> Option<NodeAnswer> {
        let awaits_proxy = self.proxy_healthy.is_none() && !state.proxy.is_silent();
        (self.informed && state.network.is_some() && !awaits_proxy).then(|| NodeAnswer {
            healthy: self.standing == Standing::Serve && self.proxy_healthy == Some(true),
            eligible: !self.leaving && self.drain.is_none(),
        })
    }

    /// What the next agent must be told.
    pub fn facts(&self, state: &State, now: Instant) -> NodeFacts {
        NodeFacts {
            proxy_healthy: self.proxy_healthy == Some(true),
            proxy_heard_at: state.proxy.last().map(|_| state.proxy.heard_at(now)),
            updated_at: state.updated_at,
            leaving: self.leaving,
            drained: self.drain.is_some(),
            ignored: state.is_ignored(),
        }
    }
}

/// Whether the agent has been stopped for longer than its lease, and may still hold old news.
pub(super) fn is_catching_up(state: &State, now: Instant) -> bool {
    state.long_catch_up.is_some_and(|until| now < until || state.lost.is_some())
}

/// What a user must fix on the Node.
pub(crate) fn node_problems(state: &State) -> Vec<Problem> {
    let Some(node) = &state.node else { return Vec::new() };
    let mut problems = node.options.problems.clone();
    if node.options.ignore && !state.is_ignored() {
        problems.push(nobody_to_hand_to());
    }
    if let Some(fault) = &state.tap_fault {
        problems.push(Problem { reason: "MirroringFailed", message: format!("not every pod is tapped: {fault}") });
    }
    problems
}

pub(super) fn nobody_to_hand_to() -> Problem {
    Problem {
        reason: "IneffectiveIgnore",
        message: format!("{PREFIX}ignore has no effect: in standalone mode no service proxy would answer instead"),
    }
}

pub fn standing(state: &State, now: Instant) -> Standing {
    NodeAssessment::new(state, now).standing
}

/// The service proxy's health, or `None` if it has not been heard within the grace.
pub fn proxy_healthy(state: &State, now: Instant) -> Option<bool> {
    if state.settings.follows_proxy { state.proxy.word(state.settings.proxy_grace, now) } else { Some(true) }
}

/// Why the node is drained, if it is.
pub fn drain(state: &State) -> Option<String> {
    Drain::of_own_node(state).map(|drain| drain.to_string())
}
