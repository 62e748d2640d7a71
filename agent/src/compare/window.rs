//! The pairs of the last half hour.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use nodepulse_diff::Tally;

use super::bucket::{Bucket, Pair};

const LENGTH: Duration = Duration::from_secs(30 * 60);
/// The window slides by this much at a time.
const STEP: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(crate) struct Window {
    /// Each with the time of its first pair, the oldest first.
    buckets: VecDeque<(Instant, Bucket)>,
}

impl Window {
    pub fn record(&mut self, pair: &Pair, now: Instant) {
        self.expire(now);
        if self.buckets.back().is_none_or(|(began, _)| *began + STEP <= now) {
            self.buckets.push_back((now, Bucket::default()));
        }
        if let Some((_, bucket)) = self.buckets.back_mut() {
            bucket.record(pair);
        }
    }

    pub fn tally(&mut self, now: Instant) -> Tally {
        self.expire(now);
        let age = self.buckets.front().map(|(began, _)| now.saturating_duration_since(*began)).unwrap_or_default();
        let mut sum = Tally { seconds: age.as_secs_f64(), ..Tally::default() };
        // The first example of a difference is kept, which this makes a recent one.
        self.buckets.iter().rev().for_each(|(_, bucket)| sum.add(&bucket.tally));
        sum
    }

    fn expire(&mut self, now: Instant) {
        self.buckets.retain(|(began, _)| now < *began + LENGTH);
    }
}
