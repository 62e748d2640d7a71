//! Every decision, as pure functions of the state and the time. The kernel's maps, the servers, the CLI and the metrics
//! only carry these out or put them in words.

mod reason;

mod conflict;
mod gate;
mod node;
pub mod response;
mod weight;

mod checks;
pub mod mirror;
pub mod probes;

mod claim;
mod floor;

mod count;

mod family;

mod service;
mod slices;

mod cache;
mod explain;

pub(crate) use cache::{DecisionCache, Effect, PortDecision};
pub use checks::{Check, checks};
pub(crate) use checks::{blocker, readiness};
pub use explain::{Decision, FamilyDecision, decide};
pub(crate) use explain::{describe, summary};
pub(crate) use family::FamilyAssessment;
pub use gate::{Pace, Question};
pub(crate) use node::{NodeAnswer, NodeAssessment, ShortLease};
pub use node::{Standing, drain, proxy_healthy, standing};
pub use reason::{Reason, Scope, Verdict};
pub(crate) use service::{Assessment, default_scope, standing_weight, stored_verdict};

#[cfg(test)]
mod tests;
