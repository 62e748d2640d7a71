//! A node agent that answers load balancers' health checks from inside the kernel.
//!
//! A module imports only those declared before it. `docs/architecture.md` draws the whole.

// Plain data and pure functions.
pub mod model;

pub mod state;

pub mod verdict;

// The edges.
mod deadlines;
mod descriptors;
mod netlink;
mod rate;
mod recent;
mod tasks;
mod telemetry;

mod http;

pub mod source;

mod probe;

pub mod kernel;

mod snapshot;

mod serve;

mod tap;

mod compare;

pub mod mirror;

mod meter;
mod release;
mod report;

// The loop, and what drives it.
mod engine;

mod admin;

pub mod cli;

mod compat;
