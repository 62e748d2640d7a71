//! The service proxy's last reply to a question, and how long it holds.

use std::time::{Duration, Instant};

use crate::model::Answer;

/// What the service proxy's own health port says about a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProxyCount {
    /// The local endpoints that the proxy has rules for.
    pub count: u32,
    pub proxy_healthy: bool,
}

impl ProxyCount {
    /// What a healthy proxy says about a Service that has no endpoint on this node.
    pub const NOTHING: Self = Self { count: 0, proxy_healthy: true };
}

impl From<&Answer> for ProxyCount {
    fn from(answer: &Answer) -> Self {
        Self { count: answer.local_endpoints, proxy_healthy: answer.proxy_healthy }
    }
}

/// The last reply to a question that the service proxy is asked over and over. A proxy that cannot be reached still
/// has its rules in the kernel, so that reply holds for a grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastReply<T> {
    value: Option<T>,
    provenance: Provenance,
    unreachable_since: Option<Instant>,
}

/// Where a reply comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Provenance {
    /// The proxy gave it to this agent.
    Received,
    /// The proxy never gave it, but is expected to. Such a reply gets no grace period.
    Presumed,
    /// The proxy gave it to an earlier agent. The grace period runs from then, if that time is known.
    Inherited { received_at: Option<Instant> },
}

impl<T> Default for LastReply<T> {
    fn default() -> Self {
        Self { value: None, provenance: Provenance::Received, unreachable_since: None }
    }
}

impl<T: Copy + PartialEq> LastReply<T> {
    pub(super) fn presumed(value: T) -> Self {
        Self { value: Some(value), provenance: Provenance::Presumed, unreachable_since: None }
    }

    pub(super) fn inherited(value: T, received_at: Option<Instant>) -> Self {
        Self { value: Some(value), provenance: Provenance::Inherited { received_at }, unreachable_since: None }
    }

    pub(super) fn receive(&mut self, value: T) {
        *self = Self { value: Some(value), ..Self::default() };
    }

    /// Notes that the proxy could not be reached.
    pub(super) fn miss(&mut self, now: Instant) {
        *self = Self {
            value: self.value.filter(|_| self.provenance != Provenance::Presumed),
            provenance: Provenance::Received,
            unreachable_since: Some(self.last_contact(now)),
        };
    }

    /// Notes that the proxy could not be reached, and drops its last reply with no grace period.
    pub(super) fn discard(&mut self, now: Instant) {
        self.miss(now);
        self.value = None;
    }

    /// When the proxy was last known to answer.
    pub(crate) fn last_contact(&self, now: Instant) -> Instant {
        match self.provenance {
            Provenance::Inherited { received_at: Some(at) } => at,
            _ => self.unreachable_since.unwrap_or(now),
        }
    }

    /// Whether the proxy has answered this agent's latest question.
    pub(super) fn is_current(&self) -> bool {
        self.value.is_some() && self.provenance == Provenance::Received && !self.is_unreachable()
    }

    /// The last reply, however old.
    pub fn last(&self) -> Option<T> {
        self.value
    }

    /// Whether the latest question got no reply.
    pub(crate) fn is_unreachable(&self) -> bool {
        self.unreachable_since.is_some()
    }

    pub(super) fn unreachable_since(&self) -> Option<Instant> {
        self.unreachable_since
    }

    /// When the last reply stops holding, unless the proxy is reached again.
    pub fn expiry(&self, grace: Duration) -> Option<Instant> {
        self.unreachable_since.map(|since| since + grace)
    }

    /// The last reply, if it still holds.
    pub(crate) fn within_grace(&self, grace: Duration, now: Instant) -> Option<T> {
        let has_expired = self.expiry(grace).is_some_and(|expiry| expiry <= now);
        if has_expired { None } else { self.value }
    }
}
