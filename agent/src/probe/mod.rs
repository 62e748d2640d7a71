//! Running the probes that local pods declare, by kubelet's rules.

mod dial;
mod tls;

mod grpc;
mod http;

mod runner;

pub use runner::run;
