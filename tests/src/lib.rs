//! The lab: hosts in network namespaces, a real control plane, real peers, and the built agent.
//!
//! Nothing here has a name on the machine. Namespaces are held by descriptors, files live in a private mount
//! namespace, and processes die with the thread that started them, so a killed test leaves no more
//! than an empty cgroup, which the next run removes.
//! Failures panic, with what went wrong.

mod cgroup;
mod wait;

mod process;

mod host;

pub mod client;
mod lab;
pub mod objects;

mod agent;
mod bystander;
mod cluster;
mod container;
pub mod differential;
mod dns;
pub mod gateway;
pub mod kubernetes;
mod peers;
pub mod rig;
mod stand_in;
pub mod vm;
mod workload;

pub use agent::{Agent, binary};
pub use bystander::Bystander;
pub use client::{Prober, Reply};
pub use cluster::Cluster;
pub use container::{Container, Podman};
pub use host::Host;
pub use lab::{Lab, NODE_NAME, Node, Pod};
pub use peers::{KubeProxy, haproxy, keepalived, nginx, tls_directives};
pub use process::{Process, checkout, run, tool};
pub use stand_in::{ApiRequest, StandIn};
pub use wait::{eventually, eventually_within, throughout};
pub use workload::Record;
