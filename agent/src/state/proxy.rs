//! The service proxy's last word on something, and how long it holds.

use std::time::{Duration, Instant};

use crate::model::Answer;

/// What the service proxy's own health port for a Service said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Said {
    pub count: u32,
    pub proxy_healthy: bool,
}

impl Said {
    pub const NOTHING: Self = Self { count: 0, proxy_healthy: true };
}

impl From<&Answer> for Said {
    fn from(answer: &Answer) -> Self {
        Self { count: answer.local_endpoints, proxy_healthy: answer.proxy_healthy }
    }
}

/// A proxy that cannot be reached still has its rules in the kernel, so its last word holds for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heard<T> {
    last: Option<T>,
    origin: Origin,
    silent_since: Option<Instant>,
}

/// Where the last word comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Proxy,
    /// It was never said, only expected, so it gets no grace.
    Presumed,
    /// An earlier agent heard it. Its grace runs from then, if that time is known.
    Inherited(Option<Instant>),
}

impl<T> Default for Heard<T> {
    fn default() -> Self {
        Self { last: None, origin: Origin::Proxy, silent_since: None }
    }
}

impl<T: Copy + PartialEq> Heard<T> {
    pub(super) fn presuming(word: T) -> Self {
        Self { last: Some(word), origin: Origin::Presumed, silent_since: None }
    }

    pub(super) fn inherited(word: T, heard_at: Option<Instant>) -> Self {
        Self { last: Some(word), origin: Origin::Inherited(heard_at), silent_since: None }
    }

    /// Notes a word, or silence. Says whether that is news.
    pub(super) fn hear(&mut self, word: Option<T>, now: Instant) -> bool {
        let new = match word {
            Some(word) => Self { last: Some(word), ..Self::default() },
            None => Self {
                last: self.last.filter(|_| self.origin != Origin::Presumed),
                origin: Origin::Proxy,
                silent_since: Some(self.heard_at(now)),
            },
        };
        std::mem::replace(self, new) != new
    }

    /// When the proxy was last known to answer.
    pub(crate) fn heard_at(&self, now: Instant) -> Instant {
        match self.origin {
            Origin::Inherited(Some(at)) => at,
            _ => self.silent_since.unwrap_or(now),
        }
    }

    /// Whether the proxy has answered this agent's latest question.
    pub(super) fn is_current(&self) -> bool {
        self.last.is_some() && self.origin == Origin::Proxy && !self.is_silent()
    }

    /// Drops the last word without any grace. Says whether that is news.
    pub(super) fn forget(&mut self, now: Instant) -> bool {
        self.last.take().is_some() | self.hear(None, now)
    }

    /// The last word, however old.
    pub fn last(&self) -> Option<T> {
        self.last
    }

    pub fn is_silent(&self) -> bool {
        self.silent_since.is_some()
    }

    /// When the last word stops holding, unless the proxy is heard again.
    pub fn expiry(&self, grace: Duration) -> Option<Instant> {
        self.silent_since.map(|since| since + grace)
    }

    /// The last word, if it still holds.
    pub fn word(&self, grace: Duration, now: Instant) -> Option<T> {
        self.last.filter(|_| self.expiry(grace).is_none_or(|expiry| now < expiry))
    }
}
