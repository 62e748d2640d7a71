//! Whether what the agent holds of the cluster is up to date.

use std::time::{Duration, Instant};

use crate::model::Lease;

/// How well a copy of some objects follows their source. The core objects, the Pods and the routes each have one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// The first list is under way.
    #[default]
    Pending,
    /// The first list has failed, so there is no copy yet.
    Unavailable(Outage),
    Current,
    /// The copy was complete once, and is no longer kept up to date.
    Stale(Outage),
}

/// A time in which a source cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outage {
    pub since: Instant,
    /// Why the latest attempt to read it failed.
    pub cause: String,
}

impl Freshness {
    pub fn is_current(&self) -> bool {
        *self == Self::Current
    }

    /// Whether a complete list has arrived at least once.
    pub fn has_synced(&self) -> bool {
        matches!(self, Self::Current | Self::Stale(_))
    }

    pub fn outage(&self) -> Option<&Outage> {
        match self {
            Self::Unavailable(outage) | Self::Stale(outage) => Some(outage),
            Self::Pending | Self::Current => None,
        }
    }

    /// Why the objects are not known to be up to date. `None` if they are.
    pub fn why_not_current(&self) -> Option<&str> {
        match self {
            Self::Pending => Some("they have not been listed yet"),
            Self::Unavailable(outage) | Self::Stale(outage) => Some(&outage.cause),
            Self::Current => None,
        }
    }

    /// Notes a failure to read the source. An outage that is under way keeps its start.
    pub(super) fn fail(&mut self, cause: String, now: Instant) {
        let since = self.outage().map_or(now, |outage| outage.since);
        let outage = Outage { since, cause };
        *self = if self.has_synced() { Self::Stale(outage) } else { Self::Unavailable(outage) };
    }
}

/// The time after a lease has lapsed. The agent has been stopped or starved, so a copy that looks current may not be.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CatchUp {
    long_lease_until: Option<Instant>,
    short_lease_until: Option<Instant>,
}

impl CatchUp {
    /// By the end of this time a watch has delivered its backlog, or its connection is known to be dead.
    const LENGTH: Duration = Duration::from_secs(6);

    pub(super) fn begin(&mut self, lapsed: Lease, now: Instant) {
        let until = Some(now + Self::LENGTH);
        match lapsed {
            Lease::Long => self.long_lease_until = until,
            Lease::Short => self.short_lease_until = until,
        }
    }

    /// Forgets a lapse that has been caught up on, so that a later outage is not taken for a part of it.
    pub(super) fn forget_if_over(&mut self, objects: &Freshness, now: Instant) {
        if !self.withholds_long_lease(objects, now) {
            self.long_lease_until = None;
        }
    }

    /// Whether the long lease must not be renewed yet. An outage that begins during the catch-up prolongs it.
    pub fn withholds_long_lease(&self, objects: &Freshness, now: Instant) -> bool {
        self.long_lease_until.is_some_and(|until| now < until || objects.outage().is_some())
    }

    /// Whether the short lease must not be renewed yet.
    pub fn withholds_short_lease(&self, now: Instant) -> bool {
        self.short_lease_until.is_some_and(|until| now < until)
    }

    /// When each catch-up ends, or has ended.
    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        self.long_lease_until.into_iter().chain(self.short_lease_until)
    }
}
