//! The probers of a health port: who checks it, how often, and what each has been told.

use bytemuck::{Pod, Zeroable};

/// Sources that are remembered, counted once for each port that they check. The least recently used one is evicted.
pub const MAX_PROBERS: u32 = 16384;
/// A little more than the longest interval that the clouds' controllers give a health check by default, in nanoseconds.
pub const USUAL_INTERVAL_NS: u64 = 11_000_000_000;
/// Checks that are closer together than this are always one round.
const SHORTEST_INTERVAL_NS: u64 = 20_000_000;

/// The health checks that one source has sent to one port. Times are in nanoseconds of `CLOCK_BOOTTIME`.
///
/// A load balancer may check a port several times in quick succession, once for each of its listeners. That is one round.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Prober {
    pub first_at: u64,
    /// When the last round began.
    pub last_at: u64,
    /// The last gap between two rounds that was longer than usual. It may have been a pause.
    last_long_gap: u64,
    /// The time from one round to the next. Zero while the source has shown no rhythm.
    pub interval: u64,
    /// The rounds in a row that have got 503.
    pub failures: u64,
}

impl Prober {
    /// The record of a source's first check.
    #[inline(always)]
    pub fn new(now: u64, is_healthy: bool) -> Self {
        Self { first_at: now, last_at: now, last_long_gap: 0, interval: 0, failures: (!is_healthy).into() }
    }

    /// Adds a check. Within a round it mostly writes nothing, so that CPUs do not fight over a busy source's record.
    #[inline(always)]
    pub fn note(&mut self, now: u64, is_healthy: bool) {
        if is_healthy && self.failures != 0 {
            self.failures = 0;
        }
        let gap = now.saturating_sub(self.last_at);
        if gap < (self.interval / 4).max(SHORTEST_INTERVAL_NS) {
            return;
        }
        // A long gap may be a pause, or a person who asks again. It is the interval only once it has repeated.
        if gap <= USUAL_INTERVAL_NS || gap.abs_diff(self.last_long_gap) < gap / 8 {
            self.interval = gap;
        }
        if gap > USUAL_INTERVAL_NS {
            self.last_long_gap = gap;
        }
        self.last_at = now;
        self.failures += u64::from(!is_healthy);
    }
}
