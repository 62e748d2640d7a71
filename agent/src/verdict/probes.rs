//! Which of the pods' own probes run, what they say, and when that takes an endpoint out of the count.

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use super::{Reason, Verdict, proxy_healthy};
use crate::{
    model::{Container, Key, PREFIX, Pod, Probe, ProbeId, ProbeJob, ProbeKind, ProbeResult, Service, quoted},
    state::{ProbeFailure, ProbeStatus, ProbedPod, State},
};

/// The pod probes to run.
pub type Jobs = BTreeMap<ProbeId, ProbeJob>;

/// Why no pod probe is run on this node, if none is.
fn why_off(state: &State) -> Option<&'static str> {
    if !state.settings.probes {
        Some("the agent runs without --enable-probes")
    } else if state.is_ignored() {
        Some("the Node has nodepulse.io/ignore")
    } else {
        None
    }
}

/// One declared probe of a local pod.
#[derive(Clone, Copy)]
struct DeclaredProbe<'a> {
    state: &'a State,
    pod: &'a Pod,
    container: &'a Container,
    kind: ProbeKind,
    probe: &'a Probe,
}

fn declared_probes<'a>(state: &'a State, pod: &'a Pod) -> impl Iterator<Item = DeclaredProbe<'a>> {
    let pairs = pod.containers.iter().flat_map(|container| ProbeKind::ALL.map(|kind| (container, kind)));
    pairs.filter_map(move |(container, kind)| {
        Some(DeclaredProbe { state, pod, container, kind, probe: container.probe(kind)? })
    })
}

impl<'a> DeclaredProbe<'a> {
    fn id(self) -> ProbeId {
        let Self { pod, container, kind, .. } = self;
        ProbeId { pod: pod.key.clone(), uid: pod.uid.clone(), container: container.name.clone(), kind }
    }

    fn status(self) -> Option<&'a ProbeStatus> {
        self.state.probes.status(&self.id())
    }

    /// The probe's result, unless that is from an earlier run of the container.
    fn result(self) -> Option<&'a ProbeResult> {
        let result = &self.status()?.result;
        (result.running_since == self.container.running_since).then_some(result)
    }

    /// Whether the probe passes. `None` without a result, or while no threshold has been reached.
    fn passing(self) -> Option<bool> {
        self.result()?.passing
    }

    /// Whether the container is past its startup probe, by kubelet's word or by our own run of that probe.
    fn has_started(self) -> bool {
        match (self.container.started, self.container.probe(ProbeKind::Startup)) {
            (Some(true), _) | (None, None) => true,
            (Some(false), None) => false,
            (_, Some(probe)) => Self { kind: ProbeKind::Startup, probe, ..self }.passing() == Some(true),
        }
    }

    /// What stands in for a result while the probe is not being run. `None` while it is.
    fn idle_verdict(self) -> Option<(Verdict, String)> {
        if let Err(why) = &self.probe.action {
            return Some((Verdict::Neg, format!("not run: {why}")));
        }
        if !self.container.running {
            return Some((Verdict::Empty, "the container is not running".into()));
        }
        match (self.kind, self.has_started()) {
            (ProbeKind::Startup, true) => Some((Verdict::Bound, "the container has started".into())),
            (ProbeKind::Readiness | ProbeKind::Liveness, false) => {
                Some((Verdict::Empty, "waiting for the container to start".into()))
            }
            _ => None,
        }
    }

    /// The verdict on the probe, and the reason for it.
    fn verdict(self) -> (Verdict, String) {
        if let Some(idle) = self.idle_verdict() {
            return idle;
        }
        let Some(result @ ProbeResult { passing, reason, .. }) = self.result() else {
            return (Verdict::Empty, "no result yet".into());
        };
        match passing {
            None if result.is_not_run() => (Verdict::Neg, reason.clone()),
            None => (Verdict::Empty, format!("undecided: {reason}")),
            Some(false) => (Verdict::Empty, format!("failing: {reason}")),
            Some(true) => (Verdict::Bound, format!("passing: {reason}")),
        }
    }

    fn veto(self, service: &Service, now: Instant) -> Option<EndpointVeto> {
        let veto = self.status()?.veto.filter(|veto| now < veto.until)?;
        let tolerated_until = if let Some(tolerance) = service.options.probe_tolerance {
            veto.since + tolerance
        } else if self.state.is_stale() && !self.state.settings.reads_manifests {
            // Without the API server, kubelet's finding would reach no proxy either.
            veto.until
        } else {
            veto.since + self.probe.tolerance()
        };
        Some(EndpointVeto {
            changes_at: veto.until,
            tolerated_until: (veto.failure == ProbeFailure::Status).then_some(tolerated_until),
        })
    }

    /// The probe in the explain tree of one of its pod's Services.
    fn reason(self, service: &Service, now: Instant) -> Reason {
        let (verdict, mut text) = self.verdict();
        if self.kind == ProbeKind::Readiness && self.passing() == Some(false) && self.veto(service, now).is_none() {
            text += match self.status().and_then(|status| status.veto) {
                Some(_) => "; no veto any more, since kubelet has had time to agree",
                None => "; no veto, since it has never passed from here",
            };
        }
        Reason::new(format!("{} probe of {}", self.kind.name(), quoted(&self.container.name)), verdict, text)
    }

    /// How to run the probe. `None` while it is idle, or if the pod's address may not be dialled.
    fn job(self, probed: ProbedPod) -> Option<ProbeJob> {
        let Self { state, pod, container, kind, probe } = self;
        // As kubelet does, whatever family the Service has.
        let address = *pod.addresses.first()?;
        if self.idle_verdict().is_some() || state.pod_at(&pod.key, address).is_err() {
            return None;
        }
        let period = match kind {
            ProbeKind::Readiness if probed.is_throttled => probe.period.max(probed.period),
            ProbeKind::Readiness => probed.period,
            ProbeKind::Liveness | ProbeKind::Startup => probe.period,
        };
        Some(ProbeJob { address, probe: probe.clone(), period, running_since: container.running_since })
    }
}

/// What the failing readiness probes of all of a pod's containers hold against its endpoint.
pub(super) struct EndpointVeto {
    /// When the first of the probes' vetoes lapses.
    pub changes_at: Instant,
    /// Until when the endpoint may stay as the node's last one. `None` if the pod does not even answer.
    pub tolerated_until: Option<Instant>,
}

pub(super) fn endpoint_veto(state: &State, service: &Service, address: IpAddr, now: Instant) -> Option<EndpointVeto> {
    // The pod may be probed for the sake of another Service.
    service.options.probe_period?;
    let pod = state.pod_at(&service.key, address).ok()?;
    declared_probes(state, pod).filter_map(|probe| probe.veto(service, now)).reduce(|a, b| EndpointVeto {
        changes_at: a.changes_at.min(b.changes_at),
        tolerated_until: a.tolerated_until.min(b.tolerated_until),
    })
}

/// The probes behind one local endpoint, for the explain tree.
pub(super) fn reasons(state: &State, service: &Service, address: IpAddr, now: Instant) -> Vec<Reason> {
    let not_run = |why: &str| vec![Reason::new("probes", Verdict::Neg, format!("not run: {why}"))];
    if service.options.probe_period.is_none() {
        return Vec::new();
    }
    if let Some(why) = why_off(state) {
        return not_run(why);
    }
    let pod = match (state.pod_at(&service.key, address), state.pods.freshness().why_not_current()) {
        (Ok(pod), _) => pod,
        (Err(_), Some(cause)) => return not_run(&format!("the Pods are unknown: {cause}")),
        (Err(why), None) => return not_run(why),
    };
    let reasons: Vec<_> = declared_probes(state, pod).map(|probe| probe.reason(service, now)).collect();
    if reasons.is_empty() { not_run("the pod declares none") } else { reasons }
}

/// Every pod probe that should be running now.
pub fn jobs(state: &State) -> Jobs {
    let mut jobs = Jobs::new();
    for (key, probed) in state.probes.pods() {
        let Some(pod) = state.pods.get(key) else { continue };
        jobs.extend(declared_probes(state, pod).filter_map(|probe| Some((probe.id(), probe.job(*probed)?))));
    }
    jobs
}

/// The last result of one pod probe, combined with the service proxy's health.
pub fn report(state: &State, pod: &Key, container: &str, kind: ProbeKind, now: Instant) -> (Verdict, String) {
    if let Some(why) = why_off(state) {
        return (Verdict::Neg, format!("not run: {why}"));
    }
    let Some(pod) = state.pods.get(pod) else {
        return match state.pods.freshness().why_not_current() {
            Some(cause) => (Verdict::Fail, format!("the Pods are unknown: {cause}")),
            None => (Verdict::Neg, "no such Pod on this node".into()),
        };
    };
    let is_wanted = |probe: &DeclaredProbe| *probe.container.name == *container && probe.kind == kind;
    let Some(probe) = declared_probes(state, pod).find(is_wanted) else {
        return (Verdict::Neg, format!("the Pod has no such container with a {} probe", kind.name()));
    };
    if pod.addresses.is_empty() {
        return (Verdict::Neg, "not run: the Pod has no address of its own".into());
    }
    if !state.probes.pods().contains_key(&pod.key) {
        return (Verdict::Neg, format!("not run: the Pod is an endpoint of no Service with {PREFIX}probe-period"));
    }
    let (verdict, reason) = probe.verdict();
    if verdict == Verdict::Bound && proxy_healthy(state, now) != Some(true) {
        return (Verdict::Fail, "the service proxy is unhealthy or unreachable".into());
    }
    (verdict, reason)
}
