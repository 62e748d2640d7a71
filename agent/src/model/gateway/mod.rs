//! The Gateway API's objects, as far as mirroring needs them.

mod grpc_method;
mod kind;
mod status;

mod grant;
mod matcher;

mod rule;

mod route;

use std::collections::HashSet;

pub use grant::Grant;
pub use grpc_method::GrpcMethod;
pub(crate) use kind::RouteKind;
pub use matcher::{Matcher, PathMatch};
pub use route::{Parent, Route};
pub use rule::{Mirror, Rule};
pub use status::Objection;
pub(crate) use status::{Condition, ConditionKind, ConditionStatus, ObjectionKind};

use super::Key;

pub const GROUP: &str = "gateway.networking.k8s.io";
/// Only routes that have this label set to `true` are ours.
pub const LABEL: &str = "nodepulse.io/mirror";

/// All of the Gateway API's objects that the agent follows. No Gateway object is among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gateway {
    pub routes: Vec<Route>,
    pub grants: Vec<Grant>,
    /// The installed HTTPRoute CRD predates `percent` and `fraction`, so the API server drops them.
    pub drops_rates: bool,
    /// The installed GRPCRoute CRD does.
    #[doc(hidden)]
    pub drops_grpc_rates: bool,
}

impl Gateway {
    pub(crate) fn drops_rates_of(&self, kind: RouteKind) -> bool {
        match kind {
            RouteKind::Http => self.drops_rates,
            RouteKind::Grpc => self.drops_grpc_rates,
        }
    }

    /// Every Service that a route of ours names, as a parent or as a shadow.
    pub fn services(&self) -> HashSet<Key> {
        let parents = self.routes.iter().flat_map(|route| &route.parents).flat_map(|parent| &parent.service);
        let shadows = self.routes.iter().flat_map(Route::backends).map(|backend| &backend.service);
        parents.chain(shadows).cloned().collect()
    }
}
