//! An assessment in words, for those who ask. Nothing is decided here.

use std::{fmt, time::Instant};

use super::{
    Condition, Reason, Scope, Verdict, adaptive, checks,
    claim::{Claim, WhyLeft},
    confirmation::{Confirmation, Question},
    family::FamilyAssessment,
    floor::Draining,
    mirror,
    node::{NodeAssessment, node_problems},
    service::{Cause, ServiceAssessment, default_scope},
    slices::slice_reason,
};
use crate::{
    model::{Answer, Family, Key, Offer, PREFIX, Problem},
    state::{KnownService, State},
};

/// All that has been decided about one Service, with the reasons.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub scope: Scope,
    /// The verdict on the Service, with everything that it rests on.
    pub tree: Reason,
    pub families: Vec<FamilyDecision>,
    /// What a user must fix on the Service.
    pub problems: Vec<Problem>,
    /// When to decide again, even without any input.
    pub again: Option<Instant>,
}

/// What has been decided about a Service in one IP family.
#[derive(Clone, Debug, PartialEq)]
pub struct FamilyDecision {
    pub family: Family,
    pub verdict: Verdict,
    /// Ready endpoints in the scope asked for.
    pub ready: u32,
    /// What this node has to say about the Service, whether or not it has a health port.
    pub answer: Answer,
    /// `None` if there is no health port, or if it is left to the service proxy.
    pub offer: Option<Offer>,
    /// What to ask the service proxy's own port.
    pub question: Option<Question>,
}

impl Decision {
    /// The answers that the agent gives, one for each family at most.
    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.families.iter().filter_map(|family| family.offer.as_ref())
    }
}

/// Decides on a Service, and says why. Without a `scope`, it is the node for the Local policy and the cluster otherwise.
pub fn decide(state: &State, key: &Key, scope: Option<Scope>, now: Instant) -> Decision {
    let node = NodeAssessment::new(state, now);
    let mut checks = node_checks(state, &node, now);
    let Some(service) = state.known_service(key) else {
        let tree = headline(state, key.to_string(), &Cause::of_absence(state), now).with(vec![group("checks", checks)]);
        let scope = scope.unwrap_or(Scope::Cluster);
        return Decision { scope, tree, families: Vec::new(), problems: Vec::new(), again: None };
    };
    let scope = scope.unwrap_or(default_scope(service));
    let assessment = ServiceAssessment::new(state, &node, service, now);
    let problems = assessment.problems(state, service);
    checks.push(port_check(&assessment.claim));

    let mut reasons = vec![group("checks", checks)];
    let has_port = assessment.claim.answerable().is_some();
    for family in &assessment.families {
        reasons.push(family_reason(state, service, family, has_port, scope, now));
    }
    if let Some(service) = service.object() {
        let slices = state.objects.slices(key).iter();
        let of_no_family = slices.filter(|slice| slice.family.is_none_or(|family| !service.families.contains(&family)));
        reasons.extend(of_no_family.map(|slice| slice_reason(state, service, slice, None, scope, now)));
        reasons.extend(adaptive::explain(state, service, now));
        reasons.extend(mirror::explain(state, service));
    }
    reasons.extend(warnings(&problems, &node_problems(state)));

    let summary = |family: &FamilyAssessment| FamilyDecision {
        family: family.family,
        verdict: family.verdict(&node, scope),
        ready: family.ready(scope),
        answer: family.answer.clone(),
        offer: family.action.offer().cloned(),
        question: family.question.clone(),
    };
    Decision {
        scope,
        tree: headline(state, key.to_string(), &assessment.cause(&node, scope), now).with(reasons),
        families: assessment.families.iter().map(summary).collect(),
        problems,
        again: assessment.next_deadline().into_iter().chain(node.next_deadline).min(),
    }
}

/// The verdict on a Service and the one reason for it, without the tree below.
pub(crate) fn summary(state: &State, key: &Key, scope: Option<Scope>, now: Instant) -> (Verdict, String) {
    let node = NodeAssessment::new(state, now);
    let cause = match state.known_service(key) {
        Some(service) => {
            ServiceAssessment::new(state, &node, service, now).cause(&node, scope.unwrap_or(default_scope(service)))
        }
        None => Cause::of_absence(state),
    };
    (cause.verdict(), describe(state, &cause, now))
}

/// A cause that holds now, in words.
pub(crate) fn describe(state: &State, cause: &Cause, now: Instant) -> String {
    if *cause != Cause::NotServing {
        return cause.to_string();
    }
    checks(state, now).into_iter().find(|check| !check.ok).map_or("starting".into(), |check| check.detail)
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotServing => f.write_str("the agent is not ready"),
            Self::NoSuchService => f.write_str("no such Service"),
            Self::ExternalName => f.write_str("an ExternalName Service has no endpoints"),
            Self::ProxyUnhealthy => f.write_str("the service proxy is unhealthy"),
            Self::Drained(drain) => drain.fmt(f),
            Self::UnreadableSlice => {
                f.write_str("an EndpointSlice cannot be read, so health checks are left to the service proxy")
            }
            Self::OutdatedRules => {
                f.write_str("the service proxy is away, and its rules lead to an endpoint that has gone")
            }
            Self::WaitingForProxy => f.write_str("waiting for the proxy"),
            Self::Endpoints(count, Scope::Node) => write!(f, "{} on this node", ready_endpoints(*count)),
            Self::Endpoints(count, Scope::Cluster) => write!(f, "{} in the cluster", ready_endpoints(*count)),
        }
    }
}

fn headline(state: &State, name: impl Into<String>, cause: &Cause, now: Instant) -> Reason {
    Reason::new(name, cause.verdict(), describe(state, cause, now))
}

fn node_checks(state: &State, node: &NodeAssessment, now: Instant) -> Vec<Reason> {
    let reason = |condition: Condition| {
        let check = condition.check(state, now);
        // An unhealthy proxy fails verdicts, though the agent is ready to say so.
        let is_unhealthy_proxy = condition == Condition::Proxy && node.proxy_healthy == Some(false);
        let verdict = if check.ok && !is_unhealthy_proxy { Verdict::Bound } else { Verdict::Fail };
        Reason::new(check.name, verdict, check.detail)
    };
    let drain = node.drain.as_ref().map(|drain| Reason::new("drain", Verdict::Fail, drain.to_string()));
    Condition::OF_VERDICTS.into_iter().map(reason).chain(drain).collect()
}

fn port_check(claim: &Claim) -> Reason {
    const NAME: &str = "health port";
    if let Some(problem) = claim.conflict_problem() {
        return Reason::new(NAME, Verdict::Fail, problem.message);
    }
    match claim {
        Claim::NoPort(why) => Reason::new(NAME, Verdict::Neg, format!("none: {why}")),
        Claim::Ours(number) | Claim::ListenerOnly(number, _) => Reason::new(NAME, Verdict::Bound, number.to_string()),
        Claim::LeftToProxy(number, why) => {
            let on = if *why == WhyLeft::NodeIgnored { " on the Node" } else { "" };
            Reason::new(NAME, Verdict::Neg, format!("{number} is left to the service proxy by {PREFIX}ignore{on}"))
        }
    }
}

fn family_reason(
    state: &State,
    service: KnownService,
    family: &FamilyAssessment,
    has_port: bool,
    scope: Scope,
    now: Instant,
) -> Reason {
    let mut reasons = Vec::new();
    if let Some(count) = service.assumed_endpoints() {
        let reason = format!("{} assumed, whatever the slices hold", ready_endpoints(count));
        reasons.push(Reason::new("assume-endpoints", Verdict::of_count(count), reason));
    }
    reasons.extend(confirmation_reason(family));
    if family.drain.draining == Draining::Waits {
        let reason = "waits, since no other node that is not drained is known to have a ready endpoint";
        reasons.push(Reason::new("drain", Verdict::Bound, reason));
    }
    if has_port {
        let arithmetic =
            if family.drain.applies() { "0 while the node is drained".into() } else { family.weight.arithmetic() };
        reasons.push(Reason::new("weight", Verdict::of_count(family.answer.weight), arithmetic));
    }
    if let Some(service) = service.object() {
        let slices = state.objects.slices(&service.key).iter().filter(|slice| slice.family == Some(family.family));
        reasons.extend(slices.map(|slice| slice_reason(state, service, slice, Some(family), scope, now)));
    }
    headline(state, family.family.name(), &family.cause(scope), now).with(reasons)
}

fn confirmation_reason(family: &FamilyAssessment) -> Option<Reason> {
    let (verdict, reason) = match family.proxy.confirmation {
        Confirmation::NotNeeded => return None,
        Confirmation::Missing => {
            let left = if family.drain.applies() { "" } else { "; health checks are left to it" };
            (Verdict::Fail, format!("no answer for this Service{left}"))
        }
        Confirmation::Counts(counted) => {
            (Verdict::of_count(counted.count), format!("counts {}", ready_endpoints(counted.count)))
        }
    };
    Some(Reason::new("proxy's port", verdict, reason))
}

fn warnings(of_service: &[Problem], of_node: &[Problem]) -> Option<Reason> {
    let reasons = |kind, problems: &[Problem]| {
        problems.iter().map(|problem| Reason::new(kind, Verdict::Fail, &problem.message)).collect::<Vec<_>>()
    };
    let warnings = [reasons("Service", of_service), reasons("Node", of_node)].concat();
    (!warnings.is_empty())
        .then(|| Reason::new("warnings", Verdict::Fail, "to be fixed; they fail no verdict").with(warnings))
}

/// A reason that fails if any of its children does.
fn group(name: &str, children: Vec<Reason>) -> Reason {
    let group = match children.iter().filter(|child| child.verdict == Verdict::Fail).count() {
        0 => Reason::new(name, Verdict::Bound, "none fails"),
        failing => Reason::new(name, Verdict::Fail, format!("{failing} failing")),
    };
    group.with(children)
}

fn ready_endpoints(count: u32) -> String {
    match count {
        0 => "no ready endpoint".into(),
        1 => "1 ready endpoint".into(),
        _ => format!("{count} ready endpoints"),
    }
}
