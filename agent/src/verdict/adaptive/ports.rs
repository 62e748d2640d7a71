//! Which pod ports are metered, and what their measurements do to a Service's endpoints.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use nodepulse_common::meter::MAX_METERED;

use super::Factor;
use crate::{
    model::{Measurement, PodId, Service},
    state::State,
};

/// What the meter must count.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub ports: BTreeMap<SocketAddr, PlannedPort>,
    /// The node's own addresses, which probes come from.
    pub left_out: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PlannedPort {
    pub pod: PodId,
    /// The lowest of its Services'.
    pub latency_target: Option<Duration>,
}

/// `None` until the objects have been read. It holds while they are stale, since counts reveal nothing of a pod.
pub(crate) fn plan(state: &State) -> Option<Plan> {
    if !(state.freshness.has_synced() && state.pods.freshness().has_synced()) {
        return None;
    }
    state.addresses.network()?;
    let services = state.performance.services().filter_map(|key| state.objects.service(key));
    let mut ports = BTreeMap::new();
    for service in services.filter(|service| !is_ignored(state, service)) {
        for port in pod_ports(state, service) {
            if let Ok(pod) = state.pod_at(&service.key, port.ip()) {
                let planned = ports.entry(port).or_insert(PlannedPort { pod: PodId::of(pod), latency_target: None });
                planned.latency_target = planned.latency_target.into_iter().chain(service.options.latency_target).min();
            }
        }
    }
    let ports = ports.into_iter().take(MAX_METERED as usize).collect();
    Some(Plan { ports, left_out: state.addresses.local().into() })
}

/// Whether the Service, or the whole node, is left to the service proxy.
pub(super) fn is_ignored(state: &State, service: &Service) -> bool {
    state.is_ignored() || service.options.ignore && state.settings.is_beside_proxy()
}

/// The ports of a Service's local endpoints, ready or not. One may come twice.
pub(super) fn pod_ports<'a>(state: &'a State, service: &'a Service) -> impl Iterator<Item = SocketAddr> {
    state.local_endpoints(service).flat_map(|(slice, endpoint)| {
        slice.local_ports.iter().map(|port| SocketAddr::new(endpoint.address, port.number))
    })
}

/// A pod port's measurement, or why it has none.
pub(super) fn measurement<'a>(
    state: &'a State,
    service: &Service,
    port: SocketAddr,
    now: Instant,
) -> Result<&'a Measurement, &'static str> {
    // Until the Pods are listed there are only an earlier agent's measurements, and that has checked their owners.
    let owner = state.pods.freshness().has_synced().then(|| state.pod_at(&service.key, port.ip())).transpose();
    let owner = if state.addresses.network().is_some() { owner? } else { None };
    let measurement = state.performance.measurement(port, now);
    let of_owner = measurement.filter(|measurement| owner.is_none_or(|pod| PodId::of(pod) == measurement.pod));
    of_owner.ok_or("not yet, or the node has too many such ports")
}

/// The factor of each local endpoint that has one, which is that of its worst port.
pub(in crate::verdict) fn factors(state: &State, service: &Service, now: Instant) -> BTreeMap<IpAddr, f64> {
    let mut factors = BTreeMap::new();
    for port in pod_ports(state, service).take_while(|_| service.options.adaptive_weight && !is_ignored(state, service))
    {
        if let Ok(measurement) = measurement(state, service, port, now) {
            let factor = Factor::new(&measurement.estimate, service.options.latency_target).value();
            factors.entry(port.ip()).and_modify(|worst| *worst = factor.min(*worst)).or_insert(factor);
        }
    }
    factors
}
