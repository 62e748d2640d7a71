//! A node agent that answers load balancers' health checks from inside the kernel.
//!
//! A module imports only those declared before it. `docs/architecture.md` draws the whole.

// Plain data and pure functions.
pub mod model;

pub mod state;

pub mod verdict;

// The edges.
mod telemetry;

mod http;

pub mod source;

pub mod kernel;

mod serve;

mod report;

// The loop, and what drives it.
mod engine;

mod admin;

pub mod cli;
