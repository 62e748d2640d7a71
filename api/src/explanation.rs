//! `/v1/services`, and `nodepulse explain -o json`.

use serde::{Deserialize, Serialize};

use crate::{MirrorStatus, PortStatus, Reason, Scope};

/// Why a Service has its verdict on one node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub scope: Scope,
    #[serde(flatten)]
    pub tree: Reason,
    pub ports: Vec<PortDetail>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<MirrorStatus>,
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
