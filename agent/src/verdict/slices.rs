//! EndpointSlices and their local endpoints in the explain tree.

use std::time::Instant;

use super::{Reason, Scope, Verdict, family::FamilyAssessment, probes};
use crate::{
    model::{Endpoint, Service, Slice},
    state::{self, State},
};

/// `family` is `None` for a slice of a family that the Service lacks.
pub(super) fn slice_reason(
    state: &State,
    service: &Service,
    slice: &Slice,
    family: Option<&FamilyAssessment>,
    scope: Scope,
    now: Instant,
) -> Reason {
    let name = format!("slice {}", slice.key.name());
    let exclusion = state::exclusion(service, slice);
    let (None, Some(family)) = (exclusion, family) else {
        return Reason::new(name, Verdict::Empty, exclusion.unwrap_or_default());
    };
    let with_probes = |endpoint: &Endpoint| {
        endpoint_reason(endpoint, family).with(probes::reasons(state, service, endpoint.address, now))
    };
    let endpoints: Vec<_> = slice.local.iter().map(with_probes).collect();
    let here = endpoints.iter().filter(|endpoint| endpoint.verdict == Verdict::Bound).count() as u32;
    let counted = here + if scope == Scope::Cluster { slice.remote_ready } else { 0 };
    let ports: Vec<_> = slice.local_ports.iter().map(|port| port.number.to_string()).collect();
    let ports = if ports.is_empty() { String::new() } else { format!(", on port {}", ports.join(" and ")) };
    let text = format!("{here} ready here, {} elsewhere{ports}", slice.remote_ready);
    Reason::new(name, Verdict::of_count(counted), text).with(endpoints)
}

fn endpoint_reason(endpoint: &Endpoint, family: &FamilyAssessment) -> Reason {
    let (address, own) = (endpoint.address, &family.own);
    let (verdict, reason) = if !endpoint.ready {
        (Verdict::Empty, if endpoint.terminating { "terminating" } else { "not ready" })
    } else if family.proxy.is_away && own.unconfirmed.contains(&address) {
        (Verdict::Empty, "ready, but the service proxy went away before it had rules for it")
    } else if own.vetoes.removed.contains(&address) {
        (Verdict::Empty, "ready by its slice, but its readiness probe fails")
    } else if own.vetoes.spared == Some(address) {
        (
            Verdict::Bound,
            "its readiness probe fails, but as the node's last endpoint it stays for the probe's tolerance",
        )
    } else {
        (Verdict::Bound, if endpoint.terminating { "ready, though terminating" } else { "ready" })
    };
    match &endpoint.pod {
        Some(pod) => Reason::new(format!("{address} (pod {})", pod.name()), verdict, reason),
        None => Reason::new(address.to_string(), verdict, reason),
    }
}
