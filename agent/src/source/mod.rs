//! Where inputs come from. Each source is a task that sends to the engine.

mod inputs;

mod watch;

mod crd;

pub mod api;
pub mod gateway;
pub mod manifests;
pub mod network;
pub mod proxy_health;
pub mod proxy_ports;
pub mod shadows;

pub use inputs::{Backoff, Inputs, Stamped, channel};
pub use watch::{Watcher, cause};
