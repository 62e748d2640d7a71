//! A limit on how often something happens.

use std::time::{Duration, Instant};

/// Spaces events evenly on average, and allows a burst after an idle time (the generic cell rate algorithm).
pub struct RateLimit {
    spacing: Duration,
    /// How far ahead of their even schedule events may run.
    burst: Duration,
    /// When the next event would be due if all events so far had been spaced evenly.
    next_due: Instant,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: Duration) -> Self {
        Self::spaced(Duration::from_secs(1) / per_second.max(1), burst)
    }

    pub fn spaced(spacing: Duration, burst: Duration) -> Self {
        Self { spacing, burst, next_due: Instant::now() }
    }

    /// When the next event may happen, which may be in the past.
    pub fn next_turn(&self) -> Instant {
        self.next_due.checked_sub(self.burst).unwrap_or(self.next_due)
    }

    /// Reserves the next turn, and says when it is.
    pub fn book(&mut self, now: Instant) -> Instant {
        let turn = self.next_turn();
        self.next_due = self.next_due.max(now) + self.spacing;
        turn
    }

    /// Takes a turn if one is free now.
    pub fn allows(&mut self, now: Instant) -> bool {
        let is_free = self.next_turn() <= now;
        if is_free {
            self.book(now);
        }
        is_free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_bounded_however_long_the_idle_time_and_refusals_cost_no_turn() {
        let mut limit = RateLimit::new(10, Duration::from_secs(1));
        let start = Instant::now() + Duration::from_secs(60);
        let mut allowed_after =
            |millis| (0..100).filter(|_| limit.allows(start + Duration::from_millis(millis))).count();
        assert_eq!([0, 99, 100, 400].map(&mut allowed_after), [11, 0, 1, 3]);
    }
}
