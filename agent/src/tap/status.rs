//! How the tap is doing, for the engine and the metrics.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::sync::watch;

use super::http2::Statistics;
use crate::kernel::Losses;

/// A task that can fail and be restarted on its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    /// The kernel programs, and the task that reads their ring.
    Tap,
    Mirror,
}

/// The faults and losses of the tap, across its restarts. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct TapStatus {
    faults: watch::Sender<BTreeMap<Component, String>>,
    /// `None` until the programs are loaded.
    losses: Arc<Mutex<Option<Losses>>>,
    http2: watch::Sender<Statistics>,
}

impl TapStatus {
    /// Why a consumer does not get what it asked for. The tap's own fault comes before a consumer's.
    pub fn fault(&self) -> Option<String> {
        self.faults.borrow().values().next().cloned()
    }

    /// Signals each change of a component's fault.
    pub(super) fn changes(&self) -> watch::Receiver<BTreeMap<Component, String>> {
        self.faults.subscribe()
    }

    pub fn set_fault(&self, component: Component, error: &anyhow::Error) {
        let fault = format!("{error:#}");
        self.faults.send_if_modified(|faults| faults.insert(component, fault.clone()) != Some(fault));
    }

    pub fn clear_fault(&self, component: Component) {
        self.faults.send_if_modified(|faults| faults.remove(&component).is_some());
    }

    /// Sampled segments that the kernel's ring had no room for.
    pub fn lost_segments(&self) -> u64 {
        self.losses.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map_or(0, Losses::count)
    }

    pub fn http2(&self) -> watch::Ref<'_, Statistics> {
        self.http2.borrow()
    }

    /// Takes the connections as they are now, and adds the limits that have been met since the last call.
    pub(super) fn update_http2(&self, new: Statistics) {
        self.http2.send_modify(|own| {
            own.connections = new.connections;
            new.limits.into_iter().for_each(|(limit, count)| *own.limits.entry(limit).or_default() += count);
        });
    }

    pub fn set_losses(&self, losses: Losses) {
        *self.losses.lock().unwrap_or_else(PoisonError::into_inner) = Some(losses);
    }
}
