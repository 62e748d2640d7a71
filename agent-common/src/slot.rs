//! A small table in front of the table of flows, for the connections that the responder has answered.
//!
//! Such a connection must be recognised until its peer closes it, which is usually one round trip later. An array does
//! that for a fraction of what the LRU map costs. A connection whose slot is taken goes to the LRU map, so a collision
//! costs time and loses nothing.

use bytemuck::{Pod, Zeroable};

use crate::layout::{Flow, Tuple};

const SLOT_BITS: u32 = 11;
/// Slots in the table.
pub const SLOTS: u32 = 1 << SLOT_BITS;

/// One answered connection. Every layout version shares the table, so neither this record nor its index ever changes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slot {
    /// Its port is zero in a slot that is empty.
    pub tuple: Tuple,
    pub flow: Flow,
    /// Not zero until the peer has closed the connection.
    pub is_open: u32,
    /// The sequence number of our first byte in each of the connections that had the slot before, the latest first. A
    /// peer sends its FIN again if our acknowledgement is lost.
    pub earlier: [u32; 8],
}

impl Slot {
    /// The index of the only slot that a connection can have.
    #[inline(always)]
    pub fn index(tuple: &Tuple) -> u32 {
        let peer = tuple.peer.0[0] ^ tuple.peer.0[3];
        // Fibonacci hashing. It needs no key: whoever makes slots collide only sends connections to the LRU map.
        let first = (peer ^ u32::from(tuple.port.number)).wrapping_mul(0x9e37_79b9) >> (32 - SLOT_BITS);
        // A peer's ports tend to rise in small steps, on Linux in even ones. Its connections then get slots that are
        // close in memory, and so mostly in the CPU's cache. Odd ports start half a table further.
        (first + tuple.peer_port / 2 + tuple.peer_port % 2 * (SLOTS / 2)) % SLOTS
    }

    /// Gives the slot to a connection that is about to get its response.
    #[inline(always)]
    pub(crate) fn take(&mut self, tuple: &Tuple, flow: &Flow) {
        let [a, b, c, d, e, f, g, _] = self.earlier;
        self.earlier = [self.flow.ours, a, b, c, d, e, f, g];
        self.is_open = 1;
        self.tuple = *tuple;
        self.flow = *flow;
    }

    /// Whether the slot's connection may still send its first FIN, in this cookie epoch.
    #[inline(always)]
    pub(crate) fn is_in_use(&self, epoch: u32) -> bool {
        self.is_open != 0 && self.flow.is_valid_in(epoch)
    }
}
