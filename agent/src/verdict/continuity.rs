//! Since when the agent has answered each port without a break. Only for that time does it know what probers were told.

use std::time::Instant;

use rpds::HashTrieMapSync;

use crate::model::Port;

/// Clones share their memory.
#[derive(Clone, Default)]
pub(crate) struct Continuity {
    since: Option<Instant>,
    /// The ports that have been taken later than that.
    taken_at: HashTrieMapSync<Port, Instant>,
}

impl Continuity {
    /// Since when the agent has been answering at all, and in step with the cluster. `None` while it is not.
    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    /// Since when a port that the agent answers has been its own.
    pub fn answered_since(&self, port: Port) -> Option<Instant> {
        self.taken_at.get(&port).copied().or(self.since)
    }

    pub fn set_answering(&mut self, is_answering: bool, now: Instant) {
        if is_answering {
            self.since.get_or_insert(now);
        } else {
            *self = Self::default();
        }
    }

    pub fn take(&mut self, port: Port, now: Instant) {
        if self.since.is_some() {
            self.taken_at.insert_mut(port, now);
        }
    }

    pub fn give_up(&mut self, port: Port) {
        self.taken_at.remove_mut(&port);
    }
}
