//! Rollouts and node drains under steady load, for applications that differ only in their load balancers and their
//! `preStop` hook.
//!
//! All of them run at once in one cluster of three nodes. Each has a pod on two nodes, and the third is cordoned. Every
//! event cordons one of the two in place of the third, so that a node loses its last pod.

mod case;

mod balancers;

mod scenario;

pub use case::{Case, Hook, Timing};
pub use scenario::{Outcome, Scenario};
