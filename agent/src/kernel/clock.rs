use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// The kernel programs' clock. It runs on while the machine is suspended, so a lease ends then too.
pub fn since_boot() -> Duration {
    // Every supported kernel has this clock. Zero would give a lease that has already ended.
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

/// A past moment as the maps store it: in nanoseconds since boot, or 0 for none.
pub(super) fn to_stored(at: Option<Instant>) -> u64 {
    at.map_or(0, |at| since_boot().saturating_sub(at.elapsed()).as_nanos() as u64)
}

pub(super) fn from_stored(nanoseconds: u64) -> Option<Instant> {
    let age = since_boot().saturating_sub(Duration::from_nanos(nanoseconds));
    Instant::now().checked_sub(age).filter(|_| nanoseconds != 0)
}
