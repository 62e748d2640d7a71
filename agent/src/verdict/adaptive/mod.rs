//! Adaptive weights: an endpoint that fails or is slow weighs less.

mod law;

mod ports;

mod explain;

pub(super) use explain::explain;
pub(crate) use explain::performance;
use law::Factor;
pub(crate) use law::{Estimator, share_of};
pub(super) use ports::factors;
pub(crate) use ports::{Plan, plan};

/// An endpoint with a lower factor gets an Event.
pub(super) const DEGRADED_BELOW: f64 = 0.5;

#[cfg(test)]
mod simulation;
