//! What has become of each Service's sampled requests.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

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
pub struct Tally(Arc<Mutex<Sheet>>);

#[derive(Default)]
struct Sheet {
    services: BTreeMap<Key, Counts>,
    losses: Option<Losses>,
    fault: Option<String>,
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
        Self(Arc::new(Mutex::new(Sheet { losses: Some(losses), ..Sheet::default() })))
    }

    pub fn counts(&self, service: &Key) -> Counts {
        self.sheet().services.get(service).cloned().unwrap_or_default()
    }

    pub fn lost_segments(&self) -> u64 {
        self.sheet().losses.as_ref().map_or(0, Losses::count)
    }

    /// Why the tap is not where it should be.
    pub fn fault(&self) -> Option<String> {
        self.sheet().fault.clone()
    }

    /// Says whether that is news.
    pub(super) fn set_fault(&self, fault: Option<String>) -> bool {
        std::mem::replace(&mut self.sheet().fault, fault.clone()) != fault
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
