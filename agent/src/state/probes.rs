//! Which pods are probed, and what their probes have found.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use super::State;
use crate::model::{Key, ProbeId, ProbeKind, ProbeResult};

#[derive(Default)]
pub struct Probes {
    /// The shortest `probe-period` among each pod's Services.
    pub periods: BTreeMap<Key, Duration>,
    /// They outlast a container's restart, so that a veto holds until the slices have caught up.
    findings: HashMap<ProbeId, Finding>,
}

pub struct Finding {
    pub result: ProbeResult,
    /// Since when a probe that has passed before is failing.
    pub failing_since: Option<Instant>,
    has_passed: bool,
}

impl Probes {
    pub fn finding(&self, id: &ProbeId) -> Option<&Finding> {
        self.findings.get(id)
    }
}

impl State {
    pub(super) fn hear_probe(&mut self, id: ProbeId, result: ProbeResult, now: Instant) {
        let pod = self.pods.get(&id.pod).filter(|pod| pod.uid == id.uid && self.probes.periods.contains_key(&pod.key));
        let Some(addresses) = pod.map(|pod| pod.addresses.clone()) else { return };
        let old = self.probes.findings.remove(&id);
        let has_passed = result.passing == Some(true) || old.as_ref().is_some_and(|old| old.has_passed);
        let was_failing = old.and_then(|old| old.failing_since);
        let failing_since = match result.passing {
            Some(true) => None,
            Some(false) => was_failing.or(has_passed.then_some(now)),
            None => was_failing,
        };
        if failing_since != was_failing {
            self.touch_users_of(&addresses);
        }
        // A startup probe that passes lets the others begin.
        self.replan |= id.kind == ProbeKind::Startup;
        self.probes.findings.insert(id, Finding { result, failing_since, has_passed });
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
