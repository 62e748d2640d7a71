//! Which pods are probed, and what their probes have found.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{State, Touched};
use crate::model::{Key, Pod, ProbeId, ProbeKind, ProbeResult, Service};

/// How much longer a veto may hold while the API server is away. By then the pod may have been replaced unseen.
const STALE_GRACE: Duration = Duration::from_secs(300);
/// The window where there is no kubelet to agree.
const FOR_EVER: Duration = Duration::from_secs(20 * 365 * 24 * 3600);

#[derive(Clone, Default)]
pub struct Probes {
    /// The Services that ask for pod probes, and have an endpoint on this node.
    services: BTreeSet<Key>,
    /// The Services of which a pod has answered "too many requests", each with the `probe-period` that it had then.
    throttled: BTreeMap<Key, Duration>,
    pods: BTreeMap<Key, ProbedPod>,
    /// A status outlasts its container's restart, so that a veto holds until the EndpointSlices have caught up.
    statuses: HashMap<ProbeId, ProbeStatus>,
}

/// How often a pod's readiness is probed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProbedPod {
    /// The shortest `probe-period` among the pod's Services.
    pub period: Duration,
    /// One of the pod's Services is throttled, so the pod is probed no more often than it declares.
    pub is_throttled: bool,
}

/// Where one pod probe stands.
#[derive(Clone)]
pub struct ProbeStatus {
    pub result: ProbeResult,
    /// Set while a readiness probe that has passed before is failing, even after the veto has lapsed.
    pub veto: Option<ProbeVeto>,
    has_passed: bool,
}

/// A failing readiness probe's claim to take its endpoint out of the count before kubelet does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProbeVeto {
    /// When the veto lapses.
    pub until: Instant,
    /// When the probe began to fail.
    pub(crate) since: Instant,
    pub(crate) failure: ProbeFailure,
    /// The time that kubelet needs to find the same failure and report it.
    kubelet_window: Duration,
    /// When the veto lapses even if the API server is away.
    until_at_most: Instant,
}

/// How a pod fails its probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeFailure {
    /// It refuses connections or hangs, so it cannot serve.
    NoAnswer,
    /// It answers with a failing status, and may be serving all the same.
    Status,
}

impl Probes {
    pub(crate) fn status(&self, id: &ProbeId) -> Option<&ProbeStatus> {
        self.statuses.get(id)
    }

    /// The pods whose probes are run.
    pub(crate) fn pods(&self) -> &BTreeMap<Key, ProbedPod> {
        &self.pods
    }

    pub(crate) fn is_throttled(&self, service: &Key) -> bool {
        self.throttled.contains_key(service)
    }

    /// Lets the vetoes hold for as long as they may, since kubelet's own finding cannot reach us during an outage.
    pub(super) fn stop_veto_clocks(&mut self, now: Instant) {
        for veto in self.vetoes_in_force(now) {
            veto.until = veto.until_at_most;
        }
    }

    /// Gives kubelet its whole window again, after an outage.
    pub(super) fn resume_veto_clocks(&mut self, now: Instant) {
        for veto in self.vetoes_in_force(now) {
            veto.until = veto.until_at_most.min(now + veto.kubelet_window);
        }
    }

    fn vetoes_in_force(&mut self, now: Instant) -> impl Iterator<Item = &mut ProbeVeto> {
        self.statuses.values_mut().filter_map(|status| status.veto.as_mut()).filter(move |veto| now < veto.until)
    }
}

impl State {
    /// The Pod that a probe belongs to, unless that probe should have stopped.
    fn probed_pod(&self, id: &ProbeId) -> Option<&Pod> {
        self.pods.get(&id.pod).filter(|pod| pod.uid == id.uid && self.probes.pods.contains_key(&pod.key))
    }

    fn probed_services(&self) -> impl Iterator<Item = &Service> {
        self.probes.services.iter().filter_map(|key| self.objects.service(key))
    }

    fn has_endpoint_at(&self, service: &Service, addresses: &[IpAddr]) -> bool {
        self.local_endpoints(service).any(|(_, endpoint)| addresses.contains(&endpoint.address))
    }

    /// Touches the probed Services that have an endpoint at one of these addresses.
    pub(super) fn touch_probed_services_at(&self, addresses: &[IpAddr]) -> Touched {
        let services = self.probed_services().filter(|service| self.has_endpoint_at(service, addresses));
        Touched::services(services.map(|service| service.key.clone()))
    }

    /// `failure` tells how the pod failed, if `result` says that it did.
    pub(super) fn apply_probe_result(
        &mut self,
        id: ProbeId,
        result: ProbeResult,
        failure: ProbeFailure,
        now: Instant,
    ) -> Touched {
        let Some(pod) = self.probed_pod(&id) else { return Touched::nothing() };
        let old = self.probes.status(&id);
        let old_veto = old.and_then(|old| old.veto);
        let has_passed = result.passing == Some(true) || old.is_some_and(|old| old.has_passed);
        let is_bare_metal = self.settings.reads_manifests && !self.settings.is_beside_proxy();
        let veto = match (result.passing, old_veto) {
            (None, _) => old_veto,
            (Some(true), _) => None,
            (Some(false), Some(veto)) => Some(ProbeVeto { failure, ..veto }),
            // A probe that has never passed from here may fail for a reason that only this agent has.
            // On bare metal nobody else runs it, though.
            (Some(false), None) if !has_passed && !is_bare_metal => None,
            (Some(false), None) => self.new_veto(pod, &id, failure, now),
        };

        let mut touched =
            if veto == old_veto { Touched::nothing() } else { self.touch_probed_services_at(&pod.addresses) };
        // A startup probe that passes lets the others begin.
        touched |= Touched::plans().only_if(id.kind == ProbeKind::Startup);
        Arc::make_mut(&mut self.probes).statuses.insert(id, ProbeStatus { result, veto, has_passed });
        touched
    }

    /// `None` for any but a readiness probe.
    fn new_veto(&self, pod: &Pod, id: &ProbeId, failure: ProbeFailure, now: Instant) -> Option<ProbeVeto> {
        if id.kind != ProbeKind::Readiness {
            return None;
        }
        let container = pod.containers.iter().find(|container| container.name == id.container)?;
        let kubelet_window =
            if self.settings.reads_manifests { FOR_EVER } else { container.probe(id.kind)?.kubelet_window() };
        let until_at_most = now + kubelet_window + STALE_GRACE;
        let until = if self.is_stale() { until_at_most } else { now + kubelet_window };
        Some(ProbeVeto { until, since: now, failure, kubelet_window, until_at_most })
    }

    /// Slows the probes of every pod of this pod's Services, which are likely to share its rate limit.
    pub(super) fn throttle_probes(&mut self, id: &ProbeId) -> Touched {
        let Some(pod) = self.probed_pod(id) else { return Touched::nothing() };
        let touched = self.touch_probed_services_at(&pod.addresses);
        for key in &touched.services {
            if let Some(period) = self.objects.service(key).and_then(|service| service.options.probe_period) {
                Arc::make_mut(&mut self.probes).throttled.insert(key.clone(), period);
            }
        }
        touched.and_plans()
    }

    /// Notes whether a Service whose objects have changed is probed.
    pub(super) fn update_probed_service(&mut self, key: &Key) -> Touched {
        let service = self.objects.service(key).filter(|_| self.settings.probes);
        let period = service.and_then(|service| service.options.probe_period);
        let is_probed =
            period.is_some() && service.is_some_and(|service| self.local_endpoints(service).next().is_some());
        let was_probed = self.probes.services.contains(key);
        // Writing copies what the snapshots share, so it is done only for a change.
        if is_probed && !was_probed {
            Arc::make_mut(&mut self.probes).services.insert(key.clone());
        } else if was_probed && !is_probed {
            Arc::make_mut(&mut self.probes).services.remove(key);
        }
        // Another period gets another try.
        if self.probes.throttled.get(key).is_some_and(|throttled_at| Some(*throttled_at) != period) {
            Arc::make_mut(&mut self.probes).throttled.remove(key);
        }
        Touched::plans().only_if(is_probed || was_probed)
    }

    /// Works out which pods are probed, and forgets the results of all others.
    pub(super) fn choose_probed_pods(&mut self) {
        let chosen = self.pods_to_probe();
        let (pods, probes) = (&self.pods, Arc::make_mut(&mut self.probes));
        let is_same_pod = |id: &ProbeId| pods.get(&id.pod).is_some_and(|pod| pod.uid == id.uid);
        probes.statuses.retain(|id, _| chosen.contains_key(&id.pod) && is_same_pod(id));
        probes.pods = chosen;
    }

    fn pods_to_probe(&self) -> BTreeMap<Key, ProbedPod> {
        let mut pods = BTreeMap::new();
        if self.is_ignored() {
            return pods;
        }
        for service in self.probed_services() {
            let Some(period) = service.options.probe_period else { continue };
            for (_, endpoint) in self.local_endpoints(service) {
                let Ok(pod) = self.pod_at(&service.key, endpoint.address) else { continue };
                let probed = pods.entry(pod.key.clone()).or_insert(ProbedPod { period, is_throttled: false });
                probed.period = probed.period.min(period);
                probed.is_throttled |= self.probes.is_throttled(&service.key);
            }
        }
        pods
    }
}
