//! What has become of each Service's sampled requests.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::Outcome;
use crate::{
    compare::Comparisons,
    model::Key,
    tap::{TapStatus, http2::ConnectionCounts},
    verdict::mirror::{Plan, Sightings},
};

/// One Service's sampled requests.
#[derive(Clone, Debug, Default)]
pub(crate) struct ServiceCounts {
    /// A request that several mirrors take counts once for each.
    pub sampled: u64,
    /// By shadow and outcome. A request that ended before a shadow was chosen has no shadow.
    pub outcomes: BTreeMap<(Option<Arc<str>>, Outcome), u64>,
    /// The pod ports that are tapped for it.
    pub pods: Vec<SocketAddr>,
}

impl ServiceCounts {
    /// What the tap has made of the Service's requests.
    pub fn sightings(&self) -> Sightings {
        let outcomes = self.outcomes.iter().map(|((_, outcome), count)| (*outcome, *count));
        let probes: u64 = outcomes.clone().filter(|(outcome, _)| *outcome == Outcome::Probe).map(|(_, n)| n).sum();
        let is_foreign = |outcome| {
            matches!(
                outcome,
                Outcome::Tls | Outcome::Http2 | Outcome::UnknownHeaders | Outcome::Upgrade | Outcome::Malformed
            )
        };
        let foreign = outcomes.filter(|(outcome, _)| is_foreign(*outcome));
        match foreign.clone().max_by_key(|(_, count)| *count) {
            _ if self.sampled == probes => Sightings::None,
            Some((commonest, _)) if self.sampled == probes + foreign.map(|(_, count)| count).sum::<u64>() => {
                Sightings::OnlyForeign(commonest.as_str())
            }
            _ => Sightings::Requests,
        }
    }
}

/// The mirror's counters and comparisons, and the status of the tap that feeds it. Clones share them.
#[derive(Clone, Default)]
pub struct MirrorCounters {
    services: Arc<Mutex<BTreeMap<Key, ServiceCounts>>>,
    comparisons: Comparisons,
    tap_status: TapStatus,
}

/// A request that has been counted as sampled, and whose outcome is still to be counted.
#[must_use]
pub(super) struct PendingOutcome {
    counters: MirrorCounters,
    service: Key,
    shadow: Option<Arc<str>>,
}

impl PendingOutcome {
    pub fn record(self, outcome: Outcome) {
        if let Some(counts) = self.counters.services().get_mut(&self.service) {
            *counts.outcomes.entry((self.shadow, outcome)).or_default() += 1;
        }
    }
}

impl MirrorCounters {
    /// The counts of every Service that has had a request sampled.
    pub(crate) fn by_service(&self) -> Vec<(Key, ServiceCounts)> {
        let services = self.services();
        let sampled = services.iter().filter(|(_, counts)| counts.sampled > 0);
        sampled.map(|(key, counts)| (key.clone(), counts.clone())).collect()
    }

    pub(crate) fn of_service(&self, service: &Key) -> ServiceCounts {
        self.services().get(service).cloned().unwrap_or_default()
    }

    /// Sampled segments that the kernel's ring had no room for.
    pub fn lost_segments(&self) -> u64 {
        self.tap_status.lost_segments()
    }

    pub(crate) fn comparisons(&self) -> &Comparisons {
        &self.comparisons
    }

    pub(crate) fn tap_status(&self) -> &TapStatus {
        &self.tap_status
    }

    /// The HTTP/2 connections to the pod ports of a Service's counts.
    pub(crate) fn http2_connections(&self, counts: &ServiceCounts) -> ConnectionCounts {
        let statistics = self.tap_status.http2();
        counts.pods.iter().filter_map(|pod| statistics.connections.get(pod)).copied().sum()
    }

    /// Counts and compares for a plan's Services from now on, and forgets all others.
    pub(super) fn follow(&self, plan: &Plan) {
        self.comparisons.follow(plan);
        let mut services = self.services();
        let mut kept = |key| ServiceCounts { pods: Vec::new(), ..services.remove(key).unwrap_or_default() };
        *services = plan.services.iter().map(|key| (key.clone(), kept(key))).collect();
        for (pod, tapped) in &plan.taps {
            for ruleset in &tapped.rulesets {
                services.entry(ruleset.service.clone()).or_default().pods.push(*pod);
            }
        }
    }

    pub(super) fn count_sampled(&self, service: &Key, shadow: Option<Arc<str>>) -> PendingOutcome {
        if let Some(counts) = self.services().get_mut(service) {
            counts.sampled += 1;
        }
        PendingOutcome { counters: self.clone(), service: service.clone(), shadow }
    }

    fn services(&self) -> MutexGuard<'_, BTreeMap<Key, ServiceCounts>> {
        self.services.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
