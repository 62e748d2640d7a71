//! This node's Pods, and which of them owns each address.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    time::Instant,
};

use super::{Freshness, State, Touched, objects::missing};
use crate::model::{Key, ObjectChange, Pod};

#[derive(Clone, Default)]
pub struct Pods {
    by_key: BTreeMap<Key, Pod>,
    /// The Pods that have each address in their status.
    claims: HashMap<IpAddr, Vec<Key>>,
    freshness: Freshness,
}

impl Pods {
    pub fn get(&self, key: &Key) -> Option<&Pod> {
        self.by_key.get(key)
    }

    pub(crate) fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    pub(super) fn lose(&mut self, cause: String, now: Instant) -> Touched {
        let was_current = self.freshness.is_current();
        self.freshness.fail(cause, now);
        Touched::plans().only_if(was_current)
    }

    /// Gives the addresses whose Pod has changed.
    pub(super) fn apply(&mut self, change: ObjectChange<Pod>) -> Vec<IpAddr> {
        match change {
            ObjectChange::Put(pod) => self.put(pod),
            ObjectChange::Gone(key) => self.remove(&key),
            ObjectChange::All(pods) => {
                self.freshness = Freshness::Current;
                let gone = missing(self.by_key.keys(), pods.iter().map(|pod| &pod.key));
                let mut touched: Vec<_> = gone.iter().flat_map(|key| self.remove(key)).collect();
                touched.extend(pods.into_iter().flat_map(|pod| self.put(pod)));
                touched
            }
        }
    }

    fn put(&mut self, pod: Pod) -> Vec<IpAddr> {
        if self.get(&pod.key) == Some(&pod) {
            return Vec::new();
        }
        let touched = [self.remove(&pod.key), pod.addresses.clone()].concat();
        for address in &pod.addresses {
            self.claims.entry(*address).or_default().push(pod.key.clone());
        }
        self.by_key.insert(pod.key.clone(), pod);
        touched
    }

    fn remove(&mut self, key: &Key) -> Vec<IpAddr> {
        let addresses = self.by_key.remove(key).map(|pod| pod.addresses).unwrap_or_default();
        for address in &addresses {
            let mut claimants = self.claims.remove(address).unwrap_or_default();
            claimants.retain(|claimant| claimant != key);
            if !claimants.is_empty() {
                self.claims.insert(*address, claimants);
            }
        }
        addresses
    }
}

impl State {
    /// The Pod behind one of a Service's local endpoints, or why the address may be neither dialled nor tapped.
    pub fn pod_at(&self, service: &Key, address: IpAddr) -> Result<&Pod, &'static str> {
        if self.addresses.network().is_none() || self.addresses.is_routed_here(address) {
            return Err("the address is the node's own, as a hostNetwork pod's is");
        }
        let claimants = self.pods.claims.get(&address).map_or(&[][..], Vec::as_slice);
        if claimants.len() > 1 {
            return Err("several Pods claim the address");
        }
        let owner = claimants.first().filter(|key| key.namespace() == service.namespace());
        owner
            .and_then(|key| self.pods.get(key))
            .ok_or("no Pod of the Service's namespace owns the address on this node")
    }
}
