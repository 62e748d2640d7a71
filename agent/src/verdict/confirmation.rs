//! Confirming a Service's endpoints with the service proxy. A proxy publishes a count on its own health port only after
//! it has written its rules, so a 200 waits for that count.

use std::{net::IpAddr, time::Instant};

use super::{count::Count, weight::Weight};
use crate::{
    model::{Family, Port},
    state::{History, KnownService, LastReply, ProxyCount, State},
};

/// Which of the service proxy's own health ports to ask, where, and how often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub port: Port,
    pub addresses: Vec<IpAddr>,
    pub pace: Pace,
}

/// How often one of the service proxy's ports is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// At once, since the port has never been asked.
    First,
    /// Often, until the port says what we expect.
    Until(ProxyCount),
    /// Steadily, since the port is our source of counts or is being compared with.
    Follow,
    /// Very often, since the port counts an endpoint but may be about to count none.
    #[doc(hidden)]
    Closely,
    /// Seldom, since the port agrees with us.
    Seldom,
}

/// What the service proxy's own port adds to an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confirmation {
    NotNeeded,
    /// The port has given no reply that still holds.
    Missing,
    Counts(ProxyCount),
}

/// The service proxy, as it concerns one family of one Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProxyView {
    /// The proxy does not answer, so it writes no rules either.
    pub is_away: bool,
    pub confirmation: Confirmation,
    /// The proxy's own port, if it is asked.
    asked_port: Option<Port>,
    /// When the last reply of a port that cannot be reached stops holding.
    grace_ends: Option<Instant>,
    /// Until when the proxy may be about to apply a gap in the endpoints that is over for us.
    gap_passes: Option<Instant>,
}

impl ProxyView {
    /// `port` is the health port, if the agent may answer it.
    pub(super) fn new(state: &State, service: KnownService, port: Option<Port>, now: Instant) -> Self {
        let mut view = Self {
            is_away: port.is_some() && state.proxy.reply().is_unreachable(),
            confirmation: Confirmation::NotNeeded,
            asked_port: port.filter(|port| state.needs_proxy_port(service, Family::of_port(*port))),
            grace_ends: None,
            gap_passes: None,
        };
        // An observer asks only to compare, so its own answer must not depend on the reply.
        let Some(port) = view.asked_port.filter(|_| !state.settings.observe) else { return view };

        let (history, grace) = (state.history(service.key()), state.settings.proxy_grace);
        let reply = history.proxy_port(port);
        view.is_away |= reply.is_some_and(LastReply::is_unreachable);
        view.confirmation = match reply.and_then(|reply| reply.within_grace(grace, now)) {
            Some(count) => Confirmation::Counts(count),
            None => Confirmation::Missing,
        };
        view.grace_ends = reply.and_then(|reply| reply.expiry(grace)).filter(|at| now < *at);
        view.gap_passes = history.gap_may_reach_proxy_until(Family::of_port(port)).filter(|at| now < *at);
        view
    }

    /// When this view changes without any input.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.grace_ends.into_iter().chain(self.gap_passes).min()
    }

    /// Whether the proxy's own port calls the proxy unhealthy.
    pub(super) fn reports_unhealthy(&self) -> bool {
        matches!(self.confirmation, Confirmation::Counts(counted) if !counted.proxy_healthy)
    }

    /// Our `own` weight, corrected by the proxy's count. The proxy has no rules for a Service that it does not count at
    /// all, and while our objects are stale it may know better than we do.
    pub(super) fn correct(&self, state: &State, own: &Count) -> Weight {
        let Confirmation::Counts(ProxyCount { count, .. }) = self.confirmation else { return own.weight };
        // The last count of a proxy that is away can only take endpoints away.
        let differs = if self.is_away { count < own.weight.count } else { count != own.ready };
        let knows_better = state.is_stale() && differs;
        if count > 0 && !knows_better {
            return own.weight;
        }
        // The endpoints that the proxy has dropped are likely those that fail our pod probes.
        let less_vetoes = count.saturating_sub(own.vetoes.removed.len() as u32);
        own.weight.with_count(less_vetoes.max(count.min(own.weight.count)))
    }

    /// What to ask the proxy's port, which should come to say `expected`. `None` if it is not asked.
    pub(super) fn question(
        &self,
        state: &State,
        history: &History,
        own: &Count,
        expected: ProxyCount,
    ) -> Option<Question> {
        let port = self.asked_port?;
        let family = Family::of_port(port);
        let rules_are_known =
            self.gap_passes.is_none() && own.unconfirmed.is_empty() && !history.may_have_unconfirmed_rules(family);
        let pace = match history.proxy_port(port) {
            None => Pace::First,
            Some(reply) => {
                let current = if reply.is_unreachable() { None } else { reply.last() };
                if self.gap_passes.is_some() && current.is_some_and(|current| current.count > 0) {
                    Pace::Closely
                } else if state.is_stale() || state.settings.observe {
                    Pace::Follow
                } else if current == Some(expected) && rules_are_known {
                    Pace::Seldom
                } else {
                    Pace::Until(expected)
                }
            }
        };
        Some(Question { port, addresses: state.proxy_addresses(family), pace })
    }
}
