//! A limit on how often something happens.

use std::time::{Duration, Instant};

/// Spaces events evenly on average, and lets time that went unused pay for a burst.
pub struct RateLimit {
    spacing: Duration,
    burst: Duration,
    /// When all that has been spent is earned back.
    spent_until: Instant,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: Duration) -> Self {
        Self { spacing: Duration::from_secs(1) / per_second.max(1), burst, spent_until: Instant::now() }
    }

    /// When the next event may happen, which may be in the past.
    pub fn next_turn(&self) -> Instant {
        self.spent_until.checked_sub(self.burst).unwrap_or(self.spent_until)
    }

    /// Books the next turn, and says when it is.
    pub fn book(&mut self, now: Instant) -> Instant {
        let turn = self.next_turn();
        self.spent_until = self.spent_until.max(now) + self.spacing;
        turn
    }

    /// Takes a turn if one is free now.
    pub fn allows(&mut self, now: Instant) -> bool {
        self.next_turn() <= now && self.book(now) <= now
    }
}
