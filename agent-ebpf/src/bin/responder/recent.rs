//! What each CPU remembers of its last health check. A connection's four segments tend to follow each other on one CPU,
//! and all need the time, the same look-ups and the same MAC.

#![expect(unsafe_code, reason = "the clocks are read through kernel helpers")]

use aya_ebpf::{
    helpers::{bpf_jiffies64, bpf_ktime_get_boot_ns},
    maps::lpm_trie::Key,
};
use bytemuck::must_cast_ref;
use nodepulse_common::{
    cookie::Mac,
    layout::{Destination, Source, Tuple},
    wire::{Segment, flag},
};

use crate::maps::{CONTROL, DESTINATIONS, LEASE, SECRET, SOURCES};

#[repr(C)]
pub struct Recent {
    destination: Found,
    source: Found,
    tuple: Tuple,
    /// The MAC of `tuple` in `epoch`.
    mac: Mac,
    epoch: u32,
    /// The last reading of the clock, and the jiffy that it was made in.
    now: u64,
    jiffy: u64,
}

#[inline(always)]
pub fn read_clock() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_boot_ns() }
}

impl Recent {
    /// The time, which is up to one jiffy old for a segment that continues the last connection. Any other connection may
    /// have had its cookie from a CPU that was already in the next epoch. The kernel's coarse clock is no use here, since
    /// it never makes up the time for which the machine was suspended.
    #[inline(always)]
    pub fn arrival_time(&mut self, segment: &Segment) -> u64 {
        // SAFETY: the helper has no preconditions.
        let jiffy = unsafe { bpf_jiffies64() };
        if segment.has(flag::SYN) || self.jiffy != jiffy || !self.tuple.is(&segment.tuple) {
            self.now = read_clock();
            self.jiffy = jiffy;
        }
        self.now
    }

    #[inline(always)]
    pub fn is_destination(&mut self, destination: &Destination) -> bool {
        self.destination.has(must_cast_ref(destination), || DESTINATIONS.get_ptr(destination).is_some())
    }

    #[inline(always)]
    pub fn is_source(&mut self, source: &Source) -> bool {
        self.source.has(must_cast_ref(source), || SOURCES.get(Key::new(Source::BITS, *source)).is_some())
    }

    /// The secret never changes once programs are attached, so a MAC stays right.
    #[inline(always)]
    pub fn mac(&mut self, tuple: &Tuple, epoch: u32) -> Option<Mac> {
        if self.epoch != epoch || !self.tuple.is(tuple) {
            self.mac = Mac::new(SECRET.get(0)?, tuple, epoch);
            self.tuple = *tuple;
            self.epoch = epoch;
        }
        Some(self.mac)
    }
}

/// The key that was last found in a map.
#[repr(C)]
struct Found {
    /// The [`version`] of the maps at that time.
    version: u64,
    key: [u32; 5],
}

impl Found {
    /// Whether a map has `key`. It is asked through `look_up` unless it had that key last time, and is unchanged.
    #[inline(always)]
    fn has(&mut self, key: &[u32; 5], look_up: impl FnOnce() -> bool) -> bool {
        let version = version();
        let difference = self.key.iter().zip(key).fold(0, |bits, (own, other)| bits | own ^ other);
        if difference == 0 && self.version == version {
            return true;
        }
        let is_found = look_up();
        if is_found {
            *self = Self { version, key: *key };
        }
        is_found
    }
}

/// Changes when a destination or a source has been removed. Release 0.1.0 leaves the generation alone, but it too
/// renews the lease after it has changed the maps.
#[inline(always)]
fn version() -> u64 {
    let generation = CONTROL.get(0).map_or(0, |control| control.generation);
    generation.wrapping_add(LEASE.get(0).map_or(0, |lease| lease.deadline))
}
