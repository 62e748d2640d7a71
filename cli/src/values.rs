//! Readers of flags' values. Each error says what is accepted.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// The forms of a report that can also be a page.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Html,
}

pub fn duration<const MIN_SECONDS: u64>(text: &str) -> Result<Duration, String> {
    let accepted = Duration::from_secs(MIN_SECONDS)..=Duration::from_secs(24 * 3600);
    let duration = nodepulse_api::parse_duration(text).filter(|duration| accepted.contains(duration));
    duration.ok_or_else(|| format!("expected a duration from {MIN_SECONDS}s to 24h, such as 30s or 5m"))
}
