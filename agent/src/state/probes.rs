//! Which pods are probed, and what their probes have found.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use super::State;
use crate::model::{Key, ProbeId, ProbeKind, ProbeResult};

/// How much longer a veto may hold while kubelet cannot be heard. By then the pod may have been replaced unseen.
const STALE_GRACE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Probes {
    /// The shortest `probe-period` among each pod's Services.
    pub periods: BTreeMap<Key, Duration>,
    /// They outlast a container's restart, so that a veto holds until the slices have caught up.
    findings: HashMap<ProbeId, Finding>,
}

pub struct Finding {
    pub result: ProbeResult,
    /// While a readiness probe that has passed before is failing. It stays when it has lapsed.
    pub veto: Option<Veto>,
    has_passed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Veto {
    pub until: Instant,
    /// The time that kubelet needs to agree.
    window: Duration,
    latest: Instant,
}

impl Probes {
    pub fn finding(&self, id: &ProbeId) -> Option<&Finding> {
        self.findings.get(id)
    }

    /// Stops the clock of the vetoes that hold while the state is `stale`, and restarts it afterwards.
    pub(super) fn retime_vetoes(&mut self, stale: bool, now: Instant) {
        for veto in self.findings.values_mut().flat_map(|finding| &mut finding.veto).filter(|veto| now < veto.until) {
            veto.until = if stale { veto.latest } else { veto.latest.min(now + veto.window) };
        }
    }
}

impl State {
    pub(super) fn hear_probe(&mut self, id: ProbeId, result: ProbeResult, now: Instant) {
        let pod = self.pods.get(&id.pod).filter(|pod| pod.uid == id.uid && self.probes.periods.contains_key(&pod.key));
        let Some(pod) = pod else { return };
        let probe = pod
            .containers
            .iter()
            .find(|container| container.name == id.container)
            .and_then(|container| container.probe(id.kind));
        let new_veto = probe.filter(|_| id.kind == ProbeKind::Readiness).map(|probe| {
            let window = probe.kubelet_window();
            let latest = now + window + STALE_GRACE;
            Veto { until: if self.is_stale() { latest } else { now + window }, window, latest }
        });
        let old = self.probes.findings.remove(&id);
        let has_passed = result.passing == Some(true) || old.as_ref().is_some_and(|old| old.has_passed);
        let old_veto = old.and_then(|old| old.veto);
        let veto = match result.passing {
            Some(true) => None,
            Some(false) => old_veto.or(new_veto.filter(|_| has_passed)),
            None => old_veto,
        };
        if veto != old_veto {
            self.touch_users_of(&pod.addresses.clone());
        }
        // A startup probe that passes lets the others begin.
        self.replan |= id.kind == ProbeKind::Startup;
        self.probes.findings.insert(id, Finding { result, veto, has_passed });
    }

    pub(super) fn choose_probed_pods(&mut self) {
        let mut periods = BTreeMap::new();
        for service in self.opted_in.iter().filter_map(|key| self.objects.service(key)) {
            let Some(period) = service.options.probe_period.filter(|_| self.settings.probes) else { continue };
            for (_, endpoint) in self.local_endpoints(service) {
                if let Ok(pod) = self.pod_at(&service.key, endpoint.address) {
                    periods.entry(pod.key.clone()).and_modify(|other| *other = period.min(*other)).or_insert(period);
                }
            }
        }
        let Self { pods, probes, .. } = self;
        probes
            .findings
            .retain(|id, _| periods.contains_key(&id.pod) && pods.get(&id.pod).is_some_and(|pod| pod.uid == id.uid));
        probes.periods = periods;
    }
}
