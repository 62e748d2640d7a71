//! What has become of the answers: where the programs are attached, and what the maps had no room for.

use std::collections::BTreeSet;

use super::{Attachment, Port};

/// Where the responder's programs are attached now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HookStatus {
    pub attachments: Vec<Attachment>,
    /// What keeps the programs off other interfaces, or has taken them off.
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
