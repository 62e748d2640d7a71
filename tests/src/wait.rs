//! Waiting for conditions.

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(20);

/// Waits until `observe` gives `expected`. The limit only ends a test that has failed.
#[track_caller]
pub fn eventually<T: PartialEq + Debug>(what: &str, expected: T, observe: impl FnMut() -> T) {
    eventually_within(Duration::from_secs(90), what, expected, observe);
}

/// Waits until `observe` gives `expected`, and fails if that takes longer than `limit`.
#[track_caller]
pub fn eventually_within<T: PartialEq + Debug>(
    limit: Duration,
    what: &str,
    expected: T,
    mut observe: impl FnMut() -> T,
) {
    let started = Instant::now();
    loop {
        let seen = observe();
        if seen == expected {
            return;
        }
        assert!(started.elapsed() < limit, "{what}: after {limit:?}\nexpected {expected:?}\n     saw {seen:?}");
        sleep(POLL);
    }
}

/// Checks that `observe` gives `expected` from now until a span of time has passed.
#[track_caller]
pub fn throughout<T: PartialEq + Debug>(span: Duration, what: &str, expected: T, mut observe: impl FnMut() -> T) {
    let started = Instant::now();
    loop {
        let elapsed = started.elapsed();
        assert_eq!(observe(), expected, "{what}: after {elapsed:?}");
        if elapsed >= span {
            return;
        }
        sleep(POLL);
    }
}
