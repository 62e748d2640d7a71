//! Answers from userspace: what the kernel hands off, and the ports that the agent listens on.

mod node_health;
mod socket;
mod traffic;

mod health;

pub mod agent_check;
pub mod handoff;
mod listeners;

pub use health::HealthServer;
pub use listeners::Listeners;
pub use socket::{listen, wildcard_address};
pub use traffic::TrafficLog;
