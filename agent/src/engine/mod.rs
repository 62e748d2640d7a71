//! The one task that owns the state: it applies inputs, publishes verdicts and renews the lease.

mod errands;
mod ledger;
mod observer;
mod outlets;

mod handle;
mod run;

pub mod mirror_view;

pub mod view;

pub use errands::Errands;
pub use handle::{Handle, Queries, handle};
pub use ledger::Ledger;
pub use outlets::{Outlets, Serving};
pub use run::Engine;
