//! Counting the failures of both sides, and judging them.

use std::{
    fmt,
    iter::Sum,
    ops::Range,
    time::{Instant, SystemTime},
};

use super::{
    Event,
    balancer::CHECK_INTERVAL,
    load::{PERIOD, Pair},
};

/// When an event took place.
pub(super) struct Played {
    pub event: Event,
    /// From its start until the cluster had settled.
    pub during: Range<Instant>,
    /// When the manual lets the agent's answers be out of date, if at all.
    pub bound: Option<Range<Instant>>,
    /// What HAProxy logged meanwhile.
    pub balancer_log: Vec<String>,
}

impl Played {
    /// All that is known of its course, to find the cause of an excess.
    fn timeline(&self) -> String {
        let clock = |at: Instant| humantime::format_rfc3339_millis(SystemTime::now() - at.elapsed());
        let bound = self.bound.as_ref().map(|bound| format!(", with a bound until {}", clock(bound.end)));
        let title = format!("{} began at {}{}", self.event, clock(self.during.start), bound.unwrap_or_default());
        format!("{title}\n{}", self.balancer_log.join("\n"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests to each side.
    pub sent: usize,
    /// Failures with kube-proxy alone.
    pub alone: usize,
    /// Failures with the agent beside it.
    pub beside: usize,
    /// The agent's extra failures that fell within a documented bound. A bound that is not used up excuses nothing else.
    pub within_bound: usize,
    /// The agent's extra failures that cannot be told from chance. The two sides check a node at different moments, so
    /// they take it out up to one interval apart. This applies only where kube-proxy alone fails requests too.
    pub within_interval: usize,
    /// The agent's extra failures that nothing accounts for. The first promise is that there are none. It is counted
    /// for each event, so what the agent saves in one hides no loss in another.
    pub excess: usize,
}

impl Counts {
    fn of(played: &Played, pairs: &[Pair]) -> Self {
        let all = Self::raw(&played.during, pairs);
        let within_bound = played.bound.as_ref().map_or(0, |bound| Self::raw(bound, pairs).excess).min(all.excess);
        let per_interval = if all.alone > 0 { CHECK_INTERVAL.div_duration_f64(PERIOD).round() as usize } else { 0 };
        let within_interval = (all.excess - within_bound).min(per_interval);
        Self { within_bound, within_interval, excess: all.excess - within_bound - within_interval, ..all }
    }

    /// Of the requests that were sent in a span of time, with no allowance.
    fn raw(span: &Range<Instant>, pairs: &[Pair]) -> Self {
        let sent = || pairs.iter().filter(|pair| span.contains(&pair.sent));
        let alone = sent().filter(|pair| pair.failed_alone).count();
        let beside = sent().filter(|pair| pair.failed_beside).count();
        Self { sent: sent().count(), alone, beside, excess: beside.saturating_sub(alone), ..Self::default() }
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, next| Self {
            sent: sum.sent + next.sent,
            alone: sum.alone + next.alone,
            beside: sum.beside + next.beside,
            within_bound: sum.within_bound + next.within_bound,
            within_interval: sum.within_interval + next.within_interval,
            excess: sum.excess + next.excess,
        })
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sent, alone, beside, within_bound, within_interval, excess } = self;
        write!(f, "{sent:>8} {alone:>10} {beside:>10} {within_bound:>8} {within_interval:>11} {excess:>7}")
    }
}

/// How one seed went.
pub struct Report {
    seed: u64,
    events: Vec<(Played, Counts)>,
}

impl Report {
    /// The titles of the columns in which [`Counts`] print, after a label of 28 characters.
    pub const COLUMNS: &str = "requests kube-proxy with agent in bound in interval  excess";

    pub(super) fn new(seed: u64, played: Vec<Played>, pairs: &[Pair]) -> Self {
        let counts: Vec<_> = played.iter().map(|played| Counts::of(played, pairs)).collect();
        Self { seed, events: played.into_iter().zip(counts).collect() }
    }

    pub fn total(&self) -> Counts {
        self.events.iter().map(|(_, counts)| *counts).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<28}{}", format!("seed {}", self.seed), Self::COLUMNS)?;
        for (Played { event, .. }, counts) in &self.events {
            writeln!(f, "{event:<28}{counts}")?;
        }
        writeln!(f, "{:<28}{}", "total", self.total())?;
        for (played, _) in self.events.iter().filter(|(_, counts)| counts.excess > 0) {
            writeln!(f, "\n{}", played.timeline())?;
        }
        Ok(())
    }
}
