//! Services and EndpointSlices, indexed. Applying a change gives the Services whose verdict it may affect.

use std::{
    collections::{BTreeSet, HashSet},
    hash::Hash,
    sync::Arc,
};

use rpds::{HashTrieMapSync, HashTrieSetSync};

use crate::model::{Key, ObjectChange, Service, Slice};

/// The maps share their memory with their clones, so a clone costs the same for any size of cluster.
#[derive(Clone, Default)]
pub struct Objects {
    services: HashTrieMapSync<Key, Arc<Service>>,
    /// Each Service's slices, in the order of their names. The Service need not exist yet.
    slices: HashTrieMapSync<Key, Vec<Slice>>,
    /// The Service of each slice.
    service_of_slice: HashTrieMapSync<Key, Key>,
    /// The Services that have any use for a port number.
    claims: HashTrieMapSync<u16, HashTrieSetSync<Key>>,
    /// The Services that name a port number as their health port.
    health_claims: HashTrieMapSync<u16, BTreeSet<Key>>,
    /// How many slices name each other node as one with a ready endpoint.
    other_nodes: HashTrieMapSync<Box<str>, usize>,
}

impl Objects {
    pub fn service(&self, key: &Key) -> Option<&Service> {
        self.services.get(key).map(AsRef::as_ref)
    }

    /// The keys of all Services, in no particular order.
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

    /// The first by name of the Services that have this health port, which is the one that keeps it.
    pub(crate) fn health_port_owner(&self, number: u16) -> Option<&Key> {
        self.health_claims.get(&number)?.first()
    }

    /// Other nodes that are known to have a ready endpoint. Their order is random for each process, and does not change
    /// as nodes come and go.
    pub(crate) fn other_nodes(&self) -> impl Iterator<Item = &str> {
        self.other_nodes.keys().map(AsRef::as_ref).filter(|name: &&str| !name.is_empty())
    }

    pub(super) fn apply_services(&mut self, change: ObjectChange<Service>) -> Vec<Key> {
        match change {
            ObjectChange::Put(service) => self.put_service(service),
            ObjectChange::Gone(key) => self.remove_service(&key),
            ObjectChange::All(services) => self.replace_services(services),
        }
    }

    pub(super) fn apply_slices(&mut self, change: ObjectChange<Slice>) -> Vec<Key> {
        match change {
            ObjectChange::Put(slice) => self.put_slice(slice),
            ObjectChange::Gone(key) => self.remove_slice(&key),
            ObjectChange::All(slices) => self.replace_slices(slices),
        }
    }

    fn put_service(&mut self, service: Service) -> Vec<Key> {
        if self.service(&service.key) == Some(&service) {
            return Vec::new();
        }
        let mut touched = self.remove_service(&service.key);
        touched.push(service.key.clone());
        touched.extend(self.health_ports_in_conflict(&service));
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
            self.remove_claim(number, key);
        }
        self.health_ports_in_conflict(&service).chain([key.clone()]).collect()
    }

    fn remove_claim(&mut self, number: u16, service: &Key) {
        if let Some(keys) = self.claims.get_mut(&number) {
            keys.remove_mut(service);
            if keys.is_empty() {
                self.claims.remove_mut(&number);
            }
        }
        if let Some(keys) = self.health_claims.get_mut(&number) {
            keys.remove(service);
            if keys.is_empty() {
                self.health_claims.remove_mut(&number);
            }
        }
    }

    /// The Services whose health port is affected when this one, which is not in the maps, comes or goes. Those who have lost
    /// a port to its owner are affected only if it gets another.
    fn health_ports_in_conflict(&self, service: &Service) -> impl Iterator<Item = Key> {
        let affected = |number| {
            let keys = self.health_claims.get(&number)?;
            let is_owner = service.health_port == Ok(number) && keys.first().is_some_and(|first| service.key < *first);
            Some(keys.iter().take(if is_owner { usize::MAX } else { 1 }))
        };
        service.claims().filter_map(affected).flatten().cloned()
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
            self.service_of_slice.insert_mut(slice.key.clone(), service.clone());
            for name in &slice.remote_nodes {
                upsert(&mut self.other_nodes, name.clone(), |count| *count += 1);
            }
            upsert(&mut self.slices, service.clone(), |slices| {
                // Most Services have one slice, and a vector would otherwise make room for four.
                slices.reserve_exact(1);
                slices.insert(slices.partition_point(|other| other.key < slice.key), slice);
            });
            touched.push(service);
        }
        touched
    }

    fn remove_slice(&mut self, key: &Key) -> Vec<Key> {
        let Some(service) = self.service_of_slice.get(key).cloned() else { return Vec::new() };
        self.service_of_slice.remove_mut(key);
        if let Some(slices) = self.slices.get_mut(&service) {
            for name in slices.extract_if(.., |slice| slice.key == *key).flat_map(|slice| slice.remote_nodes) {
                match self.other_nodes.get_mut(&name) {
                    Some(count @ 2..) => *count -= 1,
                    _ => drop(self.other_nodes.remove_mut(&name)),
                }
            }
            if slices.is_empty() {
                self.slices.remove_mut(&service);
            }
        }
        vec![service]
    }

    fn replace_slices(&mut self, slices: Vec<Slice>) -> Vec<Key> {
        let gone = missing(self.service_of_slice.keys(), slices.iter().map(|slice| &slice.key));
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
