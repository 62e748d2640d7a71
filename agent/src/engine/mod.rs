//! The one task that owns the state: it applies inputs, publishes verdicts and renews the lease.

mod ledger;
mod observer;
mod outlets;

mod handle;
mod run;

pub mod view;

pub use handle::{Handle, Queries, handle};
pub use ledger::Ledger;
pub use outlets::{Outlets, Serving};
pub use run::Engine;
