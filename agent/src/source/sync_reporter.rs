//! Turning the changes and the status of a group of watches into inputs.

use tracing::info;

use super::{Inputs, watch::WatchStatus};
use crate::model::{Change, Input, ObjectChange};

/// Sends the engine the changes of a group of watches, and tells it when the group is lost and when it is in sync.
pub(super) struct SyncReporter {
    inputs: Inputs,
    status: WatchStatus,
    has_synced: bool,
}

impl SyncReporter {
    pub fn new(inputs: Inputs) -> Self {
        Self { inputs, status: WatchStatus::Starting, has_synced: false }
    }

    /// Reports the group's `status`. `take_changes` is not called until the group has first been current, so that the
    /// first lists reach the engine in one step. Later, a kind that is current does not wait for one that is not.
    pub async fn report(&mut self, status: WatchStatus, take_changes: impl FnOnce() -> Vec<Change>) {
        let status_changed = status != self.status;
        self.status = status;
        if status_changed && let WatchStatus::Lost(error) = &self.status {
            self.inputs.send(Input::SourceLost(error.cause.clone())).await;
        }
        if status_changed && self.status == WatchStatus::Current {
            self.report_sync(take_changes()).await;
        } else if self.has_synced {
            for change in take_changes() {
                self.inputs.send(Input::Changed(change)).await;
            }
        }
    }

    /// Sends `Input::Synced`. The first one holds every change, and a later one only the lists.
    async fn report_sync(&mut self, changes: Vec<Change>) {
        let mut in_one_step = Vec::new();
        for change in changes {
            let is_list =
                matches!(change, Change::Services(ObjectChange::All(_)) | Change::Slices(ObjectChange::All(_)));
            if is_list || !self.has_synced {
                in_one_step.push(change);
            } else {
                self.inputs.send(Input::Changed(change)).await;
            }
        }
        self.has_synced = true;
        self.inputs.send(Input::Synced(in_one_step)).await;
        info!("in step with the API server");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{channel, request::ApiError};

    /// Reports each status in turn with a list and a single change, and describes the inputs that the last one causes.
    async fn inputs_after(statuses: &[WatchStatus]) -> Vec<String> {
        let (inputs, mut received) = channel();
        let mut reporter = SyncReporter::new(inputs);
        let mut described = Vec::new();
        for status in statuses {
            described.clear();
            reporter
                .report(status.clone(), || vec![Change::Services(ObjectChange::All(Vec::new())), Change::Node(None)])
                .await;
            while let Ok((_, input)) = received.try_recv() {
                described.push(match input {
                    Input::Synced(changes) => format!("synced with {}", changes.len()),
                    Input::SourceLost(cause) => format!("lost: {cause}"),
                    Input::Changed(_) => "changed".into(),
                    other => panic!("{other:?}"),
                });
            }
        }
        described
    }

    fn lost() -> WatchStatus {
        WatchStatus::Lost(ApiError::new("why"))
    }

    #[tokio::test]
    async fn nothing_is_sent_before_the_first_sync_but_a_loss() {
        assert!(inputs_after(&[WatchStatus::Starting]).await.is_empty());
        assert_eq!(inputs_after(&[lost()]).await, ["lost: why"]);
        assert_eq!(inputs_after(&[lost(), WatchStatus::Current]).await, ["synced with 2"]);
    }

    #[tokio::test]
    async fn later_changes_flow_during_a_loss_and_recovery_is_a_sync() {
        assert_eq!(inputs_after(&[WatchStatus::Current, lost()]).await, ["lost: why", "changed", "changed"]);
        assert_eq!(inputs_after(&[WatchStatus::Current, lost(), lost()]).await, ["changed", "changed"]);
        let recovery = [WatchStatus::Current, lost(), WatchStatus::Current];
        assert_eq!(inputs_after(&recovery).await, ["changed", "synced with 1"]);
    }
}
