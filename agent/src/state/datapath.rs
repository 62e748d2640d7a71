//! What has come of the answers in the kernel and at the listeners, as the engine reports it back.

use std::sync::Arc;

use crate::model::{HookStatus, Port, Publication};

/// No verdict depends on this part. It tells the readers of a snapshot whether the verdicts are in effect.
#[derive(Clone, Default)]
pub(crate) struct DatapathStatus {
    publication: Arc<Publication>,
    hooks: Option<Arc<HookStatus>>,
}

impl DatapathStatus {
    /// Whether the maps and the listeners follow the verdicts, and the lease is being renewed.
    pub fn is_publishing(&self) -> bool {
        self.publication.active
    }

    /// Whether the kernel's maps had no room for a port.
    pub fn is_unplaced(&self, port: Port) -> bool {
        self.publication.unplaced.contains(&port)
    }

    /// `None` without kernel programs.
    pub fn hooks(&self) -> Option<&HookStatus> {
        self.hooks.as_deref()
    }

    pub(super) fn set_publication(&mut self, publication: Publication) {
        self.publication = publication.into();
    }

    pub(super) fn set_hooks(&mut self, hooks: HookStatus) {
        self.hooks = Some(hooks.into());
    }
}
