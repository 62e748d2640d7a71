//! Where inputs come from. Each source is a task that sends to the engine.

mod inputs;

pub mod api;
pub mod manifests;
pub mod network;
pub mod proxy_health;
pub mod proxy_ports;

pub use inputs::{Backoff, Inputs, Stamped, channel};
