//! Which pods are tapped, and where copies of their requests go.

pub mod admission;
mod plan;
mod shadows;

mod service;

mod node;

pub(crate) use node::candidates;
pub use node::{explain, plan};
pub use plan::{Outlet, Plan, PlannedRule, Ruleset, Tapped};

#[cfg(test)]
mod tests;
