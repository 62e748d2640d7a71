use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The kernel programs' clock. It runs on while the machine is suspended, so a lease ends then too.
pub fn since_boot() -> Duration {
    // Every supported kernel has this clock. Zero would give a lease that has already ended.
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}
