//! The floor under a rollout that moves a Service's only endpoint from one node to another.

use std::{collections::BTreeSet, time::Instant};

use super::{Vetoes, other_nodes::OtherNodes};
use crate::{
    model::{Family, Service},
    state::{RULES_DELAY, State},
};

/// Until when the service proxy must be the one to say that the node's last endpoint is no longer ready, if it must.
///
/// An endpoint that is terminating or unready may still serve. The next node's 200 waits for the proxy there, so a 503
/// that is faster than the proxy's could leave a load balancer with no node at all.
pub(crate) fn handover_ends(state: &State, service: &Service, family: Family, now: Instant) -> Option<Instant> {
    let emptied_at = state.history(&service.key).emptied_at(family)?;
    let ends = emptied_at + RULES_DELAY;
    if ends <= now || !state.settings.is_beside_proxy() || service.options.assume_endpoints.is_some() {
        return None;
    }
    let in_family = state.local_endpoints(service).filter(|(slice, _)| slice.family == Some(family));
    let listed: BTreeSet<_> = in_family.map(|(_, endpoint)| endpoint.address).collect();
    let may_still_serve = Vetoes::new(state, service, &listed, emptied_at).removed != listed;
    // A node that has long had an endpoint may be drained in favour of the new one.
    let others_are_settled = state.ready_elsewhere(service, family) > 0
        && OtherNodes::new(state, service, family).next_arrival(emptied_at).is_none();
    (may_still_serve && !others_are_settled).then_some(ends)
}
