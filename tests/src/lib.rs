//! The lab: hosts in network namespaces, a real control plane, real peers, and the built agent.
//!
//! The machine's own namespaces see none of it. Namespaces are held by descriptors, files live in a private mount
//! namespace, and processes die with the thread that started them, so a killed test leaves no more than an empty
//! cgroup, which the next run removes.
//!
//! Failures panic, with what went wrong.

mod artefact;
mod cgroup;
mod tools;
mod wait;

mod process;

mod host;

pub mod client;
mod lab;
mod load;
pub mod manual;
pub mod objects;

mod agent;
mod background_server;
mod cluster;
mod container;
mod dns;
mod fake_api;
#[doc(hidden)]
pub mod fake_fleet;
mod foreign_programs;
pub mod gateway;
#[doc(hidden)]
pub mod grpc;
pub mod kubernetes;
mod peers;
#[doc(hidden)]
pub mod rollouts;
#[doc(hidden)]
pub mod shop;
pub mod vm;

pub mod differential;
pub mod rig;
mod workload;

mod compat;

pub use agent::Agent;
pub use artefact::Artefact;
pub use client::{HealthChecker, Reply};
pub use cluster::Cluster;
pub use compat::*;
pub use container::{Container, Podman};
pub use fake_api::{ApiRequest, FakeApi};
pub use foreign_programs::ForeignPrograms;
pub use host::Host;
pub use lab::{Lab, NODE_NAME, Node, Pod};
pub use peers::{KubeProxy, haproxy, keepalived, nginx, tls_directives};
pub use process::Process;
pub use tools::{checkout, run, tool};
pub use wait::{eventually, eventually_within, throughout};
pub use workload::Record;
