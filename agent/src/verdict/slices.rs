//! EndpointSlices and their local endpoints in the explain tree.

use std::time::Instant;

use super::{Reason, Scope, Verdict, probes};
use crate::{
    model::{Endpoint, Service, Slice},
    state::{self, State},
};

pub(super) fn slice_reason(state: &State, service: &Service, slice: &Slice, scope: Scope, now: Instant) -> Reason {
    let name = format!("slice {}", slice.key.name());
    if let Some(exclusion) = state::exclusion(service, slice) {
        return Reason::new(name, Verdict::Empty, exclusion);
    }
    let endpoints: Vec<_> = slice.local.iter().map(|endpoint| endpoint_reason(state, service, endpoint, now)).collect();
    let here = endpoints.iter().filter(|endpoint| endpoint.verdict == Verdict::Bound).count() as u32;
    let counted = here + if scope == Scope::Cluster { slice.remote_ready } else { 0 };
    Reason::new(name, Verdict::of_count(counted), format!("{here} ready here, {} elsewhere", slice.remote_ready))
        .with(endpoints)
}

fn endpoint_reason(state: &State, service: &Service, endpoint: &Endpoint, now: Instant) -> Reason {
    let name = match &endpoint.pod {
        Some(pod) => format!("{} (pod {})", endpoint.address, pod.name()),
        None => endpoint.address.to_string(),
    };
    match (endpoint.ready, endpoint.terminating) {
        (true, _) if probes::veto(state, service, endpoint.address, now).is_some() => {
            Reason::new(name, Verdict::Empty, "ready by its slice, but its readiness probe fails")
        }
        (true, false) => Reason::new(name, Verdict::Bound, "ready"),
        (true, true) => Reason::new(name, Verdict::Bound, "ready, though terminating"),
        (false, true) => Reason::new(name, Verdict::Empty, "terminating"),
        (false, false) => Reason::new(name, Verdict::Empty, "not ready"),
    }
    .with(probes::reasons(state, service, endpoint.address, now))
}
