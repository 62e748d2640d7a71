//! A health port, and the health checks that it has had.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Verdict;

/// A Service's health port in one IP family.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortStatus {
    pub namespace: String,
    pub name: String,
    pub ip_family: IpFamily,
    pub port: u16,
    pub verdict: Verdict,
    /// Whether the agent answers this port, rather than leave it to the service proxy.
    pub answered: bool,
    pub local_endpoints: u32,
    pub weight: u32,
    /// How many health checks the agent has answered on this port.
    #[serde(rename = "probes")]
    pub health_checks: u64,
    #[serde(rename = "lastProbe")]
    pub last_health_check: Option<LastHealthCheck>,
}

/// The node-level port, which load balancers check for Services with the Cluster policy.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePortStatus {
    pub port: u16,
    /// The status of `/healthz`, or `None` while the agent has nothing true to say.
    pub healthz: Option<u16>,
    /// The status of `/livez`, likewise.
    pub livez: Option<u16>,
    /// Why `/healthz` fails, or why a drain has not failed it yet.
    pub reason: Option<String>,
    /// Why the kernel does not answer this port. `None` if it does.
    pub why_not_in_kernel: Option<String>,
    /// How many health checks the kernel has answered on this port.
    #[serde(rename = "probes")]
    pub health_checks: u64,
    #[serde(rename = "lastProbe")]
    pub last_health_check: Option<LastHealthCheck>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastHealthCheck {
    pub source: IpAddr,
    pub age_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IpFamily {
    IPv4,
    IPv6,
}

impl IpFamily {
    /// The word that Kubernetes uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::IPv4 => "IPv4",
            Self::IPv6 => "IPv6",
        }
    }
}
