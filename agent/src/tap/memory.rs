//! Accounting for the memory that captured requests hold, from their first segment until the last consumer drops them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The least that all requests together may hold.
const MEMORY_MIN: usize = 64 << 20;

/// How much the tap captures, in bytes.
#[derive(Clone, Copy)]
pub struct CaptureLimits {
    /// The largest body of one request.
    pub body: usize,
    /// What all requests together may hold.
    pub memory: usize,
}

impl CaptureLimits {
    /// Limits with room for at least two of the largest bodies.
    pub(crate) fn for_body(body: usize) -> Self {
        Self { body, memory: MEMORY_MIN.max(2 * body) }
    }
}

/// A number of bytes that can be reserved. Clones draw on the same bytes.
#[derive(Clone)]
pub(super) struct Budget {
    total: usize,
    free: Arc<Semaphore>,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { total, free: Arc::new(Semaphore::new(total)) }
    }

    /// `None` if fewer bytes are free.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        let permit = self.free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()?;
        Some(Reservation(Some(permit)))
    }

    pub fn reserved(&self) -> usize {
        self.total - self.free.available_permits()
    }
}

/// Bytes taken from a [`Budget`], which gets them back when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Reservation(Option<OwnedSemaphorePermit>);

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    /// Takes over another reservation from the same budget.
    pub(super) fn merge(&mut self, other: Self) {
        match (&mut self.0, other.0) {
            (Some(own), Some(other)) => own.merge(other),
            (None, other) => self.0 = other,
            (Some(_), None) => {}
        }
    }

    pub fn into_permit(self) -> Option<OwnedSemaphorePermit> {
        self.0
    }
}
