//! When a copy that is timed leaves.
//!
//! The tap's ring is read in batches, and a shadow must not be timed under bursts that production never had. So copies
//! keep the distances that production's responses had, but for the gaps in which a shadow would be idle. Without those,
//! quick requests leave together, and the agent wakes once for all of them.

use std::time::Duration;

use crate::{compare::SLOWER_FACTOR, tap::reader::LONG_PAUSE};

/// A copy that keeps its distance leaves this long after production's response began.
const LAG: Duration = LONG_PAUSE.saturating_add(Duration::from_millis(5));
/// A shorter wait is not worth a timer, which would round it up to this.
const WAIT_MIN: Duration = Duration::from_millis(1);

/// Its times are on the clock of [`crate::kernel::since_boot`].
#[derive(Default)]
pub(super) struct Pace {
    /// When a shadow that is not slower has answered all copies so far.
    busy_until: Duration,
}

impl Pace {
    /// When the copy of a request leaves that production has answered at `answered_at`, after `latency`. `None` is at once.
    pub fn book(&mut self, answered_at: Duration, latency: Duration, now: Duration) -> Option<Duration> {
        let leaves_at = self.busy_until.min(answered_at + LAG).max(now);
        self.busy_until = self.busy_until.max(leaves_at + latency * SLOWER_FACTOR);
        (leaves_at >= now + WAIT_MIN).then_some(leaves_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds that the copies of one batch wait. Production has answered them 5 ms apart.
    fn waits(latency: Duration) -> [u128; 4] {
        let (mut pace, now) = (Pace::default(), Duration::from_secs(100));
        [15, 10, 5, 0].map(|age| {
            let leaves_at = pace.book(now - Duration::from_millis(age), latency, now);
            leaves_at.map_or(0, |at| (at - now).as_millis())
        })
    }

    #[test]
    fn quick_requests_leave_together() {
        assert_eq!(waits(Duration::from_micros(100)), [0; 4]);
    }

    #[test]
    fn a_copy_waits_until_a_shadow_at_half_of_productions_speed_is_free() {
        assert_eq!(waits(Duration::from_millis(2)), [0, 4, 8, 12]);
    }

    #[test]
    fn requests_that_overlapped_in_production_keep_their_distances() {
        assert_eq!(waits(Duration::from_secs(30)), [0, 35, 40, 45]);
    }
}
