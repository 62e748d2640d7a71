//! The clock that the agent shares with the kernel programs.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// The kernel programs' clock. It runs on while the machine is suspended, so a lease ends then too.
pub fn since_boot() -> Duration {
    // Every supported kernel has this clock. Zero would give a lease that has already ended.
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

/// When a lease of this length ends if it starts now, in nanoseconds since boot.
pub(super) fn deadline_after(length: Duration) -> anyhow::Result<u64> {
    deadline_at(since_boot() + length)
}

/// A time since boot, in nanoseconds.
pub(super) fn deadline_at(ends_at: Duration) -> anyhow::Result<u64> {
    Ok(u64::try_from(ends_at.as_nanos())?)
}

/// A past moment as the maps store it: in nanoseconds since boot, or 0 for none.
pub(super) fn to_stored(at: Option<Instant>) -> u64 {
    at.map_or(0, |at| since_boot().saturating_sub(at.elapsed()).as_nanos() as u64)
}

/// The moment that [`to_stored`] was given.
pub(super) fn from_stored(nanoseconds: u64) -> Option<Instant> {
    if nanoseconds == 0 {
        return None;
    }
    let age = since_boot().saturating_sub(Duration::from_nanos(nanoseconds));
    Instant::now().checked_sub(age)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_moment_is_stored_as_zero() {
        assert_eq!(to_stored(None), 0);
        assert_eq!(from_stored(0), None);
    }

    #[test]
    fn a_stored_moment_keeps_its_age() {
        let age = Duration::from_secs(5);
        let restored = from_stored(to_stored(Some(Instant::now() - age))).unwrap();
        assert!(restored.elapsed().abs_diff(age) < Duration::from_secs(2), "{:?}", restored.elapsed());
    }
}
