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
    /// The last word was never said, only expected. It gets no grace.
    presumed: bool,
    silent_since: Option<Instant>,
}

impl<T> Default for Heard<T> {
    fn default() -> Self {
        Self { last: None, presumed: false, silent_since: None }
    }
}

impl<T: Copy + PartialEq> Heard<T> {
    pub(super) fn saying(word: T) -> Self {
        Self { last: Some(word), ..Self::default() }
    }

    pub(super) fn presuming(word: T) -> Self {
        Self { presumed: true, ..Self::saying(word) }
    }

    /// Notes a word, or silence. Says whether that is news.
    pub(super) fn hear(&mut self, word: Option<T>, now: Instant) -> bool {
        let last = self.last.filter(|_| !self.presumed);
        let silent = Self { last, presumed: false, silent_since: self.silent_since.or(Some(now)) };
        let new = word.map_or(silent, Self::saying);
        std::mem::replace(self, new) != new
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
