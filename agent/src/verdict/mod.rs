//! Pure functions from the state to verdicts. The kernel's map, hyper, the CLI and the metrics all show these.

mod reason;

mod conflict;
pub mod response;
mod standing;
mod weight;

pub mod mirror;
pub mod probes;

mod slices;

mod family;

mod service;

pub use family::{FamilyDecision, Pace, Question};
pub use reason::{Reason, Scope, Verdict};
pub use service::{Decision, decide};
pub use standing::{Check, Standing, checks, drain, proxy_healthy, standing};

#[cfg(test)]
mod tests;
