//! Which pods are probed, and what their probes have found.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::State;
use crate::model::{Key, Pod, ProbeId, ProbeKind, ProbeResult, Service};

/// How much longer a veto may hold while kubelet cannot be heard. By then the pod may have been replaced unseen.
const STALE_GRACE: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub struct Probes {
    /// The shortest `probe-period` among each pod's Services.
    pub periods: BTreeMap<Key, Duration>,
    /// The pods that are probed no more often than they declare, since they belong to a throttled Service.
    pub(crate) slowed: BTreeSet<Key>,
    /// The Services that ask for probes, and have an endpoint on this node.
    services: BTreeSet<Key>,
    /// The Services of which a pod has answered "too many requests", each with the `probe-period` that it had then.
    throttled: BTreeMap<Key, Duration>,
    /// They outlast a container's restart, so that a veto holds until the slices have caught up.
    findings: HashMap<ProbeId, Finding>,
}

#[derive(Clone)]
pub struct Finding {
    pub result: ProbeResult,
    /// While a readiness probe that has passed before is failing. It stays when it has lapsed.
    pub veto: Option<Veto>,
    has_passed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Veto {
    pub until: Instant,
    pub(crate) since: Instant,
    pub(crate) failure: Failure,
    /// The time that kubelet needs to agree.
    window: Duration,
    latest: Instant,
}

/// How a pod fails its probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It refuses connections or hangs, so it cannot serve.
    NoAnswer,
    /// It answers with a failing status, and may be serving all the same.
    Status,
}

impl Probes {
    pub fn finding(&self, id: &ProbeId) -> Option<&Finding> {
        self.findings.get(id)
    }

    pub(crate) fn is_throttled(&self, service: &Key) -> bool {
        self.throttled.contains_key(service)
    }

    /// Stops the clock of the vetoes that hold while the state is `stale`, and restarts it afterwards.
    pub(super) fn retime_vetoes(&mut self, stale: bool, now: Instant) {
        for veto in self.findings.values_mut().flat_map(|finding| &mut finding.veto).filter(|veto| now < veto.until) {
            veto.until = if stale { veto.latest } else { veto.latest.min(now + veto.window) };
        }
    }
}

impl State {
    /// The Pod that a probe belongs to, unless that probe should have stopped.
    fn probed_pod(&self, id: &ProbeId) -> Option<&Pod> {
        self.pods.get(&id.pod).filter(|pod| pod.uid == id.uid && self.probes.periods.contains_key(&pod.key))
    }

    /// The probed Services with an endpoint at one of these addresses.
    fn users_of<'a>(&'a self, addresses: &'a [IpAddr]) -> impl Iterator<Item = &'a Service> {
        let services = self.probes.services.iter().filter_map(|key| self.objects.service(key));
        services
            .filter(|service| self.local_endpoints(service).any(|(_, endpoint)| addresses.contains(&endpoint.address)))
    }

    /// Has the probed Services with an endpoint at one of these addresses decided again.
    pub(super) fn touch_users_of(&mut self, addresses: &[IpAddr]) {
        let users: Vec<_> = self.users_of(addresses).map(|service| service.key.clone()).collect();
        self.dirty.extend(users);
    }

    pub(super) fn hear_probe(&mut self, id: ProbeId, result: ProbeResult, failure: Failure, now: Instant) {
        let Some(pod) = self.probed_pod(&id) else { return };
        let container = pod.containers.iter().find(|container| container.name == id.container);
        let probe = container.and_then(|container| container.probe(id.kind));
        let new_veto = probe.filter(|_| id.kind == ProbeKind::Readiness).map(|probe| {
            let window = probe.kubelet_window();
            let latest = now + window + STALE_GRACE;
            Veto { until: if self.is_stale() { latest } else { now + window }, since: now, failure, window, latest }
        });
        let old = self.probes.finding(&id);
        let has_passed = result.passing == Some(true) || old.is_some_and(|old| old.has_passed);
        let old_veto = old.and_then(|old| old.veto);
        let veto = match result.passing {
            Some(true) => None,
            Some(false) => old_veto.map(|veto| Veto { failure, ..veto }).or(new_veto.filter(|_| has_passed)),
            None => old_veto,
        };
        if veto != old_veto {
            self.touch_users_of(&pod.addresses.clone());
        }
        // A startup probe that passes lets the others begin.
        self.replan |= id.kind == ProbeKind::Startup;
        Arc::make_mut(&mut self.probes).findings.insert(id, Finding { result, veto, has_passed });
    }

    /// Slows the probes of every pod of this pod's Services, which are likely to share its limit.
    pub(super) fn throttle_probes(&mut self, id: &ProbeId) {
        let Some(pod) = self.probed_pod(id) else { return };
        let with_period = |service: &Service| Some((service.key.clone(), service.options.probe_period?));
        let services: Vec<_> = self.users_of(&pod.addresses).filter_map(with_period).collect();
        self.dirty.extend(services.iter().map(|(key, _)| key.clone()));
        Arc::make_mut(&mut self.probes).throttled.extend(services);
        self.replan = true;
    }

    /// Notes whether a Service whose objects have changed is probed.
    pub(super) fn update_probed_service(&mut self, key: &Key) {
        let service = self.objects.service(key).filter(|_| self.settings.probes);
        let period = service.and_then(|service| service.options.probe_period);
        let is_probed =
            period.is_some() && service.is_some_and(|service| self.local_endpoints(service).next().is_some());
        let was_probed = self.probes.services.contains(key);
        self.replan |= is_probed || was_probed;
        if is_probed && !was_probed {
            Arc::make_mut(&mut self.probes).services.insert(key.clone());
        } else if was_probed && !is_probed {
            Arc::make_mut(&mut self.probes).services.remove(key);
        }
        // Another period gets another try.
        if self.probes.throttled.get(key).is_some_and(|then| Some(*then) != period) {
            Arc::make_mut(&mut self.probes).throttled.remove(key);
        }
    }

    pub(super) fn choose_probed_pods(&mut self) {
        let (mut periods, mut slowed) = (BTreeMap::new(), BTreeSet::new());
        for service in self.probes.services.iter().filter_map(|key| self.objects.service(key)) {
            let Some(period) = service.options.probe_period.filter(|_| !self.is_ignored()) else { continue };
            for (_, endpoint) in self.local_endpoints(service) {
                let Ok(pod) = self.pod_at(&service.key, endpoint.address) else { continue };
                periods.entry(pod.key.clone()).and_modify(|other| *other = period.min(*other)).or_insert(period);
                if self.probes.is_throttled(&service.key) {
                    slowed.insert(pod.key.clone());
                }
            }
        }
        let (pods, probes) = (&self.pods, Arc::make_mut(&mut self.probes));
        let still_runs =
            |id: &ProbeId| periods.contains_key(&id.pod) && pods.get(&id.pod).is_some_and(|pod| pod.uid == id.uid);
        probes.findings.retain(|id, _| still_runs(id));
        (probes.periods, probes.slowed) = (periods, slowed);
    }
}
