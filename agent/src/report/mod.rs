//! What the agent writes back to the cluster.

pub mod events;
