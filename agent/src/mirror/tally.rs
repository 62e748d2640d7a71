//! What has become of each Service's sampled requests.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::watch;

use super::Outcome;
use crate::{kernel::Losses, model::Key};

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// A request that several mirrors take counts once for each.
    pub sampled: u64,
    /// By shadow, which is empty for a request that ended before one was chosen.
    pub outcomes: BTreeMap<(Arc<str>, Outcome), u64>,
}

/// Clones count together.
#[derive(Clone, Default)]
pub struct Tally {
    sheet: Arc<Mutex<Sheet>>,
    fault: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Sheet {
    services: BTreeMap<Key, Counts>,
    losses: Option<Losses>,
}

/// A sampled request that has not ended yet.
#[must_use]
pub(super) struct Ticket {
    tally: Tally,
    service: Key,
    shadow: Arc<str>,
}

impl Ticket {
    pub fn close(self, outcome: Outcome) {
        if let Some(counts) = self.tally.sheet().services.get_mut(&self.service) {
            *counts.outcomes.entry((self.shadow, outcome)).or_default() += 1;
        }
    }
}

impl Tally {
    pub fn new(losses: Losses) -> Self {
        let tally = Self::default();
        tally.set_losses(losses);
        tally
    }

    pub(crate) fn set_losses(&self, losses: Losses) {
        self.sheet().losses = Some(losses);
    }

    /// The counts of every Service that has had a request sampled.
    pub(crate) fn all(&self) -> Vec<(Key, Counts)> {
        let sheet = self.sheet();
        sheet
            .services
            .iter()
            .filter(|(_, counts)| counts.sampled > 0)
            .map(|(key, counts)| (key.clone(), counts.clone()))
            .collect()
    }

    pub fn counts(&self, service: &Key) -> Counts {
        self.sheet().services.get(service).cloned().unwrap_or_default()
    }

    pub fn lost_segments(&self) -> u64 {
        self.sheet().losses.as_ref().map_or(0, Losses::count)
    }

    /// Why the tap is not where it should be.
    pub fn fault(&self) -> Option<String> {
        self.fault.borrow().clone()
    }

    /// Each change of [`Tally::fault`].
    pub(crate) fn faults(&self) -> watch::Receiver<Option<String>> {
        self.fault.subscribe()
    }

    pub(crate) fn set_fault(&self, fault: Option<String>) {
        self.fault.send_if_modified(|old| std::mem::replace(old, fault.clone()) != fault);
    }

    pub(super) fn set_services(&self, keys: &BTreeSet<Key>) {
        let services = &mut self.sheet().services;
        *services = keys.iter().map(|key| (key.clone(), services.remove(key).unwrap_or_default())).collect();
    }

    pub(super) fn open(&self, service: &Key, shadow: Arc<str>) -> Ticket {
        if let Some(counts) = self.sheet().services.get_mut(service) {
            counts.sampled += 1;
        }
        Ticket { tally: self.clone(), service: service.clone(), shadow }
    }

    fn sheet(&self) -> MutexGuard<'_, Sheet> {
        self.sheet.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
