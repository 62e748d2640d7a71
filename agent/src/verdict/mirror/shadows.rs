//! The addresses that copies for a backend may be sent to.

use std::net::SocketAddr;

use super::admission;
use crate::{
    model::{Backend, Family, Shadow},
    state::State,
    verdict::Verdict,
};

/// Why copies for a backend have nowhere to go.
pub(super) struct NoEndpoint {
    /// `Fail` if a user must fix something, and otherwise `Empty`.
    pub verdict: Verdict,
    pub reason: String,
    /// It is known that none of the shadow's pods is ready.
    pub is_down: bool,
}

impl NoEndpoint {
    fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: reason.into(), is_down: false }
    }
}

/// A backend's ready endpoints that this node can reach, and that are not the node itself. There is at least one.
pub(super) fn endpoints(state: &State, backend: &Backend) -> Result<Vec<SocketAddr>, NoEndpoint> {
    let port =
        admission::resolve(state, backend).map_err(|objection| NoEndpoint::new(Verdict::Fail, objection.message))?;
    let (Some(shadows), Some(network)) = (state.mirroring.shadows(&backend.service), state.addresses.network()) else {
        return Err(NoEndpoint::new(Verdict::Empty, "its endpoints are fetched once a pod is tapped"));
    };
    let shadows = shadows.as_ref().map_err(|cause| NoEndpoint::new(Verdict::Fail, cause))?;

    let is_reachable = |shadow: &&Shadow| {
        let has_family = network.addresses().any(|own| Family::of(own) == Family::of(shadow.address));
        has_family && !state.addresses.is_routed_here(shadow.address)
    };
    let at_port = |shadow: &Shadow| {
        let target = shadow.ports.iter().find(|target| target.name == port.name)?;
        Some(SocketAddr::new(shadow.address, target.number))
    };
    let endpoints: Vec<_> = shadows.owned.iter().filter(is_reachable).filter_map(at_port).collect();
    if !endpoints.is_empty() {
        Ok(endpoints)
    } else if shadows.unowned > 0 {
        Err(NoEndpoint::new(Verdict::Fail, "no Pod of its namespace owns its endpoints' addresses"))
    } else {
        Err(NoEndpoint { is_down: shadows.owned.is_empty(), ..NoEndpoint::new(Verdict::Empty, "no ready endpoint") })
    }
}
