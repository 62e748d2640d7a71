//! The lab: hosts in network namespaces, a real control plane, real peers, and the built agent.
//!
//! Nothing here has a name on the machine. Namespaces are held by descriptors, files live in a private mount
//! namespace, and processes die with the thread that started them, so even a killed test leaves nothing behind.
//! Failures panic, with what went wrong.

mod process;
mod wait;

mod host;

pub mod client;
mod lab;
pub mod objects;

mod agent;
mod bystander;
mod cluster;
mod peers;
pub mod rig;
pub mod vm;

pub use agent::{Agent, binary};
pub use bystander::Bystander;
pub use client::{Prober, Reply};
pub use cluster::Cluster;
pub use host::Host;
pub use lab::{Lab, NODE_NAME, Node, Pod};
pub use peers::{KubeProxy, haproxy, keepalived, nginx};
pub use process::{Process, tool};
pub use wait::{eventually, eventually_within, throughout};
