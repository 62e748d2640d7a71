//! Every decision, as pure functions of the state and the time. The kernel's maps, the servers, the CLI and the metrics
//! only carry these out or put them in words.

mod conflict;
mod continuity;
mod node;
pub mod response;
mod weight;

pub(crate) mod adaptive;
mod checks;
pub mod mirror;
pub mod probes;

mod claim;
mod floor;

mod count;

mod confirmation;

mod action;
mod family;
mod node_port;

mod service;
mod slices;

mod cache;
mod explain;
pub(crate) mod release;

mod log;

pub(crate) use cache::{DecisionCache, Effect, PortDecision};
pub use checks::checks;
pub(crate) use checks::{Condition, blocker, readiness};
pub use confirmation::{Pace, Question};
pub(crate) use continuity::Continuity;
pub use explain::{Decision, FamilyDecision, decide};
pub(crate) use explain::{describe, summary};
pub(crate) use family::FamilyAssessment;
pub(crate) use log::VerdictLog;
pub(crate) use node::{Drain, NodeAssessment, ShortLease};
pub use node::{Publishing, drain, proxy_healthy, publishing};
pub(crate) use node_port::NodePortAssessment;
pub use nodepulse_api::{Check, Reason, Scope, Verdict};
pub(crate) use service::{Cause, ServiceAssessment, agent_check_weight, default_scope, stored_verdict};

pub use crate::compat::verdict::*;

#[cfg(test)]
mod tests;
