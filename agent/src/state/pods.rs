//! This node's Pods, and who owns which address.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use super::State;
use crate::model::{Key, News, Pod};

#[derive(Clone)]
pub struct Pods {
    by_key: BTreeMap<Key, Pod>,
    claims: HashMap<IpAddr, Vec<Key>>,
    /// Why they are not up to date.
    pub lost: Option<String>,
}

impl Default for Pods {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), claims: HashMap::new(), lost: Some("they have not been listed yet".into()) }
    }
}

impl Pods {
    pub fn get(&self, key: &Key) -> Option<&Pod> {
        self.by_key.get(key)
    }

    /// Gives the addresses whose Pod has changed.
    pub(super) fn apply(&mut self, news: News<Pod>) -> Vec<IpAddr> {
        match news {
            News::Put(pod) => self.put(pod),
            News::Gone(key) => self.remove(&key),
            News::All(pods) => {
                self.lost = None;
                let gone = super::objects::missing(self.by_key.keys(), pods.iter().map(|pod| &pod.key));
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
        if self.network.as_ref().is_none_or(|network| network.is_local(address)) {
            return Err("the address is the node's own, as a hostNetwork pod's is");
        }
        match self.pods.claims.get(&address).map(Vec::as_slice) {
            Some([key]) if key.namespace() == service.namespace() => self.pods.get(key),
            Some([_, _, ..]) => return Err("several Pods claim the address"),
            _ => None,
        }
        .ok_or("no Pod of the Service's namespace owns the address on this node")
    }
}
