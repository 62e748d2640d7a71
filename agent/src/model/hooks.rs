//! Where the kernel programs are attached.

use serde::{Deserialize, Serialize};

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
