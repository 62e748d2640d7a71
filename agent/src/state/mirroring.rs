//! What mirroring depends on besides Services and Pods: routes, the shadows' endpoints, and the tap's faults.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use rpds::{HashTrieMapSync, HashTrieSetSync};

use super::{Freshness, Touched};
use crate::model::{
    Key, Service, Shadows,
    gateway::{Gateway, Route},
};

#[derive(Clone, Default)]
pub(crate) struct Mirroring {
    gateway: Arc<Gateway>,
    gateway_freshness: Freshness,
    /// The Services that routes name, as a parent or as a shadow.
    routed: Arc<HashSet<Key>>,
    /// For each parent, the indices of its routes, the oldest first.
    routes_by_parent: Arc<HashMap<Key, Vec<usize>>>,
    /// The Services whose annotations ask for mirroring.
    annotated: HashTrieSetSync<Key>,
    shadows: HashTrieMapSync<Key, Result<Shadows, String>>,
    tap_fault: Option<String>,
}

impl Mirroring {
    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    pub fn gateway_freshness(&self) -> &Freshness {
        &self.gateway_freshness
    }

    /// Whether a route names this Service, as a parent or as a shadow.
    fn is_routed(&self, service: &Key) -> bool {
        self.routed.contains(service)
    }

    /// The routes that have this Service as a parent, the oldest first.
    pub fn routes_of(&self, service: &Key) -> impl Iterator<Item = &Route> {
        self.routes_by_parent.get(service).into_iter().flatten().filter_map(|index| self.gateway.routes.get(*index))
    }

    /// The Services that may have a mirror rule.
    pub fn candidates(&self) -> BTreeSet<&Key> {
        self.annotated.iter().chain(self.routed.iter()).collect()
    }

    /// A shadow Service's endpoints, or why they cannot be had. `None` while they are not being fetched.
    pub fn shadows(&self, service: &Key) -> Option<&Result<Shadows, String>> {
        self.shadows.get(service)
    }

    /// Why the tap is not attached everywhere that it should be.
    pub fn tap_fault(&self) -> Option<&str> {
        self.tap_fault.as_deref()
    }

    pub(super) fn apply_gateway(&mut self, gateway: Gateway) -> Touched {
        self.routed = gateway.services().into();
        self.routes_by_parent = index_by_parent(&gateway.routes).into();
        self.gateway = gateway.into();
        self.gateway_freshness = Freshness::Current;
        Touched::plans()
    }

    pub(super) fn lose_gateway(&mut self, cause: String, now: Instant) -> Touched {
        let was_current = self.gateway_freshness.is_current();
        self.gateway_freshness.fail(cause, now);
        Touched::plans().only_if(was_current)
    }

    pub(super) fn put_shadows(&mut self, service: Key, shadows: Result<Shadows, String>) -> Touched {
        self.shadows.insert_mut(service, shadows);
        Touched::plans()
    }

    pub(super) fn remove_shadows(&mut self, service: &Key) -> Touched {
        self.shadows.remove_mut(service);
        Touched::plans()
    }

    pub(super) fn replace_shadows(&mut self, all: BTreeMap<Key, Shadows>) -> Touched {
        self.shadows = all.into_iter().map(|(service, shadows)| (service, Ok(shadows))).collect();
        Touched::plans()
    }

    pub(super) fn set_tap_fault(&mut self, fault: Option<String>) {
        self.tap_fault = fault;
    }

    /// Follows a Service whose objects have changed. `service` is `None` if it has been deleted.
    pub(super) fn update_service(&mut self, key: &Key, service: Option<&Service>) -> Touched {
        let was_involved = self.annotated.contains(key) || self.is_routed(key) || self.shadows.contains_key(key);
        let is_annotated = service.is_some_and(|service| service.options.mirror.is_some());
        if is_annotated {
            self.annotated.insert_mut(key.clone());
        } else {
            self.annotated.remove_mut(key);
        }
        Touched::plans().only_if(was_involved || is_annotated)
    }
}

fn index_by_parent(routes: &[Route]) -> HashMap<Key, Vec<usize>> {
    let mut oldest_first: Vec<_> = routes.iter().enumerate().collect();
    oldest_first.sort_by_key(|(_, route)| (route.created, &route.key));
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    for (index, route) in oldest_first {
        for service in route.parents.iter().flat_map(|parent| &parent.service).collect::<BTreeSet<_>>() {
            by_parent.entry(service.clone()).or_default().push(index);
        }
    }
    by_parent
}
