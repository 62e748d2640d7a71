//! What the agent writes back to the cluster.

pub mod events;
pub mod route_status;
