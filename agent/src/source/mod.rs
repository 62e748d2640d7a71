//! Where inputs come from. Each source is a task that sends to the engine.

mod client;
mod fields;
mod inputs;
pub(crate) mod request;

mod decode;
mod delta;
mod query;

mod reflector;

mod watch;

mod crd;

pub mod api;
pub mod gateway;
pub mod manifests;
pub mod network;
pub(crate) mod peers;
pub mod proxy_health;
pub mod proxy_ports;
pub mod shadows;

pub use inputs::{Backoff, Inputs, Stamped, channel};
pub use request::cause;
pub use watch::Watcher;
