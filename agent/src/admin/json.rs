//! The admin API's JSON, which the CLI reads back.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{Attachment, Traffic, since_boot},
    model::Family,
    verdict::{Check, Reason, Scope, Verdict},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Absent when this was read from the pinned maps, with no agent running.
    pub agent: Option<Agent>,
    /// Absent without kernel programs.
    pub lease_left_seconds: Option<f64>,
    pub interfaces: Vec<Attachment>,
    pub ports: Vec<PortStatus>,
    pub mirrors: Vec<MirrorStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Agent {
    pub version: String,
    pub node: String,
    pub mode: String,
    pub checks: Vec<Check>,
}

/// A health port in one family.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortStatus {
    pub namespace: String,
    pub name: String,
    pub ip_family: Family,
    pub port: u16,
    pub verdict: Verdict,
    /// Whether the agent answers this port, rather than leave it to the service proxy.
    pub answered: bool,
    pub local_endpoints: u32,
    pub weight: u32,
    pub probes: u64,
    pub last_probe: Option<LastProbe>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastProbe {
    pub source: IpAddr,
    pub age_seconds: f64,
}

impl From<Traffic> for LastProbe {
    fn from(traffic: Traffic) -> Self {
        Self { source: traffic.last_from, age_seconds: since_boot().saturating_sub(traffic.last_at).as_secs_f64() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub scope: Scope,
    #[serde(flatten)]
    pub tree: Reason,
    pub ports: Vec<PortDetail>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<MirrorStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortDetail {
    #[serde(flatten)]
    pub status: PortStatus,
    /// What the kernel's map holds.
    pub kernel: String,
    /// What the service proxy's own port answers now. Only one Service's route asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
}

/// One Service's rules, and what has come of them on this node.
#[derive(Debug, Serialize, Deserialize)]
pub struct MirrorStatus {
    pub namespace: String,
    pub name: String,
    pub rules: Reason,
    pub sampled: u64,
    pub outcomes: Vec<OutcomeCount>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutcomeCount {
    /// Empty for a request that ended before a shadow was chosen.
    pub shadow: String,
    pub outcome: String,
    pub count: u64,
}
