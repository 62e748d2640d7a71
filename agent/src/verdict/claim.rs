//! Whether a Service's health port is the agent's to answer at all.

use super::conflict::Conflict;
use crate::{
    model::{Problem, ProblemKind},
    state::{KnownService, State},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The Service has no health port, for this reason.
    NoPort(&'static str),
    Ours(u16),
    /// The kernel must not capture the port, but nobody else would answer it. A listener gets only what the service
    /// proxy's rules leave over.
    ListenerOnly(u16, Conflict),
    LeftToProxy(u16, WhyLeft),
}

/// Why a health port is left to the service proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WhyLeft {
    ServiceIgnored,
    NodeIgnored,
    Conflict(Conflict),
    /// An EndpointSlice cannot be read, so the count is unknown.
    UnreadableSlice,
    /// The proxy has been away for longer than the grace period, so its rules are not trusted any more.
    ProxyUnreachable,
    /// The proxy's own port has not confirmed the endpoints.
    Unconfirmed,
    /// The proxy has yet to write the rules for the first endpoint. It says 200 as soon as it has, which we would hear
    /// later.
    RulesPending,
    /// The proxy is away, and the rules that it left lead to an endpoint that has gone since.
    OutdatedRules,
    /// The last endpoint here is no longer ready but may serve, and our 503 could come before another node's 200.
    Handover,
}

impl Claim {
    pub(super) fn new(state: &State, service: KnownService) -> Self {
        let number = match service.health_port() {
            Ok(number) => number,
            Err(why) => return Self::NoPort(why),
        };
        let beside_proxy = state.settings.is_beside_proxy();
        if state.is_ignored() {
            return Self::LeftToProxy(number, WhyLeft::NodeIgnored);
        }
        if service.is_ignored() && beside_proxy {
            return Self::LeftToProxy(number, WhyLeft::ServiceIgnored);
        }
        // An earlier agent left no answer in the kernel for a port with a conflict.
        match service.object().and_then(|service| Conflict::find(state, service, number)) {
            None => Self::Ours(number),
            Some(conflict @ (Conflict::NodePort(_) | Conflict::Port(_))) if !beside_proxy => {
                Self::ListenerOnly(number, conflict)
            }
            Some(conflict) => Self::LeftToProxy(number, WhyLeft::Conflict(conflict)),
        }
    }

    /// What a user is told if the port's number has another use.
    pub(super) fn conflict_problem(&self) -> Option<Problem> {
        let (number, place, conflict) = match self {
            Self::ListenerOnly(number, conflict) => (number, " from the kernel", conflict),
            Self::LeftToProxy(number, WhyLeft::Conflict(conflict)) => (number, "", conflict),
            Self::NoPort(_) | Self::Ours(_) | Self::LeftToProxy(..) => return None,
        };
        Some(
            ProblemKind::PortConflict
                .with(format!("health port {number} is not answered{place}: it is also {conflict}")),
        )
    }

    /// The port's number, if the agent may answer it in any way.
    pub(super) fn answerable(&self) -> Option<u16> {
        match self {
            Self::Ours(number) | Self::ListenerOnly(number, _) => Some(*number),
            Self::NoPort(_) | Self::LeftToProxy(..) => None,
        }
    }
}
