//! The one task that owns the state, and the tasks that carry its snapshots out.

pub mod hooks;
mod observer;
pub mod plans;
mod publisher;

mod run;

pub use publisher::{Leases, Publisher};
pub use run::{Engine, Outputs};
