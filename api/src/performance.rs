//! How a Service's pods on one node perform.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Performance {
    /// `None` while the node measures its pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_not_measured: Option<String>,
    pub endpoints: Vec<EndpointPerformance>,
    /// The pod ports that `endpoints` lacks, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmeasured_endpoints: BTreeMap<SocketAddr, String>,
}

/// One port of one pod.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointPerformance {
    /// `None` until the node's Pods have been listed.
    pub pod: Option<String>,
    pub address: SocketAddr,
    pub connections_per_second: f64,
    pub exchanges_per_second: f64,
    /// From 0 to 1. `None` where statuses cannot be seen.
    pub failure_share: Option<f64>,
    /// The median time to reply. `None` with too little traffic.
    pub latency_seconds: Option<f64>,
    /// What the endpoint's weight is multiplied by, unless another of its ports has less.
    pub factor: f64,
}
