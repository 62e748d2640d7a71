//! The verdict on a whole Service.

use std::time::Instant;

use super::{
    FamilyDecision, Reason, Scope, Standing, Verdict, checks, conflict::conflict, drain, family::Judge, mirror,
    proxy_healthy, slices::slice_reason, standing,
};
use crate::{
    model::{Key, Offer, PREFIX, Problem, Service},
    state::State,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub scope: Scope,
    /// The verdict on the Service, with everything that it rests on.
    pub tree: Reason,
    pub families: Vec<FamilyDecision>,
    /// What a user must fix on the Service.
    pub problems: Vec<Problem>,
    /// When to decide again, even without news.
    pub again: Option<Instant>,
}

impl Decision {
    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.families.iter().filter_map(|family| family.offer.as_ref())
    }
}

/// Decides on a Service. Without a `scope`, it is the node for the Local policy and the cluster otherwise.
pub fn decide(state: &State, key: &Key, scope: Option<Scope>, now: Instant) -> Decision {
    let service = state.objects.service(key);
    let by_policy = if service.is_some_and(|service| service.local_policy) { Scope::Node } else { Scope::Cluster };
    let scope = scope.unwrap_or(by_policy);
    let mut checks = node_checks(state, now);
    let blocker = checks.iter().find(|check| check.verdict == Verdict::Fail).map(|check| check.reason.clone());

    let Some(service) = service else {
        let tree = match blocker.filter(|_| !state.synced) {
            Some(blocker) => Reason::new(key.to_string(), Verdict::Fail, blocker),
            None => Reason::new(key.to_string(), Verdict::Neg, "no such Service"),
        };
        let tree = tree.with(vec![group("checks", checks)]);
        return Decision { scope, tree, families: Vec::new(), problems: Vec::new(), again: None };
    };

    let mut problems = service.options.problems.clone();
    let (number, port_check) = health_port(state, service, &mut problems);
    checks.push(port_check);
    let mut again = state.proxy.expiry(state.settings.proxy_grace).filter(|at| number.is_some() && *at > now);
    let (mut families, mut reasons): (Vec<_>, Vec<_>) = (service.families.iter())
        .map(|&family| {
            let port = number.map(|number| family.port(number));
            Judge { state, service, family, now, port, again: &mut again, problems: &mut problems }.decide(scope)
        })
        .unzip();
    problems.sort_by(|a, b| a.message.cmp(&b.message));
    problems.dedup();

    // One family that works is enough.
    let best = [Verdict::Bound, Verdict::Fail, Verdict::Empty]
        .into_iter()
        .find_map(|verdict| reasons.iter().find(|reason| reason.verdict == verdict));
    let (verdict, reason) = match best {
        _ if standing(state, now) != Standing::Serve => {
            families.iter_mut().for_each(|family| family.verdict = Verdict::Fail);
            (Verdict::Fail, blocker.unwrap_or_else(|| "starting".into()))
        }
        Some(best) => (best.verdict, best.reason.clone()),
        None => (Verdict::Empty, "an ExternalName Service has no endpoints".into()),
    };

    let strays = state
        .objects
        .slices(key)
        .iter()
        .filter(|slice| slice.family.is_none_or(|family| !service.families.contains(&family)));
    reasons.extend(strays.map(|slice| slice_reason(state, service, slice, scope, now)));
    reasons.extend(mirror::explain(state, service));
    reasons.insert(0, group("checks", checks));
    let node_problems = state.node.iter().flat_map(|node| &node.options.problems).map(|problem| ("Node", problem));
    let warnings: Vec<_> = (problems.iter().map(|problem| ("Service", problem)).chain(node_problems))
        .map(|(kind, problem)| Reason::new(kind, Verdict::Fail, &problem.message))
        .collect();
    if !warnings.is_empty() {
        reasons.push(Reason::new("warnings", Verdict::Fail, "to be fixed; they fail no verdict").with(warnings));
    }
    Decision { scope, tree: Reason::new(key.to_string(), verdict, reason).with(reasons), families, problems, again }
}

fn node_checks(state: &State, now: Instant) -> Vec<Reason> {
    let unhealthy = proxy_healthy(state, now) == Some(false);
    let mut reasons: Vec<_> = (checks(state, now).into_iter())
        .map(|check| {
            // An unhealthy proxy fails verdicts, though the agent is ready to say so.
            let passes = check.ok && !(check.name == "proxy" && unhealthy);
            Reason::new(check.name, if passes { Verdict::Bound } else { Verdict::Fail }, check.detail)
        })
        .collect();
    reasons.extend(drain(state).map(|reason| Reason::new("drain", Verdict::Fail, reason)));
    reasons
}

/// The health port's number, if it is ours to answer, and the check that says so.
fn health_port(state: &State, service: &Service, problems: &mut Vec<Problem>) -> (Option<u16>, Reason) {
    let check = |verdict, reason: String| Reason::new("health port", verdict, reason);
    let number = match service.health_port {
        Ok(number) => number,
        Err(why) => return (None, check(Verdict::Neg, format!("none: {why}"))),
    };
    if service.options.ignore {
        return (None, check(Verdict::Neg, format!("{number} is left to the service proxy by {PREFIX}ignore")));
    }
    match conflict(state, service, number) {
        None => (Some(number), check(Verdict::Bound, number.to_string())),
        Some(problem) => {
            let check = check(Verdict::Fail, problem.message.clone());
            problems.push(problem);
            (None, check)
        }
    }
}

fn group(name: &str, children: Vec<Reason>) -> Reason {
    match children.iter().filter(|child| child.verdict == Verdict::Fail).count() {
        0 => Reason::new(name, Verdict::Bound, "none fails"),
        failing => Reason::new(name, Verdict::Fail, format!("{failing} failing")),
    }
    .with(children)
}
