//! Services and EndpointSlices, indexed. Each change gives the Services that it touches.

use std::{
    collections::{BTreeSet, HashSet},
    hash::Hash,
    sync::Arc,
};

use rpds::{HashTrieMapSync, HashTrieSetSync};

use crate::model::{Key, News, Service, Slice};

/// The maps share their memory with their clones, so a clone costs the same for any size of cluster.
#[derive(Clone, Default)]
pub struct Objects {
    services: HashTrieMapSync<Key, Arc<Service>>,
    /// By Service, which need not exist yet, in the order of their names.
    slices: HashTrieMapSync<Key, Vec<Slice>>,
    /// The Service of each slice.
    owners: HashTrieMapSync<Key, Key>,
    /// The Services that have any use for a port number.
    claims: HashTrieMapSync<u16, HashTrieSetSync<Key>>,
    /// The Services that name a port number as their health port.
    health_claims: HashTrieMapSync<u16, BTreeSet<Key>>,
}

impl Objects {
    pub fn service(&self, key: &Key) -> Option<&Service> {
        self.services.get(key).map(AsRef::as_ref)
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.services.keys().cloned()
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = &Service> {
        self.services.values().map(AsRef::as_ref)
    }

    pub fn slices(&self, service: &Key) -> &[Slice] {
        self.slices.get(service).map_or(&[], Vec::as_slice)
    }

    /// The Services that have any use for a port number, in the order of their names.
    pub fn claimants(&self, number: u16) -> Vec<&Service> {
        let keys = self.claims.get(&number).into_iter().flatten();
        let mut services: Vec<_> = keys.filter_map(|key| self.service(key)).collect();
        services.sort_by_key(|service| &service.key);
        services
    }

    pub(super) fn apply_services(&mut self, news: News<Service>) -> Vec<Key> {
        match news {
            News::Put(service) => self.put_service(service),
            News::Gone(key) => self.remove_service(&key),
            News::All(services) => self.replace_services(services),
        }
    }

    pub(super) fn apply_slices(&mut self, news: News<Slice>) -> Vec<Key> {
        match news {
            News::Put(slice) => self.put_slice(slice),
            News::Gone(key) => self.remove_slice(&key),
            News::All(slices) => self.replace_slices(slices),
        }
    }

    fn put_service(&mut self, service: Service) -> Vec<Key> {
        if self.service(&service.key) == Some(&service) {
            return Vec::new();
        }
        let mut touched = self.remove_service(&service.key);
        touched.push(service.key.clone());
        touched.extend(self.neighbours(&service));
        for number in service.claims() {
            upsert(&mut self.claims, number, |keys| keys.insert_mut(service.key.clone()));
        }
        if let Ok(number) = service.health_port {
            upsert(&mut self.health_claims, number, |keys| keys.insert(service.key.clone()));
        }
        self.services.insert_mut(service.key.clone(), Arc::new(service));
        touched
    }

    fn remove_service(&mut self, key: &Key) -> Vec<Key> {
        let Some(service) = self.services.get(key).cloned() else { return Vec::new() };
        self.services.remove_mut(key);
        for number in service.claims() {
            if self.claims.get_mut(&number).is_some_and(|keys| keys.remove_mut(key) && keys.is_empty()) {
                self.claims.remove_mut(&number);
            }
            if self.health_claims.get_mut(&number).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.health_claims.remove_mut(&number);
            }
        }
        self.neighbours(&service).chain([key.clone()]).collect()
    }

    /// The Services whose health port this one may be in the way of.
    fn neighbours(&self, service: &Service) -> impl Iterator<Item = Key> {
        service.claims().filter_map(|number| self.health_claims.get(&number)).flatten().cloned()
    }

    fn replace_services(&mut self, services: Vec<Service>) -> Vec<Key> {
        let gone = missing(self.services.keys(), services.iter().map(|service| &service.key));
        let mut touched: Vec<_> = gone.iter().flat_map(|key| self.remove_service(key)).collect();
        touched.extend(services.into_iter().flat_map(|service| self.put_service(service)));
        touched
    }

    fn put_slice(&mut self, slice: Slice) -> Vec<Key> {
        if slice.service.as_ref().is_some_and(|service| self.slices(service).contains(&slice)) {
            return Vec::new();
        }
        let mut touched = self.remove_slice(&slice.key);
        if let Some(service) = slice.service.clone() {
            self.owners.insert_mut(slice.key.clone(), service.clone());
            upsert(&mut self.slices, service.clone(), |slices| {
                slices.reserve_exact(1);
                slices.insert(slices.partition_point(|other| other.key < slice.key), slice);
            });
            touched.push(service);
        }
        touched
    }

    fn remove_slice(&mut self, key: &Key) -> Vec<Key> {
        let Some(service) = self.owners.get(key).cloned() else { return Vec::new() };
        self.owners.remove_mut(key);
        if let Some(slices) = self.slices.get_mut(&service) {
            slices.retain(|slice| slice.key != *key);
            if slices.is_empty() {
                self.slices.remove_mut(&service);
            }
        }
        vec![service]
    }

    fn replace_slices(&mut self, slices: Vec<Slice>) -> Vec<Key> {
        let gone = missing(self.owners.keys(), slices.iter().map(|slice| &slice.key));
        let mut touched: Vec<_> = gone.iter().flat_map(|key| self.remove_slice(key)).collect();
        touched.extend(slices.into_iter().flat_map(|slice| self.put_slice(slice)));
        touched
    }
}

/// Changes the value of a key, which starts from its default if it is new.
pub(super) fn upsert<K: Eq + Hash + Clone, V: Clone + Default, T>(
    map: &mut HashTrieMapSync<K, V>,
    key: K,
    change: impl FnOnce(&mut V) -> T,
) {
    if let Some(value) = map.get_mut(&key) {
        change(value);
    } else {
        let mut value = V::default();
        change(&mut value);
        map.insert_mut(key, value);
    }
}

/// The keys in `old` that are not in `new`.
pub(super) fn missing<'a>(old: impl Iterator<Item = &'a Key>, new: impl Iterator<Item = &'a Key>) -> Vec<Key> {
    let new: HashSet<_> = new.collect();
    old.filter(|key| !new.contains(key)).cloned().collect()
}
