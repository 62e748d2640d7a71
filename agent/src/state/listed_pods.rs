//! The pods of this node that EndpointSlices name, and since when each has not been ready. It needs no watch on Pods.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rpds::HashTrieMapSync;

use super::State;
use crate::model::{Key, Service};

/// How long a pod is known after its endpoint has left the slices.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub(crate) struct ListedPods {
    /// By Service, and then by pod. Only Services with such pods have an entry.
    by_service: HashTrieMapSync<Key, BTreeMap<Key, Listing>>,
}

/// One pod's place in one Service.
#[derive(Clone, Copy)]
pub(crate) struct Listing {
    /// `None` while a slice calls the pod ready.
    pub unready_since: Option<Instant>,
    /// `None` while a slice has the pod.
    removed_at: Option<Instant>,
}

impl Listing {
    fn is_remembered(&self, now: Instant) -> bool {
        self.removed_at.is_none_or(|at| now < at + MEMORY)
    }
}

impl State {
    /// The Services that list a pod on this node, or did so lately.
    pub(crate) fn services_of_pod(&self, pod: &Key, now: Instant) -> Vec<(&Service, Listing)> {
        let listed = self.listed_pods.by_service.iter().filter_map(|(service, pods)| {
            let listing = pods.get(pod).filter(|listing| listing.is_remembered(now))?;
            Some((self.objects.service(service)?, *listing))
        });
        listed.collect()
    }

    /// Brings a Service's pods up to date with its slices.
    pub(super) fn update_listed_pods(&mut self, key: &Key, now: Instant) {
        let pods = self.objects.service(key).map(|service| self.next_listings(service, now)).unwrap_or_default();
        if pods.is_empty() {
            self.listed_pods.by_service.remove_mut(key);
        } else {
            self.listed_pods.by_service.insert_mut(key.clone(), pods);
        }
    }

    fn next_listings(&self, service: &Service, now: Instant) -> BTreeMap<Key, Listing> {
        let mut pods = self.listed_pods.by_service.get(&service.key).cloned().unwrap_or_default();
        pods.retain(|_, listing| listing.is_remembered(now));
        for listing in pods.values_mut() {
            listing.unready_since.get_or_insert(now);
            listing.removed_at.get_or_insert(now);
        }
        for (_, endpoint) in self.local_endpoints(service) {
            let Some(pod) = &endpoint.pod else { continue };
            let listing = pods.entry(pod.clone()).or_insert(Listing { unready_since: Some(now), removed_at: None });
            listing.removed_at = None;
            // A headless Service may publish its pods as ready until they are gone, and no proxy routes to them.
            if endpoint.ready && !(service.headless && endpoint.terminating) {
                listing.unready_since = None;
            }
        }
        pods
    }
}
