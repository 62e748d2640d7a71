//! Where inputs come from. Each source is a task that sends to the engine.

pub(crate) mod backoff;
mod client;
mod inputs;
pub(crate) mod request;

mod field_filter;
mod fields;

mod delta;
mod events;
mod list;
mod query;

mod error_log;
mod reflector;

mod watch;

mod crd;
mod sync_reporter;

pub mod api;
pub mod gateway;
pub mod manifests;
pub mod network;
pub(crate) mod peers;
pub mod proxy_health;
pub mod proxy_ports;
pub mod shadows;

pub use inputs::{Inputs, Stamped, channel};
pub use request::cause;
pub use watch::Watcher;

pub use crate::compat::source::*;
