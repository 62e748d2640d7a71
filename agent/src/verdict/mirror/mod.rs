//! Which pods are tapped, and where copies of their requests go.

pub mod admission;
mod plan;

mod survey;

pub use plan::{Outlet, Plan, PlannedRule, Ruleset, Tapped};
pub(crate) use survey::candidates;
pub use survey::{explain, plan};

#[cfg(test)]
mod tests;
