//! `/v1/status`, and `nodepulse status -o json`.

use serde::{Deserialize, Serialize};

use crate::{MirrorStatus, NodePortStatus, PortStatus};

/// What is answered on one node, and where.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// `None` when the status was read from the pinned maps, with no agent running.
    pub agent: Option<Agent>,
    /// An agent runs, and cannot tell its own status yet.
    #[serde(default, rename = "starting", skip_serializing_if = "std::ops::Not::not")]
    pub is_starting: bool,
    /// `None` without kernel programs.
    pub lease_left_seconds: Option<f64>,
    pub interfaces: Vec<Attachment>,
    pub ports: Vec<PortStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_health_port: Option<NodePortStatus>,
    pub mirrors: Vec<MirrorStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Agent {
    pub version: String,
    pub node: String,
    pub mode: AgentMode,
    pub checks: Vec<Check>,
    /// What drains the node, if anything does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<String>,
}

/// The agent's part in answering the health ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentMode {
    /// It answers in front of a service proxy, which owns the ports.
    BesideProxy,
    /// It is the only one that answers.
    Standalone,
    /// It answers nothing, and compares what it would answer with what the service proxy does.
    Observe,
}

impl AgentMode {
    /// The mode as it is written in text and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::BesideProxy => "beside-proxy",
            Self::Standalone => "standalone",
            Self::Observe => "observe",
        }
    }
}

/// A named condition of the agent's own readiness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub detail: String,
}

impl Check {
    /// A check that passes if `outcome` is `Ok`. The text on either side becomes the detail.
    pub fn new(name: &str, outcome: Result<String, String>) -> Self {
        let ok = outcome.is_ok();
        let (Ok(detail) | Err(detail)) = outcome;
        Self { name: name.into(), ok, detail }
    }
}

/// The responder's programs on one interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub interface: String,
    /// `tcx`, or `tc-filter` on a kernel without TCX.
    pub tc: String,
    pub xdp: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_no_xdp: Option<String>,
}
