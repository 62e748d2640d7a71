//! Our initial sequence number, which lets a segment prove that it answers our SYN-ACK.
//!
//! It is `MAC(tuple, epoch) + the peer's initial sequence number`. Until we send data, a segment's `ack - seq` is
//! therefore the MAC less the number of bytes that the peer sent before it.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::layout::{RECENT_COOKIES, Secret, Tuple};

const EPOCH_NS: u64 = 64_000_000_000;

/// The 64-second epoch that a time of the kernel's clock falls in.
#[inline(always)]
pub fn epoch(now_ns: u64) -> u32 {
    (now_ns / EPOCH_NS) as u32
}

/// The keyed hash of a connection in one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac(u64);

impl Mac {
    #[inline(never)]
    pub fn new(secret: &Secret, tuple: &Tuple, epoch: u32) -> Self {
        let mut hasher = SipHasher13::new_with_keys(secret.0[0], secret.0[1]);
        for word in tuple.words() {
            hasher.write_u64(*word);
        }
        hasher.write_u32(epoch);
        Self(hasher.finish())
    }

    /// Our initial sequence number, given the peer's.
    #[inline(always)]
    pub fn cookie(self, peer_isn: u32) -> u32 {
        (self.0 as u32).wrapping_add(peer_isn)
    }

    /// How many bytes the peer sent before a segment. The number is arbitrary unless the segment answers this cookie.
    #[inline(always)]
    pub fn offset(self, seq: u32, ack: u32) -> u32 {
        self.cookie(seq).wrapping_sub(ack)
    }

    /// This connection's index in the table of recently issued cookies.
    #[inline(always)]
    pub fn slot(self) -> u32 {
        (self.0 >> 32) as u32 % RECENT_COOKIES
    }
}
