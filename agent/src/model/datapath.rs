//! What has become of the answers: where the programs are attached, and what the maps had no room for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Port;

/// What runs on an interface.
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

/// Where the programs are attached now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hooks {
    pub attachments: Vec<Attachment>,
    /// What keeps them off other interfaces, or has taken them off.
    pub obstacles: Vec<String>,
}

/// How far the answers have been published.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Publication {
    /// The maps and the listeners follow the verdicts, and the lease is being renewed.
    pub active: bool,
    /// The ports that the kernel had no room for.
    pub unplaced: BTreeSet<Port>,
}
