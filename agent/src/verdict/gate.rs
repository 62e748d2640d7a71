//! What the service proxy's own health port says about a Service, and how often it must be asked.

use std::{net::IpAddr, time::Instant};

use crate::{
    model::{Family, Key, Port},
    state::{Heard, Said, State},
};

/// What to ask the service proxy's own health port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub port: Port,
    pub addresses: Vec<IpAddr>,
    pub pace: Pace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It has never been asked.
    First,
    /// It does not say what we expect yet.
    Until(Said),
    /// It is our source of counts, or is being compared with.
    Follow,
    /// It counts an endpoint, but may be about to count none.
    #[doc(hidden)]
    Closely,
    /// It agrees with us.
    Seldom,
}

/// The service proxy's part in an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    /// Its word is not needed.
    Unasked,
    /// It has said nothing that still holds.
    NoWord,
    Says(Said),
}

impl Gate {
    pub(super) fn read(state: &State, service: &Key, port: Port, now: Instant) -> Self {
        state
            .gate(service, port)
            .and_then(|gate| gate.word(state.settings.proxy_grace, now))
            .map_or(Self::NoWord, Self::Says)
    }
}

/// How well the service proxy's rules for a port are known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    Known,
    /// They may lack an endpoint, or hold one that has gone.
    Unconfirmed,
    /// They may be about to lose every endpoint.
    MayEmpty,
}

/// The question for a port that should say `expected`. It agrees only once the proxy's `rules` are known too.
pub(super) fn question(state: &State, service: &Key, port: Port, expected: Said, rules: Rules) -> Question {
    let counts_some = |gate: &Heard<Said>| !gate.is_silent() && gate.last().is_some_and(|said| said.count > 0);
    let pace = match state.gate(service, port) {
        None => Pace::First,
        Some(gate) if rules == Rules::MayEmpty && counts_some(gate) => Pace::Closely,
        Some(_) if state.is_stale() || state.settings.observe => Pace::Follow,
        Some(gate) if gate.last() == Some(expected) && !gate.is_silent() && rules == Rules::Known => Pace::Seldom,
        Some(_) => Pace::Until(expected),
    };
    Question { port, addresses: state.proxy_addresses(Family::of_port(port)), pace }
}
