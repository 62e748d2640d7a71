//! Which pods are tapped, and where copies of their requests go.

pub mod admission;
mod plan;
mod shadows;

mod service;

mod node;

pub(crate) use node::{Sightings, TREE_NAME, add_http2_connections, add_sightings, candidates, is_compared};
pub use node::{explain, plan};
pub use plan::{Outlet, Plan, PlannedRule, Ruleset, Tapped};

#[cfg(test)]
mod tests;
