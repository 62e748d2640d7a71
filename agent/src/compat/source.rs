//! Former names in [`crate::source`].

#![expect(deprecated, reason = "this module implements the deprecated items")]

use std::time::Duration;

use crate::source::backoff;

/// Waits that double, with jitter so that a cluster's nodes do not retry in step.
#[deprecated(note = "use the `backon` crate")]
#[derive(Clone, Copy)]
pub struct Backoff {
    next: Duration,
    max: Duration,
}

// This cannot be an alias: backon's state is not `Copy`, and cannot be made in a `const`.
impl Backoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { next: first, max }
    }

    pub fn next_wait(&mut self) -> Duration {
        let wait = self.next;
        self.next = (wait * 2).min(self.max);
        backoff::jitter(wait)
    }

    /// Between three quarters of `wait` and all of it.
    pub fn jitter(wait: Duration) -> Duration {
        backoff::jitter(wait)
    }
}

/// Former names in [`crate::source::proxy_ports`].
pub(crate) mod in_proxy_ports {
    #[deprecated(note = "renamed to `ProxyPortPoller`")]
    pub type Asker = crate::source::proxy_ports::ProxyPortPoller;
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::source::Backoff;

    #[test]
    fn the_released_backoff_is_a_constant_whose_waits_double() {
        const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(3));
        let mut backoff = RETRY;
        for full in [1, 2, 3, 3].map(Duration::from_secs) {
            assert!((full * 3 / 4..=full).contains(&backoff.next_wait()));
        }
    }
}
