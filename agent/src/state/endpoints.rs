//! Which endpoints count, by kube-proxy's rules.

use std::{collections::BTreeSet, net::IpAddr};

use super::State;
use crate::model::{Endpoint, Family, Service, Slice};

/// Why none of a slice's endpoints count for its Service.
pub fn exclusion(service: &Service, slice: &Slice) -> Option<&'static str> {
    if slice.unreadable {
        return Some("it cannot be read: see the agent's log");
    }
    match slice.family {
        None => Some("host names, not addresses"),
        Some(family) if !service.families.contains(&family) => Some("the Service lacks this IP family"),
        // A headless Service is resolved by DNS, which asks for neither.
        _ if service.headless => None,
        _ if slice.headless => Some("labelled headless"),
        _ if !slice.has_port && slice.local.is_empty() && slice.remote_ready == 0 => Some("no endpoints"),
        _ if !slice.has_port => Some("no port: its pods may lack the one that the Service's targetPort names"),
        _ => None,
    }
}

impl State {
    fn counted_slices(&self, service: &Service, family: Family) -> impl Iterator<Item = &Slice> {
        let counts = move |slice: &&Slice| slice.family == Some(family) && exclusion(service, slice).is_none();
        self.objects.slices(&service.key).iter().filter(counts)
    }

    /// The endpoints on this node, ready or not, in every family.
    pub fn local_endpoints<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = (&'a Slice, &'a Endpoint)> {
        let slices = self.objects.slices(&service.key).iter().filter(|slice| exclusion(service, slice).is_none());
        slices.flat_map(|slice| slice.local.iter().map(move |endpoint| (slice, endpoint)))
    }

    /// The distinct addresses of the ready endpoints on this node.
    pub fn ready_here(&self, service: &Service, family: Family) -> BTreeSet<IpAddr> {
        let endpoints = self.counted_slices(service, family).flat_map(|slice| &slice.local);
        endpoints.filter(|endpoint| endpoint.ready).map(|endpoint| endpoint.address).collect()
    }

    /// The ready endpoints on other nodes. One that stands in two slices counts twice.
    pub fn ready_elsewhere(&self, service: &Service, family: Family) -> u32 {
        self.counted_slices(service, family).map(|slice| slice.remote_ready).sum()
    }

    /// Other nodes that have a ready endpoint. Of a slice with no local endpoint, only one such node is known.
    pub(crate) fn nodes_elsewhere(&self, service: &Service, family: Family) -> BTreeSet<&str> {
        self.counted_slices(service, family).flat_map(|slice| &slice.remote_nodes).map(AsRef::as_ref).collect()
    }
}
