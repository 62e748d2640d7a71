//! The Gateway API's objects, as far as mirroring needs them.

mod grant;
mod matcher;

mod rule;

mod route;

use std::collections::HashSet;

pub use grant::Grant;
pub use matcher::{Matcher, PathMatch};
pub use route::{Parent, Route};
pub use rule::{Mirror, Rule};

use super::Key;

pub const GROUP: &str = "gateway.networking.k8s.io";
/// Only routes that have this label set to `true` are ours.
pub const LABEL: &str = "nodepulse.io/mirror";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gateway {
    pub routes: Vec<Route>,
    pub grants: Vec<Grant>,
    /// The installed CRD predates `percent` and `fraction`, so the API server drops them.
    pub drops_rates: bool,
}

impl Gateway {
    /// Every Service that a route of ours names, as a parent or as a shadow.
    pub fn services(&self) -> HashSet<Key> {
        let parents = self.routes.iter().flat_map(|route| &route.parents).flat_map(|parent| &parent.service);
        let shadows = self.routes.iter().flat_map(Route::backends).map(|backend| &backend.service);
        parents.chain(shadows).cloned().collect()
    }
}

/// Why a condition in a route's status is false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    /// One of the Gateway API's words.
    pub reason: &'static str,
    pub message: String,
}

impl Objection {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new("UnsupportedValue", message)
    }
}
