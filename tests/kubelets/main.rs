//! Tests in whole clusters, with real kubelets. They need root and the tools that `cargo xtask test` installs.

mod differential;
mod manual;
mod probes;
mod rollouts;
