//! Counting the failures of both sides, and judging them.

use std::{
    fmt,
    iter::Sum,
    ops::Range,
    time::{Duration, Instant, SystemTime},
};

use super::{
    Event,
    balancer::{CHECK_INTERVAL, Side},
    event::Change,
};
use crate::load::Round;

/// The time from one pair of requests to the next.
pub(super) const PERIOD: Duration = Duration::from_millis(20);

/// Two requests that were sent at the same moment.
pub(super) struct Pair {
    pub sent: Instant,
    pub failed_alone: bool,
    pub failed_with_agent: bool,
}

impl From<Round> for Pair {
    fn from(Round { sent, failed }: Round) -> Self {
        Self {
            sent,
            failed_alone: failed[Side::ProxyAlone as usize],
            failed_with_agent: failed[Side::WithAgent as usize],
        }
    }
}

/// An event, and when it took place.
pub(super) struct PlayedEvent {
    pub event: Event,
    /// The span whose requests count: from the event's start until the cluster had recovered.
    pub during: Range<Instant>,
    /// When the manual lets the agent's answers be out of date, if at all.
    pub bound: Option<Range<Instant>>,
}

impl PlayedEvent {
    /// What HAProxy logged during the event, to find the cause of an excess.
    fn timeline(&self, balancer_log: &str) -> String {
        /// A request is logged when it has timed out.
        const LATEST_ENTRY: Duration = Duration::from_secs(3);
        let on_clock = |at: Instant| SystemTime::now() - at.elapsed();
        let text = |time: SystemTime| humantime::format_rfc3339_millis(time).to_string();
        let span = text(on_clock(self.during.start))..text(on_clock(self.during.end) + LATEST_ENTRY);
        let entries: Vec<_> = balancer_log.lines().filter(|line| span.contains(&(*line).to_owned())).collect();
        let bound = self.bound.as_ref().map(|bound| format!(", with a bound until {}", text(on_clock(bound.end))));
        format!("{} began at {}{}\n{}", self.event, span.start, bound.unwrap_or_default(), entries.join("\n"))
    }
}

/// The requests of one event or of several, and how many of them failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests to each side.
    pub sent: usize,
    /// Failures with kube-proxy alone.
    pub alone: usize,
    /// Failures with the agent beside kube-proxy.
    pub beside: usize,
    /// The agent's extra failures that fell within a documented bound. An unused bound excuses nothing else.
    pub within_bound: usize,
    /// The agent's extra failures that cannot be told from chance: see [`Counts::chance`].
    pub by_chance: usize,
    /// The agent's extra failures that nothing accounts for. The first promise is that there are none. It is counted
    /// for each event, so what the agent saves in one hides no loss in another.
    pub excess: usize,
}

impl Counts {
    fn of(played: &PlayedEvent, pairs: &[Pair]) -> Self {
        let all = Self::raw(&played.during, pairs);
        let while_outdated = played.bound.as_ref().map_or(0, |bound| Self::raw(bound, pairs).excess);
        // After the API server's outage a pod can end before its EndpointSlice says so, and neither side can know. If
        // the other node is drained as the test has asked, that pod had all the requests instead of half.
        let moved_by_drain =
            if played.event.change == Change::Rollout && played.event.fault.stops_api() { all.alone } else { 0 };
        let within_bound = (while_outdated + moved_by_drain).min(all.excess);
        let by_chance = (all.excess - within_bound).min(all.chance(played.event.change));
        Self { within_bound, by_chance, excess: all.excess - within_bound - by_chance, ..all }
    }

    /// How far two sides that get the same answers may differ. Nothing, unless kube-proxy alone fails requests too.
    fn chance(&self, change: Change) -> usize {
        if self.alone == 0 {
            return 0;
        }
        // The sides check a node at different moments, so they take it out up to one interval apart.
        let per_interval = CHECK_INTERVAL.div_duration_f64(PERIOD).round() as usize;
        // Where outdated rules have a live pod and a dead one, iptables picks one at random for each request.
        let deviation = if change == Change::Scaling { ((self.alone + self.beside) as f64 / 2.0).sqrt() } else { 0.0 };
        per_interval.max((4.0 * deviation) as usize)
    }

    /// The counts of the requests that were sent in a span of time, with every extra failure taken for an excess.
    fn raw(span: &Range<Instant>, pairs: &[Pair]) -> Self {
        let sent = || pairs.iter().filter(|pair| span.contains(&pair.sent));
        let alone = sent().filter(|pair| pair.failed_alone).count();
        let beside = sent().filter(|pair| pair.failed_with_agent).count();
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
            by_chance: sum.by_chance + next.by_chance,
            excess: sum.excess + next.excess,
        })
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sent, alone, beside, within_bound, by_chance, excess } = self;
        write!(f, "{sent:>8} {alone:>10} {beside:>10} {within_bound:>8} {by_chance:>9} {excess:>7}")
    }
}

/// How one seed went.
pub struct Report {
    seed: u64,
    events: Vec<(PlayedEvent, Counts)>,
    balancer_log: String,
}

impl Report {
    /// The titles of the columns in which [`Counts`] print, after a label of 28 characters.
    pub const COLUMNS: &str = "requests kube-proxy with agent in bound by chance  excess";

    pub(super) fn new(seed: u64, played: Vec<PlayedEvent>, pairs: &[Pair], balancer_log: String) -> Self {
        let counts: Vec<_> = played.iter().map(|played| Counts::of(played, pairs)).collect();
        Self { seed, events: played.into_iter().zip(counts).collect(), balancer_log }
    }

    pub fn total(&self) -> Counts {
        self.events.iter().map(|(_, counts)| *counts).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<28}{}", format!("seed {}", self.seed), Self::COLUMNS)?;
        for (PlayedEvent { event, .. }, counts) in &self.events {
            writeln!(f, "{event:<28}{counts}")?;
        }
        writeln!(f, "{:<28}{}", "total", self.total())?;
        for (played, _) in self.events.iter().filter(|(_, counts)| counts.excess > 0) {
            writeln!(f, "\n{}", played.timeline(&self.balancer_log))?;
        }
        Ok(())
    }
}
