//! Which of the pods' own probes run, what they say, and when that takes an endpoint out of the count.

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use super::{Reason, Verdict, proxy_healthy};
use crate::{
    model::{Container, Job, Key, PREFIX, Pod, Probe, ProbeId, ProbeKind, Service, quoted},
    state::{Failure, Finding, State},
};

pub type Jobs = BTreeMap<ProbeId, Job>;

const OFF: &str = "the agent runs without --enable-probes";
const IGNORED: &str = "the Node has nodepulse.io/ignore";

/// One declared probe of a local pod.
#[derive(Clone, Copy)]
struct Declared<'a> {
    state: &'a State,
    pod: &'a Pod,
    container: &'a Container,
    kind: ProbeKind,
    probe: &'a Probe,
}

fn declared<'a>(state: &'a State, pod: &'a Pod) -> impl Iterator<Item = Declared<'a>> {
    let pairs = pod.containers.iter().flat_map(|container| ProbeKind::ALL.map(|kind| (container, kind)));
    pairs.filter_map(move |(container, kind)| {
        Some(Declared { state, pod, container, kind, probe: container.probe(kind)? })
    })
}

impl<'a> Declared<'a> {
    fn id(self) -> ProbeId {
        let Self { pod, container, kind, .. } = self;
        ProbeId { pod: pod.key.clone(), uid: pod.uid.clone(), container: container.name.clone(), kind }
    }

    fn finding(self) -> Option<&'a Finding> {
        self.state.probes.finding(&self.id())
    }

    /// What this run of the container has given so far.
    fn result(self) -> Option<(Option<bool>, &'a str)> {
        let result = &self.finding()?.result;
        (result.running_since == self.container.running_since).then_some((result.passing, &result.reason))
    }

    fn has_started(self) -> bool {
        match (self.container.started, self.container.probe(ProbeKind::Startup)) {
            (Some(true), _) | (None, None) => true,
            (Some(false), None) => false,
            (_, Some(probe)) => {
                matches!(Self { kind: ProbeKind::Startup, probe, ..self }.result(), Some((Some(true), _)))
            }
        }
    }

    /// What stands in for a result while the probe is not being run.
    fn idle(self) -> Option<(Verdict, String)> {
        let startup = self.kind == ProbeKind::Startup;
        match &self.probe.action {
            Err(why) => Some((Verdict::Neg, format!("not run: {why}"))),
            Ok(_) if !self.container.running => Some((Verdict::Empty, "the container is not running".into())),
            Ok(_) if startup && self.has_started() => Some((Verdict::Bound, "the container has started".into())),
            Ok(_) if !startup && !self.has_started() => {
                Some((Verdict::Empty, "waiting for the container to start".into()))
            }
            Ok(_) => None,
        }
    }

    fn judge(self) -> (Verdict, String) {
        self.idle().unwrap_or_else(|| match self.result() {
            None => (Verdict::Empty, "no result yet".into()),
            Some((None, reason)) => (Verdict::Empty, format!("undecided: {reason}")),
            Some((Some(false), reason)) => (Verdict::Empty, format!("failing: {reason}")),
            Some((Some(true), reason)) => (Verdict::Bound, format!("passing: {reason}")),
        })
    }

    fn veto(self, service: &Service, now: Instant) -> Option<Veto> {
        let veto = self.finding()?.veto.filter(|veto| now < veto.until)?;
        let tolerated_until = match service.options.probe_tolerance {
            Some(tolerance) => veto.since + tolerance,
            // Without the API server, kubelet's word would reach no proxy either.
            None if self.state.is_stale() => veto.until,
            None => veto.since + self.probe.tolerance(),
        };
        Some(Veto {
            changes_at: veto.until,
            tolerated_until: (veto.failure == Failure::Status).then_some(tolerated_until),
        })
    }
}

/// What failing readiness probes hold against an endpoint.
pub(super) struct Veto {
    /// When the first of them lapses.
    pub changes_at: Instant,
    /// Until when it may stay as the node's last endpoint. `None` if the pod does not even answer.
    pub tolerated_until: Option<Instant>,
}

pub(super) fn veto(state: &State, service: &Service, address: IpAddr, now: Instant) -> Option<Veto> {
    service.options.probe_period?;
    let vetoes =
        declared(state, state.pod_at(&service.key, address).ok()?).filter_map(|probe| probe.veto(service, now));
    vetoes.reduce(|a, b| Veto {
        changes_at: a.changes_at.min(b.changes_at),
        tolerated_until: a.tolerated_until.min(b.tolerated_until),
    })
}

/// The probes behind one local endpoint, for the explain tree.
pub(super) fn reasons(state: &State, service: &Service, address: IpAddr, now: Instant) -> Vec<Reason> {
    let not_run = |why: &str| vec![Reason::new("probes", Verdict::Neg, format!("not run: {why}"))];
    let pod = match (state.pod_at(&service.key, address), &state.pods.lost) {
        _ if service.options.probe_period.is_none() => return Vec::new(),
        _ if !state.settings.probes => return not_run(OFF),
        _ if state.is_ignored() => return not_run(IGNORED),
        (Ok(pod), _) if declared(state, pod).next().is_none() => return not_run("the pod declares none"),
        (Ok(pod), _) => pod,
        (Err(_), Some(cause)) => return not_run(&format!("the Pods are unknown: {cause}")),
        (Err(why), None) => return not_run(why),
    };
    let reason = |probe: Declared| {
        let (verdict, text) = probe.judge();
        let failing = probe.kind == ProbeKind::Readiness && matches!(probe.result(), Some((Some(false), _)));
        let note = match probe.finding().and_then(|finding| finding.veto) {
            _ if !failing || probe.veto(service, now).is_some() => "",
            Some(_) => "; no veto any more, since kubelet has had time to agree",
            None => "; no veto, since it has never passed from here",
        };
        Reason::new(format!("{} probe of {}", probe.kind.name(), quoted(&probe.container.name)), verdict, text + note)
    };
    declared(state, pod).map(reason).collect()
}

/// Every probe that should be running now.
pub fn jobs(state: &State) -> Jobs {
    let pods = state.probes.periods.iter().filter_map(|(key, period)| Some((state.pods.get(key)?, *period)));
    let running = pods.flat_map(|(pod, period)| declared(state, pod).map(move |probe| (probe, period)));
    let job = |(declared, period): (Declared, _)| {
        let Declared { pod, container, kind, probe, .. } = declared;
        let period = match kind {
            ProbeKind::Readiness if state.probes.slowed.contains(&pod.key) => probe.period.max(period),
            ProbeKind::Readiness => period,
            ProbeKind::Liveness | ProbeKind::Startup => probe.period,
        };
        let job = Job {
            // As kubelet does, whatever family the Service has.
            address: *pod.addresses.first().filter(|primary| state.pod_at(&pod.key, **primary).is_ok())?,
            probe: probe.clone(),
            period,
            running_since: container.running_since,
        };
        Some((declared.id(), job))
    };
    running.filter(|(probe, _)| probe.idle().is_none()).filter_map(job).collect()
}

/// The last result of one probe, combined with the service proxy's health.
pub fn report(state: &State, pod: &Key, container: &str, kind: ProbeKind, now: Instant) -> (Verdict, String) {
    let pod = match (state.pods.get(pod), &state.pods.lost) {
        _ if !state.settings.probes => return (Verdict::Neg, format!("not run: {OFF}")),
        _ if state.is_ignored() => return (Verdict::Neg, format!("not run: {IGNORED}")),
        (None, Some(cause)) => return (Verdict::Fail, format!("the Pods are unknown: {cause}")),
        (None, None) => return (Verdict::Neg, "no such Pod on this node".into()),
        (Some(pod), _) => pod,
    };
    let Some(probe) = declared(state, pod).find(|probe| *probe.container.name == *container && probe.kind == kind)
    else {
        return (Verdict::Neg, format!("the Pod has no such container with a {} probe", kind.name()));
    };
    if pod.addresses.is_empty() {
        return (Verdict::Neg, "not run: the Pod has no address of its own".into());
    }
    if !state.probes.periods.contains_key(&pod.key) {
        return (Verdict::Neg, format!("not run: the Pod is an endpoint of no Service with {PREFIX}probe-period"));
    }
    match probe.judge() {
        (Verdict::Bound, _) if proxy_healthy(state, now) != Some(true) => {
            (Verdict::Fail, "the service proxy is unhealthy or unreachable".into())
        }
        judged => judged,
    }
}
