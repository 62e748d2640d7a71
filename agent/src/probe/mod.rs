//! Running the probes that local pods declare, by kubelet's rules.

mod error;

mod dial;
mod redirect;
mod tls;

mod grpc;
mod http;

mod thresholds;

mod runner;

pub use runner::run;
