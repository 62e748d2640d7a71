//! `/v1/services`, and `nodepulse explain -o json`.

use serde::{Deserialize, Serialize};

use crate::{MirrorStatus, Performance, PortStatus, Reason, Release, Scope, Verdict};

/// Why a Service has its verdict on one node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub scope: Scope,
    #[serde(flatten)]
    pub tree: Reason,
    pub ports: Vec<PortDetail>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<MirrorStatus>,
    /// `None` without `adaptive-weight`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub performance: Option<Performance>,
    /// `None` without a health port, and from release 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<VerdictHistory>,
    /// The Service's pods that are terminating here, and the node if it is drained. The listing of all Services leaves
    /// it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<Leaving>,
}

/// The last changes of a health port's verdict.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VerdictHistory {
    /// How long this agent has run. It knows of nothing earlier.
    pub observed_seconds: f64,
    /// The latest first.
    pub changes: Vec<VerdictChange>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VerdictChange {
    pub age_seconds: f64,
    pub verdict: Verdict,
    pub reason: String,
}

/// A pod or a node that is on its way out of the load balancers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Leaving {
    /// Such as `pod default/web-0`, or `the node`.
    pub name: String,
    #[serde(flatten)]
    pub release: Release,
}

/// A health port, with what each of those who could answer it would say.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortDetail {
    #[serde(flatten)]
    pub status: PortStatus,
    /// What the kernel's map holds.
    pub kernel: String,
    /// What the service proxy's own port answers now. The listing of all Services leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
}
