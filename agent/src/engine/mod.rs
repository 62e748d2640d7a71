//! The one task that owns the state, and the tasks that act on its snapshots.

mod heap;
pub mod hooks;
mod leases;
mod observer;
mod outputs;
pub mod plans;

mod publisher;

mod run;

pub use leases::Leases;
pub use outputs::Outputs;
pub use publisher::Publisher;
pub use run::Engine;

#[cfg(test)]
mod tests;
