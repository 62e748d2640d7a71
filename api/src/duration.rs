//! Durations, as annotations, queries and flags write them.

use std::time::Duration;

/// Reads such text as `30s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // humantime panics on a sum of exactly 2⁶⁴ seconds, which text this short, with numbers this small, cannot reach.
    let is_modest = text.len() <= 64 && text.split(|c: char| c.is_ascii_alphabetic()).all(|number| number.len() <= 11);
    is_modest.then(|| humantime::parse_duration(text).ok()).flatten()
}
