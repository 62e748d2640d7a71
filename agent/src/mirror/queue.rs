//! The limits on the copies for one shadow, so that a slow shadow starves no other.

use std::sync::Arc;

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::{channels::ChannelPool, connections::ConnectionPool};

/// Copies that are being sent to one shadow.
const IN_FLIGHT_MAX: usize = 64;
/// The room for a shadow's copies, waiting or in flight. A copy takes one slot for each [`SLOT_BYTES`] or part of that.
const SLOTS: usize = 1024;
const SLOT_BYTES: usize = 24 * 1024;

/// The copies for one shadow, and the connections to it.
pub(super) struct ShadowQueue {
    slots: Arc<Semaphore>,
    in_flight: Semaphore,
    pub connections: Arc<ConnectionPool>,
    pub channels: ChannelPool,
}

impl Default for ShadowQueue {
    fn default() -> Self {
        Self {
            slots: Semaphore::new(SLOTS).into(),
            in_flight: Semaphore::new(IN_FLIGHT_MAX),
            connections: Arc::default(),
            channels: ChannelPool::default(),
        }
    }
}

impl ShadowQueue {
    /// Takes room for a request that holds this many bytes. `None` if the queue is full.
    pub fn admit(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let slots = bytes.div_ceil(SLOT_BYTES).min(SLOTS);
        self.slots.clone().try_acquire_many_owned(slots as u32).ok()
    }

    /// Waits until one more copy may be in flight. `None` if that is not before the deadline.
    pub async fn wait_for_turn(&self, deadline: Instant) -> Option<SemaphorePermit<'_>> {
        let turn = timeout_at(deadline, self.in_flight.acquire()).await.ok()?.ok()?;
        (Instant::now() < deadline).then_some(turn)
    }
}
