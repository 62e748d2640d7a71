//! The lengths of the leases, and when they end. All times here are on the clock of [`crate::kernel::since_boot`].

use std::time::Duration;

use crate::model::Lease;

/// How long the responder answers on after a renewal.
#[derive(Clone, Copy)]
pub struct Leases {
    pub long: Duration,
    /// `None` if every port gets the long lease.
    pub short: Option<Duration>,
}

impl Leases {
    /// How often the leases must be renewed. A renewal also sets the `Date` header, so it is at least every second.
    pub(super) fn renewal_period(&self) -> Duration {
        (self.long / 4).min(Duration::from_secs(1))
    }
}

/// When each lease that the agent means to renew would end. `None` for one that it is letting run out.
#[derive(Clone, Copy, Default)]
pub(super) struct Deadlines {
    pub long: Option<Duration>,
    pub short: Option<Duration>,
}

impl Deadlines {
    /// The longest lease that has ended though the agent meant to renew it.
    pub fn lapsed(&self, now: Duration) -> Option<Lease> {
        let has_passed = |deadline: Option<Duration>| deadline.is_some_and(|deadline| deadline <= now);
        if has_passed(self.long) {
            Some(Lease::Long)
        } else if has_passed(self.short) {
            Some(Lease::Short)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_lease_is_renewed_four_times_in_its_length_and_at_least_every_second() {
        let period = |long| Leases { long, short: None }.renewal_period();
        assert_eq!([2 * SECOND, 4 * SECOND, 300 * SECOND].map(period), [SECOND / 2, SECOND, SECOND]);
    }

    #[test]
    fn the_longest_lease_that_has_ended_is_the_one_that_has_lapsed() {
        let deadlines = Deadlines { long: Some(30 * SECOND), short: Some(5 * SECOND) };
        let lapsed = [4, 5, 29, 30].map(|seconds| deadlines.lapsed(seconds * SECOND));
        assert_eq!(lapsed, [None, Some(Lease::Short), Some(Lease::Short), Some(Lease::Long)]);
    }

    #[test]
    fn a_lease_that_is_left_to_run_out_does_not_lapse() {
        assert_eq!(Deadlines::default().lapsed(60 * SECOND), None);
        assert_eq!(Deadlines { long: Some(30 * SECOND), short: None }.lapsed(10 * SECOND), None);
    }
}
