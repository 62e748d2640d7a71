//! Mirroring on the whole node: the plan for all Services, and the explain tree for one.

use std::{collections::BTreeMap, sync::Arc};

use super::{Plan, Tapped, service::ServiceMirroring};
use crate::{
    model::{HttpGet, Pod, ProbeAction, ProbeKind, Service},
    state::State,
    verdict::{Reason, Verdict},
};

/// The name of the tree that [`explain`] gives.
pub(crate) const TREE_NAME: &str = "mirroring";

/// What the tap and the mirror must do now.
pub fn plan(state: &State) -> Plan {
    let is_paused = why_paused(state).is_some();
    let mut plan = Plan::default();
    let mut taps = BTreeMap::<_, Tapped>::new();
    for service in candidates(state) {
        let Some(mirroring) = ServiceMirroring::new(state, service) else { continue };
        plan.services.insert(service.key.clone());
        if is_paused || mirroring.taps.is_empty() {
            continue;
        }
        plan.backends.extend(mirroring.backends);
        for (address, (pod, ruleset)) in mirroring.taps {
            let tapped = taps.entry(address).or_default();
            tapped.rulesets.push(ruleset);
            tapped.probes = http_probes(pod, address.port());
        }
    }
    plan.taps = taps.into_iter().map(|(address, tapped)| (address, Arc::new(tapped))).collect();
    plan
}

/// The Services that may have a mirror rule, in the order of their names.
pub(crate) fn candidates(state: &State) -> impl Iterator<Item = &Service> {
    state.mirroring.candidates().into_iter().filter_map(|key| state.objects.service(key))
}

/// What is mirrored of a Service's requests, and why. `None` for a Service without any rule.
pub fn explain(state: &State, service: &Service) -> Option<Reason> {
    let mirroring = ServiceMirroring::new(state, service)?;
    let failure = why_paused(state).or_else(|| state.mirroring.tap_fault().map(String::from));
    let (verdict, reason) = match (failure, mirroring.taps.len()) {
        (Some(why), _) => (Verdict::Fail, why),
        (None, 0) => (Verdict::Empty, "nothing is tapped on this node".into()),
        (None, taps) => (Verdict::Bound, format!("{taps} pod port(s) tapped")),
    };
    Some(Reason::new(TREE_NAME, verdict, reason).with(mirroring.reasons))
}

/// What the tap has made of a Service's requests, besides pods' probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sightings {
    None,
    /// None could be read, and this was the commonest outcome.
    OnlyForeign(&'static str),
    Requests,
}

/// Adds to a tree from [`explain`] what the traffic shows of it.
pub(crate) fn add_sightings(tree: &mut Reason, sightings: Sightings) {
    match sightings {
        _ if tree.verdict != Verdict::Bound => {}
        Sightings::None => {
            tree.reason += ", but the tap has sampled no request";
            let hint = "none so far; a sidecar that passes them on to 127.0.0.1 hides them from the tap";
            tree.children.push(Reason::new("requests", Verdict::Empty, hint));
        }
        Sightings::OnlyForeign(outcome) => {
            tree.verdict = Verdict::Fail;
            tree.reason += &format!(", but nothing can be copied: the samples are {outcome}");
        }
        Sightings::Requests => {}
    }
}

/// Adds to a tree from [`explain`] how many HTTP/2 connections there are, and how many of them cannot be read.
pub(crate) fn add_http2_connections(tree: &mut Reason, all: usize, unreadable: usize) {
    const REMEDY: &str = "they are older than the rule or the agent, or the tap has missed a part of them. Have their \
        clients reconnect: restart those or the pod, or give the server a maximum connection age";
    let (verdict, reason) = match (all, unreadable) {
        (0, _) => return,
        (_, 0) => (Verdict::Bound, format!("{all} connection(s) are read")),
        _ => (Verdict::Fail, format!("{unreadable} of {all} connection(s) cannot be read: {REMEDY}")),
    };
    tree.children.push(Reason::new("HTTP/2", verdict, reason));
}

/// Whether a rule compares a shadow of this Service with production, on whichever nodes.
pub(crate) fn is_compared(state: &State, service: &Service) -> bool {
    ServiceMirroring::new(state, service).is_some_and(|mirroring| mirroring.is_compared)
}

/// Why nothing is mirrored now. While objects are stale, an address may have passed to another pod.
fn why_paused(state: &State) -> Option<String> {
    if !state.settings.mirroring {
        Some("off: the agent runs without --enable-mirroring".into())
    } else if state.is_ignored() {
        Some("off: the Node has nodepulse.io/ignore".into())
    } else if state.is_stale() {
        Some("paused until the agent is in step again".into())
    } else if let Some(cause) = state.mirroring.gateway_freshness().why_not_current() {
        // A route may exempt requests that annotations would copy.
        Some(format!("paused while the routes are unknown: {cause}"))
    } else {
        state.pods.freshness().why_not_current().map(|cause| format!("paused while the Pods are unknown: {cause}"))
    }
}

/// The HTTP probes that a pod declares for one of its ports.
fn http_probes(pod: &Pod, port: u16) -> Vec<HttpGet> {
    let probes = pod.containers.iter().flat_map(|container| ProbeKind::ALL.map(|kind| container.probe(kind)));
    let gets = probes.flatten().filter_map(|probe| match &probe.action {
        Ok(ProbeAction::Http(get)) if get.port == port => Some(get.clone()),
        _ => None,
    });
    gets.collect()
}
