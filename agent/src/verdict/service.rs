//! Every decision about a whole Service, and the verdict that sums them up.

use std::time::Instant;

use super::{
    Scope, Standing, Verdict,
    claim::{Claim, WhyLeft},
    family::{Action, FamilyAssessment},
    floor::Draining,
    node::{Drain, NodeAssessment, ShortLease, nobody_to_hand_to},
};
use crate::{
    model::{Family, Key, Lease, Offer, PREFIX, Problem, Service, quoted},
    state::{Mode, State},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Assessment {
    pub claim: Claim,
    pub families: Vec<FamilyAssessment>,
}

/// The one thing that decides a verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The agent may not answer at all.
    NotServing,
    NoSuchService,
    ExternalName,
    ProxyUnhealthy,
    Drained(Drain),
    UnreadableSlice,
    OutdatedRules,
    WaitingForProxy,
    Endpoints(u32, Scope),
}

impl Cause {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Endpoints(count, _) => Verdict::of_count(*count),
            Self::ExternalName => Verdict::Empty,
            Self::NoSuchService => Verdict::Neg,
            Self::NotServing
            | Self::ProxyUnhealthy
            | Self::Drained(_)
            | Self::UnreadableSlice
            | Self::OutdatedRules
            | Self::WaitingForProxy => Verdict::Fail,
        }
    }

    /// For a Service that the state does not hold.
    pub(super) fn of_absence(state: &State) -> Self {
        if state.synced { Self::NoSuchService } else { Self::NotServing }
    }
}

/// Whose endpoints a Service's traffic may go to.
pub(crate) fn default_scope(service: &Service) -> Scope {
    if service.local_policy { Scope::Node } else { Scope::Cluster }
}

impl Assessment {
    pub fn new(state: &State, node: &NodeAssessment, service: &Service, now: Instant) -> Self {
        let claim = Claim::new(state, service);
        let assess = |family: &Family| FamilyAssessment::new(state, node, service, &claim, *family, now);
        Self { families: service.families.iter().map(assess).collect(), claim }
    }

    /// When to decide again, even without news.
    pub fn again(&self) -> Option<Instant> {
        self.families.iter().filter_map(|family| family.again).min()
    }

    /// One family that works is enough.
    pub fn cause(&self, node: &NodeAssessment, scope: Scope) -> Cause {
        if node.standing != Standing::Serve {
            return Cause::NotServing;
        }
        let rank =
            |cause: &Cause| [Verdict::Bound, Verdict::Fail].iter().take_while(|best| **best != cause.verdict()).count();
        self.families.iter().map(|family| family.cause(scope)).min_by_key(rank).unwrap_or(Cause::ExternalName)
    }

    /// What a user must fix on the Service.
    pub fn problems(&self, state: &State, service: &Service) -> Vec<Problem> {
        let mut problems = service.options.problems.clone();
        match &self.claim {
            Claim::ListenerOnly(number, conflict) => problems.push(conflict.problem(*number, true)),
            Claim::LeftToProxy(number, WhyLeft::Conflict(conflict)) => problems.push(conflict.problem(*number, false)),
            _ => {}
        }
        if self.claim.answerable().is_some() {
            problems.extend(self.families.iter().flat_map(|family| family.weight.problems(service)));
            if service.options.ignore && state.settings.mode == Mode::Standalone {
                problems.push(nobody_to_hand_to());
            }
        }
        if state.synced && self.families.iter().any(|family| family.takes_last_node) {
            let node = quoted(&state.settings.node_name);
            let message = format!("{PREFIX}drain on Node {node} takes out the last node that has a ready endpoint");
            problems.push(Problem { reason: "LastNodeDrained", message });
        }
        if state.probes.is_throttled(&service.key) {
            let message = format!(
                "a pod has answered its probe with \"too many requests\", so probes run at their declared period: \
                 exempt them from its limit, or raise {PREFIX}probe-period"
            );
            problems.push(Problem { reason: "ProbesThrottled", message });
        }
        problems.sort_by(|a, b| a.message.cmp(&b.message));
        problems.dedup();
        problems
    }
}

impl FamilyAssessment {
    /// The ready endpoints in a scope.
    pub fn ready(&self, scope: Scope) -> u32 {
        match scope {
            Scope::Node => self.weight.count,
            Scope::Cluster => self.own.weight.count + self.remote_endpoints,
        }
    }

    pub fn cause(&self, scope: Scope) -> Cause {
        if !self.answer.proxy_healthy {
            return Cause::ProxyUnhealthy;
        }
        match (scope, &self.draining) {
            (Scope::Cluster, _) => Cause::Endpoints(self.ready(scope), scope),
            (Scope::Node, Draining::Yes(drain)) => Cause::Drained(drain.clone()),
            (Scope::Node, _) if self.action == Action::LeaveToProxy(WhyLeft::UnreadableSlice) => Cause::UnreadableSlice,
            (Scope::Node, _) if self.action == Action::LeaveToProxy(WhyLeft::OutdatedRules) => Cause::OutdatedRules,
            (Scope::Node, _) if self.waits_for_proxy => Cause::WaitingForProxy,
            (Scope::Node, _) => Cause::Endpoints(self.ready(scope), scope),
        }
    }

    /// The verdict in this family, which is `Fail` while the agent may not answer.
    pub fn verdict(&self, node: &NodeAssessment, scope: Scope) -> Verdict {
        if node.standing == Standing::Serve { self.cause(scope).verdict() } else { Verdict::Fail }
    }

    /// Whether the agent answers the port now, rather than leave it to the service proxy.
    pub fn is_answered(&self, state: &State, node: &NodeAssessment) -> bool {
        let Some(offer) = self.action.offer() else { return false };
        if matches!(self.action, Action::Answer(_, Lease::Short)) && node.short_lease == ShortLease::End {
            return false;
        }
        let unplaced = state.settings.mode == Mode::BesideProxy && state.publication.unplaced.contains(&offer.port);
        state.publication.active && !state.settings.observe && !unplaced
    }
}

/// The verdict that an answer in the pinned maps stands for, with no agent running.
pub(crate) fn stored_verdict(offer: &Offer, is_answered: bool) -> Verdict {
    if !is_answered || !offer.answer.proxy_healthy || offer.memo.drained != 0 {
        Verdict::Fail
    } else if offer.answer.healthy {
        Verdict::Bound
    } else {
        Verdict::Empty
    }
}

/// The weight for HAProxy's agent check, in `family` if the Service has it. `None` without a health port.
pub(crate) fn standing_weight(state: &State, key: &Key, family: Family, now: Instant) -> Option<u32> {
    let service = state.objects.service(key).filter(|service| service.health_port.is_ok())?;
    let Assessment { families, .. } = Assessment::new(state, &NodeAssessment::new(state, now), service, now);
    families.iter().find(|own| own.family == family).or(families.first()).map(FamilyAssessment::standing_weight)
}
