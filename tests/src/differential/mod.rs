//! The differential test of the first promise: with the agent, no more requests fail than with kube-proxy alone.
//!
//! ```text
//!         ┌─ HAProxy `ProxyAlone` ── eth1 (no program) ─┐
//!  load ──┤                                             ├─ each node: kube-proxy, and the pods
//!         └─ HAProxy `WithAgent` ─── eth0 (the agent) ──┘
//! ```
//!
//! Both sides undergo a seed's events at once, behind the same kubelets and the same kube-proxy. The agent is
//! attached to one link of each node, so it sees no check and no request of the other side. In two clusters kubelet's
//! pod probes and kube-proxy's syncs would fall at different moments, and that alone makes counts differ by more than
//! an agent's mistake does.

mod balancer;
mod event;
mod report;
mod scenario;

pub use event::Event;
pub use report::{Counts, Report};
pub use scenario::Scenario;
