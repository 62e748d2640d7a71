//! A Service's mirroring on one node.

use serde::{Deserialize, Serialize};

use crate::Reason;

/// One Service's mirror rules, and what has come of them on this node.
#[derive(Debug, Serialize, Deserialize)]
pub struct MirrorStatus {
    pub namespace: String,
    pub name: String,
    pub rules: Reason,
    /// How many requests have been sampled.
    pub sampled: u64,
    pub outcomes: Vec<OutcomeCount>,
}

/// How many sampled requests have ended in one way.
#[derive(Debug, Serialize, Deserialize)]
pub struct OutcomeCount {
    /// Empty for requests that ended before a shadow was chosen.
    pub shadow: String,
    pub outcome: String,
    pub count: u64,
}
