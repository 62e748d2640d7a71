//! What the meter needs from the kernel.

use super::{Conversation, Counts};
use crate::layout::{Destination, Secret, Source};

/// The maps and kernel services that the meter uses.
pub trait Host {
    /// Nanoseconds of a steady clock.
    fn now(&self) -> u64;
    /// The key of a connection's hash.
    fn secret(&self) -> Secret;
    /// `false` only if no port with this number is metered.
    fn may_be_metered(&self, number: u16) -> bool;
    fn is_nodes_own(&self, address: &Source) -> bool;
    /// Changes the counts of a pod's port, if that is metered.
    fn count(&self, pod: &Destination, change: impl FnOnce(&mut Counts));
    /// Works on a slot below [`Conversation::SLOTS`].
    fn with_slot(&self, slot: u32, work: impl FnOnce(&mut Conversation));
}
