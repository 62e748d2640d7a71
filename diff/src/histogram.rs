//! Latencies, in buckets that add up across nodes.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// Bucket 0 holds all that is quicker than this, in seconds.
const QUICKEST: f64 = 10e-6;
/// A latency is then known to within 5%.
const BUCKETS_PER_DOUBLING: f64 = 8.0;

/// How many latencies each bucket has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(BTreeMap<u8, u64>);

impl Histogram {
    pub fn record(&mut self, latency: Duration) {
        let bucket = ((latency.as_secs_f64() / QUICKEST).log2() * BUCKETS_PER_DOUBLING).round() as u8;
        *self.0.entry(bucket).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        crate::tally::add_counts(&mut self.0, &other.0);
    }

    pub fn count(&self) -> u64 {
        self.0.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    /// Each bucket's latency in seconds, and the share of all latencies that are no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (f64, f64)> {
        let total = self.count().max(1) as f64;
        self.0.iter().scan(0.0, move |below, (bucket, count)| {
            *below += *count as f64;
            Some((QUICKEST * (f64::from(*bucket) / BUCKETS_PER_DOUBLING).exp2(), *below / total))
        })
    }

    /// The latency in seconds that this share of them do not exceed. `None` if there are none.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        self.cumulative().find(|(_, below)| *below >= share).map(|(seconds, _)| seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_right_to_within_five_percent_also_after_adding() {
        let [mut odd, mut even] = [Histogram::default(), Histogram::default()];
        for millis in 1..=1000 {
            if millis % 2 == 1 { &mut odd } else { &mut even }.record(Duration::from_millis(millis));
        }
        odd.add(&even);
        for share in [0.01, 0.5, 0.99] {
            assert!((odd.quantile(share).unwrap() / share - 1.0).abs() < 0.05, "{share}");
        }
        assert_eq!(Histogram::default().quantile(0.5), None);
    }
}
