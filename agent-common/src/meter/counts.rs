//! What the meter counts for one pod port. None of it is pinned.

use bytemuck::{Pod, Zeroable};

/// Pod ports metered at once.
pub const MAX_METERED: u32 = 1024;
/// A longer wait is taken for a long poll, and is not timed.
const WAIT_MAX_US: u32 = 10_000_000;
/// Four for each power of two, in microseconds.
const BUCKETS: usize = 128;

/// What the start of a pod's reply shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
    Tls,
    Other,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Http1, Self::Http2, Self::Tls, Self::Other];
}

/// Every count wraps around.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Counts {
    pub connections: u32,
    /// By [`Protocol`].
    pub exchanges: [u32; 4],
    /// HTTP/1 responses with a 5xx status.
    pub failures: u32,
    /// Waits that are too long to be timed.
    pub long_waits: u32,
    waits: [u32; BUCKETS],
}

impl Counts {
    #[inline(always)]
    pub fn add_connection(&mut self) {
        increment(&mut self.connections);
    }

    /// An HTTP/1 exchange is timed only if it succeeds, since a refusal is quick however slow the pod is.
    #[inline(always)]
    pub fn add_response(&mut self, first_digit: u8, wait_us: u32) {
        increment(&mut self.exchanges[Protocol::Http1 as usize]);
        match first_digit {
            b'5' => increment(&mut self.failures),
            b'4' => {}
            _ => self.add_wait(wait_us),
        }
    }

    #[inline(always)]
    pub fn add_exchange(&mut self, protocol: Protocol, wait_us: u32) {
        increment(&mut self.exchanges[masked::<4>(protocol as u32)]);
        self.add_wait(wait_us);
    }

    #[inline(always)]
    pub fn add_wait(&mut self, wait_us: u32) {
        if wait_us <= WAIT_MAX_US {
            let wait_us = wait_us.max(4);
            let octave = wait_us.ilog2();
            increment(&mut self.waits[masked::<BUCKETS>(4 * octave + (wait_us >> (octave - 2)) % 4)]);
        } else {
            increment(&mut self.long_waits);
        }
    }

    /// How many waits have been timed.
    pub fn timed(&self) -> u64 {
        self.waits.iter().copied().map(u64::from).sum()
    }

    /// In seconds. `None` if none has been timed.
    pub fn median_wait(&self) -> Option<f64> {
        let lower_bound = |bucket: usize| (1_u64 << (bucket / 4)) as f64 * (1.0 + (bucket % 4) as f64 / 4.0) / 1e6;
        let mut left = self.timed() as f64 / 2.0;
        for (bucket, count) in self.waits.map(f64::from).into_iter().enumerate() {
            if count > 0.0 && count >= left {
                return Some(lower_bound(bucket) + (lower_bound(bucket + 1) - lower_bound(bucket)) * left / count);
            }
            left -= count;
        }
        None
    }

    #[must_use]
    pub fn plus(self, other: &Self) -> Self {
        self.combine(other, u32::wrapping_add)
    }

    /// What has been counted since `earlier`.
    #[must_use]
    pub fn since(self, earlier: &Self) -> Self {
        self.combine(earlier, u32::wrapping_sub)
    }

    fn combine(mut self, other: &Self, operation: fn(u32, u32) -> u32) -> Self {
        type Words = [u32; size_of::<Counts>() / size_of::<u32>()];
        let (own, other): (&mut Words, &Words) = (bytemuck::must_cast_mut(&mut self), bytemuck::must_cast_ref(other));
        own.iter_mut().zip(other).for_each(|(own, other)| *own = operation(*own, *other));
        self
    }
}

impl Default for Counts {
    fn default() -> Self {
        Self::zeroed()
    }
}

#[inline(always)]
fn increment(count: &mut u32) {
    *count = count.wrapping_add(1);
}

/// An index below the power of two `N`, in a form whose bound the verifier can see.
#[inline(always)]
fn masked<const N: usize>(index: u32) -> usize {
    core::hint::black_box(index) as usize % N
}
