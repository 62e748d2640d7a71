//! Whether a Service's health port is ours to answer at all.

use super::{conflict::Conflict, node::NodeAssessment};
use crate::{
    model::Service,
    state::{Mode, State},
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
    /// We cannot know the count.
    UnreadableSlice,
    /// It has been away for longer than the grace, so its rules are not trusted any more.
    ProxyUnreachable,
    /// Its own port has not vouched for the endpoints.
    NoWordFromProxy,
    /// It has yet to write the rules for the first endpoint. It says 200 as soon as it has, which we would hear later.
    RulesPending,
    /// It is away, and the rules that it left lead to an endpoint that has gone since.
    OutdatedRules,
    /// The last endpoint here is no longer ready but may serve, and our 503 could come before another node's 200.
    Handover,
}

impl Claim {
    pub(super) fn new(state: &State, service: &Service) -> Self {
        let number = match service.health_port {
            Ok(number) => number,
            Err(why) => return Self::NoPort(why),
        };
        let beside_proxy = state.settings.mode == Mode::BesideProxy;
        if state.is_ignored() {
            return Self::LeftToProxy(number, WhyLeft::NodeIgnored);
        }
        if service.options.ignore && beside_proxy {
            return Self::LeftToProxy(number, WhyLeft::ServiceIgnored);
        }
        match Conflict::find(state, service, number) {
            None => Self::Ours(number),
            Some(conflict @ (Conflict::NodePort(_) | Conflict::Port(_))) if !beside_proxy => {
                Self::ListenerOnly(number, conflict)
            }
            Some(conflict) => Self::LeftToProxy(number, WhyLeft::Conflict(conflict)),
        }
    }

    /// The port's number, if the agent may answer it in any way.
    pub(super) fn answerable(&self) -> Option<u16> {
        match self {
            Self::Ours(number) | Self::ListenerOnly(number, _) => Some(*number),
            Self::NoPort(_) | Self::LeftToProxy(..) => None,
        }
    }
}

/// Why the count of a port that is ours cannot be vouched for, whatever the service proxy's own port says.
pub(super) fn doubt(state: &State, node: &NodeAssessment, service: &Service) -> Option<WhyLeft> {
    if state.settings.mode != Mode::BesideProxy {
        return None;
    }
    if node.proxy_healthy.is_none() {
        return Some(WhyLeft::ProxyUnreachable);
    }
    let by_slices = service.options.assume_endpoints.is_none();
    (by_slices && state.objects.slices(&service.key).iter().any(|slice| slice.unreadable))
        .then_some(WhyLeft::UnreadableSlice)
}
