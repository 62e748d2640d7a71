//! What a source's record makes of its health checks.

use nodepulse_common::prober::Prober;

/// The interval in milliseconds and the failures, after checks at these milliseconds. A negative time got a 200.
fn after(checks: &[i64]) -> (u64, u64) {
    let nanoseconds = |millis: i64| millis.unsigned_abs() * 1_000_000;
    let mut record = Prober::new(nanoseconds(checks[0]), checks[0] < 0);
    checks[1..].iter().for_each(|&at| record.note(nanoseconds(at), at < 0));
    (record.interval / 1_000_000, record.failures)
}

#[test]
fn failures_count_in_a_row() {
    assert_eq!(after(&[1000, 4000, 7000]), (3000, 3));
    assert_eq!(after(&[1000, -4000, 7000]), (3000, 1));
    assert_eq!(after(&[1000, 4000, -4001]), (3000, 0));
}

#[test]
fn the_checks_of_two_listeners_are_one_round() {
    assert_eq!(after(&[1000, 1001, 11_000, 11_001, 21_000, 22_000]), (10_000, 3));
    assert_eq!(after(&[-1000, -1100, -31_000, -31_100, 61_000, 61_100, 91_000, 91_100]), (30_000, 2));
}

#[test]
fn a_long_gap_is_an_interval_only_once_it_has_repeated() {
    assert_eq!(after(&[1000]), (0, 1));
    assert_eq!(after(&[1000, 31_000]), (0, 2));
    assert_eq!(after(&[1000, 31_000, 200_000]), (0, 3));
    assert_eq!(after(&[1000, 31_000, 61_500]), (30_500, 3));
    assert_eq!(after(&[1000, 4000, 64_000]), (3000, 3));
}

#[test]
fn a_prober_that_speeds_up_is_followed() {
    let checks: Vec<_> = [1000].into_iter().chain((11..=16).map(|second| second * 1000)).collect();
    assert_eq!(after(&checks).0, 1000);
}
