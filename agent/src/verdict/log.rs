//! The last changes of each health port's verdict.

use std::time::Instant;

use nodepulse_api::{VerdictChange, VerdictHistory};
use rpds::HashTrieMapSync;

use super::Cause;
use crate::model::Key;

const CHANGES_KEPT: usize = 8;

/// Clones share their memory. A Service whose verdict has never changed takes none.
#[derive(Clone)]
pub(crate) struct VerdictLog {
    began_at: Instant,
    /// The latest change first.
    changes: HashTrieMapSync<Key, Vec<(Instant, Cause)>>,
}

impl VerdictLog {
    pub fn new(now: Instant) -> Self {
        Self { began_at: now, changes: HashTrieMapSync::default() }
    }

    /// `cause` is `None` if the Service has no health port any more.
    pub fn record(&mut self, service: &Key, cause: Option<&Cause>, now: Instant) {
        match cause {
            None | Some(Cause::NoSuchService) => drop(self.changes.remove_mut(service)),
            Some(cause) => {
                let earlier = self.changes.get(service).into_iter().flatten().take(CHANGES_KEPT - 1).cloned();
                let changes = [(now, cause.clone())].into_iter().chain(earlier).collect();
                self.changes.insert_mut(service.clone(), changes);
            }
        }
    }

    pub fn history(&self, service: &Key, now: Instant) -> VerdictHistory {
        let age = |at: Instant| now.saturating_duration_since(at).as_secs_f64();
        let change = |(at, cause): &(Instant, Cause)| VerdictChange {
            age_seconds: age(*at),
            verdict: cause.verdict(),
            reason: cause.to_string(),
        };
        let changes = self.changes.get(service).into_iter().flatten().map(change).collect();
        VerdictHistory { observed_seconds: age(self.began_at), changes }
    }
}
