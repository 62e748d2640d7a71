//! Every decision about a whole Service, and the verdict that sums them up.

use std::time::Instant;

use super::{
    Publishing, Scope, Verdict,
    action::PortAction,
    claim::{Claim, WhyLeft},
    family::FamilyAssessment,
    floor::Draining,
    node::{Drain, NodeAssessment, ShortLease, ineffective_ignore},
};
use crate::{
    model::{Family, Key, Lease, Offer, PREFIX, Problem, ProblemKind, ServiceOptions, quoted},
    state::{KnownService, State},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServiceAssessment {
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
    /// There are this many ready endpoints in this scope.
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

    /// The cause for a Service that the state does not hold.
    pub(super) fn of_absence(state: &State) -> Self {
        if state.freshness.has_synced() { Self::NoSuchService } else { Self::NotServing }
    }
}

/// Whose endpoints a Service's traffic may go to.
pub(crate) fn default_scope(service: KnownService) -> Scope {
    // Only a Service with the Local policy has a health port that an earlier agent could have answered.
    let local_policy = service.object().is_none_or(|service| service.local_policy);
    if local_policy { Scope::Node } else { Scope::Cluster }
}

impl ServiceAssessment {
    pub fn new(state: &State, node: &NodeAssessment, service: KnownService, now: Instant) -> Self {
        let claim = Claim::new(state, service);
        let assess = |family| FamilyAssessment::new(state, node, service, &claim, family, now);
        Self { families: service.families().into_iter().map(assess).collect(), claim }
    }

    /// When to decide again, even without any input.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.families.iter().filter_map(|family| family.next_deadline).min()
    }

    /// The cause of the Service's verdict. One family that works is enough, and a failure says more than emptiness.
    pub fn cause(&self, node: &NodeAssessment, scope: Scope) -> Cause {
        if node.publishing != Publishing::Serve {
            return Cause::NotServing;
        }
        let rank = |cause: &Cause| match cause.verdict() {
            Verdict::Bound => 0,
            Verdict::Fail => 1,
            Verdict::Empty | Verdict::Neg => 2,
        };
        self.families.iter().map(|family| family.cause(scope)).min_by_key(rank).unwrap_or(Cause::ExternalName)
    }

    /// What a user must fix on the Service.
    pub fn problems(&self, state: &State, service: KnownService) -> Vec<Problem> {
        let no_options = ServiceOptions::default();
        let options = service.object().map_or(&no_options, |service| &service.options);
        let mut problems = options.problems.clone();
        problems.extend(self.claim.conflict_problem());
        if self.claim.answerable().is_some() {
            problems.extend(self.families.iter().flat_map(|family| family.weight.problems(options)));
            if service.is_ignored() && !state.settings.is_beside_proxy() {
                problems.push(ineffective_ignore());
            }
        }
        if self.families.iter().any(|family| family.drain.takes_last_node) {
            let node = quoted(&state.settings.node_name);
            let message = format!("{PREFIX}drain on Node {node} takes out the last node that has a ready endpoint");
            problems.push(ProblemKind::LastNodeDrained.with(message));
        }
        if state.probes.is_throttled(service.key()) {
            problems.push(ProblemKind::ProbesThrottled.with(format!(
                "a pod has answered its probe with \"too many requests\", so probes run at their declared period: \
                 exempt them from its limit, or raise {PREFIX}probe-period"
            )));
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
        let endpoints = Cause::Endpoints(self.ready(scope), scope);
        match scope {
            Scope::Node => self.local_failure().unwrap_or(endpoints),
            Scope::Cluster => endpoints,
        }
    }

    /// What keeps the node from answering by its count of endpoints.
    fn local_failure(&self) -> Option<Cause> {
        if let Draining::Yes(drain) = &self.drain.draining {
            return Some(Cause::Drained(drain.clone()));
        }
        match self.action {
            PortAction::LeaveToProxy(WhyLeft::UnreadableSlice) => Some(Cause::UnreadableSlice),
            PortAction::LeaveToProxy(WhyLeft::OutdatedRules) => Some(Cause::OutdatedRules),
            _ => self.waits_for_proxy.then_some(Cause::WaitingForProxy),
        }
    }

    /// The verdict in this family, which is `Fail` while the agent may not answer.
    pub fn verdict(&self, node: &NodeAssessment, scope: Scope) -> Verdict {
        if node.publishing == Publishing::Serve { self.cause(scope).verdict() } else { Verdict::Fail }
    }

    /// Whether the agent answers the port now, rather than leave it to the service proxy.
    pub fn is_answered(&self, state: &State, node: &NodeAssessment) -> bool {
        let Some(offer) = self.action.offer() else { return false };
        let is_handed_back = self.action.lease() == Some(Lease::Short) && node.short_lease == ShortLease::End;
        let is_unplaced = state.settings.is_beside_proxy() && state.datapath.is_unplaced(offer.port);
        state.datapath.is_publishing() && !state.settings.observe && !is_handed_back && !is_unplaced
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
pub(crate) fn agent_check_weight(state: &State, key: &Key, family: Family, now: Instant) -> Option<u32> {
    let service = state.known_service(key).filter(|service| service.health_port().is_ok())?;
    let families = ServiceAssessment::new(state, &NodeAssessment::new(state, now), service, now).families;
    let assessed = families.iter().find(|assessed| assessed.family == family).or(families.first())?;
    Some(assessed.agent_check_weight())
}
