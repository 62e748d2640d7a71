//! Randomised waits, so that a cluster's nodes do not send their requests in step.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Waits that double from `first` to `max`, each shortened by [`jitter`].
///
/// backon's own jitter is left off: it lengthens a wait, to as much as twice the maximum.
pub(crate) struct Backoff {
    waits: ExponentialBackoff,
    max: Duration,
}

impl Backoff {
    pub fn new(first: Duration, max: Duration) -> Self {
        let waits = ExponentialBuilder::new().with_min_delay(first).with_max_delay(max).without_max_times().build();
        Self { waits, max }
    }

    pub fn next_wait(&mut self) -> Duration {
        jitter(self.waits.next().unwrap_or(self.max))
    }
}

/// A random time between three quarters of `wait` and all of it.
pub(crate) fn jitter(wait: Duration) -> Duration {
    wait.mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// A random time between a tenth of `wait` and all of it, for a request that one event causes on every node.
pub(crate) fn spread(wait: Duration) -> Duration {
    wait.mul_f64(1.0 - fastrand::f64() * 0.9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_maximum_and_are_only_ever_shortened() {
        for _ in 0..100 {
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
            for full in [500, 1000, 2000, 4000, 8000, 10_000, 10_000].map(Duration::from_millis) {
                let wait = backoff.next_wait();
                assert!((full * 3 / 4..=full).contains(&wait), "{wait:?} for {full:?}");
            }
        }
    }

    #[test]
    fn waits_at_the_maximum_still_vary() {
        let max = Duration::from_secs(1);
        let mut backoff = Backoff::new(max, max);
        let waits: Vec<_> = (0..1000).map(|_| backoff.next_wait().as_millis()).collect();
        assert!(waits.iter().any(|wait| *wait < 800) && waits.iter().any(|wait| *wait > 950));
    }

    #[test]
    fn a_spread_covers_most_of_its_time() {
        let waits: Vec<_> = (0..1000).map(|_| spread(Duration::from_secs(1)).as_millis()).collect();
        assert!(waits.iter().all(|wait| (100..=1000).contains(wait)));
        assert!(waits.iter().any(|wait| *wait < 200) && waits.iter().any(|wait| *wait > 900));
    }
}
