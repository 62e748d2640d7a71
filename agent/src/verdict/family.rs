//! Every decision about a Service in one IP family: what its health port says, and who says it.

use std::time::Instant;

use super::{
    claim::{self, Claim, WhyLeft},
    count::Count,
    floor::{self, Draining, Elsewhere},
    gate::{self, Gate, Question, Rules},
    node::{Drain, NodeAssessment, ShortLease},
    weight::Weight,
};
use crate::{
    model::{Answer, Family, Lease, MAX_WEIGHT, Memo, Offer, Port, Service},
    state::{Mode, Said, State},
};

/// What is done with a health port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Answer(Offer, Lease),
    /// A listener answers, and the kernel does not.
    Listen(Offer),
    LeaveToProxy(WhyLeft),
    NoPort,
}

impl Action {
    pub fn offer(&self) -> Option<&Offer> {
        match self {
            Self::Answer(offer, _) | Self::Listen(offer) => Some(offer),
            Self::LeaveToProxy(_) | Self::NoPort => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FamilyAssessment {
    pub family: Family,
    /// By our own knowledge.
    pub own: Count,
    /// The service proxy does not answer, so it writes no rules either.
    pub proxy_is_away: bool,
    pub gate: Gate,
    /// There may be ready endpoints, but the service proxy is not known to have rules for any.
    pub waits_for_proxy: bool,
    /// After the service proxy has had its say.
    pub weight: Weight,
    pub draining: Draining,
    /// The drain takes out the last node that has a ready endpoint.
    pub takes_last_node: bool,
    /// The last endpoint here is no longer ready but may serve, and no other node may be ready for its traffic yet.
    pub is_handing_over: bool,
    pub remote_endpoints: u32,
    /// What this node has to say about the Service, whether or not it has a health port.
    pub answer: Answer,
    pub action: Action,
    pub question: Option<Question>,
    /// The other Nodes that must be watched for the sake of the drain.
    pub peers: Vec<Box<str>>,
    /// When to decide again, even without news.
    pub again: Option<Instant>,
}

impl FamilyAssessment {
    pub(super) fn new(
        state: &State,
        node: &NodeAssessment,
        service: &Service,
        claim: &Claim,
        family: Family,
        now: Instant,
    ) -> Self {
        let port = claim.answerable().map(|number| family.port(number));
        let asked = port.filter(|_| state.asks_proxy(service, family));
        let gated = asked.filter(|_| !state.settings.observe);
        let heard = gated.and_then(|port| state.gate(&service.key, port));
        let proxy_is_away = port.is_some() && (state.proxy.is_silent() || heard.is_some_and(|gate| gate.is_silent()));

        let own = Count::new(state, service, family, proxy_is_away, now);
        let gate = gated.map_or(Gate::Unasked, |port| Gate::read(state, &service.key, port, now));
        let expected = Said { count: own.ready, proxy_healthy: node.proxy_healthy == Some(true) };
        let (weight, proxy_healthy) = match gate {
            Gate::Says(said) => {
                (through_gate(state, &own, said, proxy_is_away), expected.proxy_healthy && said.proxy_healthy)
            }
            Gate::Unasked | Gate::NoWord => (own.weight, expected.proxy_healthy),
        };

        let has_something_to_drain = node.drain.is_some() && port.is_some() && own.ready > 0;
        let (elsewhere, peers) = has_something_to_drain.then(|| floor::elsewhere(state, service, family, now)).unzip();
        let next_arrival = has_something_to_drain.then(|| floor::next_arrival(state, service, family, now)).flatten();
        let proxy_is_well = port.is_some() && !proxy_is_away && proxy_healthy;
        let handover_ends = floor::handover_ends(state, service, family, now).filter(|_| proxy_is_well);
        let is_handing_over = handover_ends.is_some();
        let was_drained = port.is_some_and(|port| state.was_drained(&service.key, port));
        let draining = node
            .drain
            .as_ref()
            .map_or(Draining::No, |drain| floor::draining(drain, was_drained, elsewhere, is_handing_over));
        let drained = matches!(draining, Draining::Yes(_));

        let has_usable_endpoint = own.ready as usize > own.vetoes.removed.len();
        let gap_passes =
            state.gap_may_reach_proxy_until(&service.key, family).filter(|at| gated.is_some() && now < *at);
        let rules = if gap_passes.is_some() {
            Rules::MayEmpty
        } else if own.unconfirmed.is_empty() && !state.may_have_unconfirmed_rules(&service.key, family) {
            Rules::Known
        } else {
            Rules::Unconfirmed
        };
        let grace_ends = heard.and_then(|gate| gate.expiry(state.settings.proxy_grace)).filter(|at| now < *at);
        let mut assessment = Self {
            family,
            proxy_is_away,
            gate,
            waits_for_proxy: gate == Gate::NoWord || weight.count == 0 && has_usable_endpoint && !state.is_stale(),
            weight,
            draining,
            takes_last_node: drained && elsewhere == Some(Elsewhere::Nowhere),
            is_handing_over,
            remote_endpoints: state.ready_elsewhere(service, family),
            answer: Answer {
                service: service.key.clone(),
                healthy: weight.count > 0 && proxy_healthy && !drained,
                local_endpoints: weight.count,
                weight: if drained { 0 } else { weight.value() },
                proxy_healthy,
            },
            action: Action::NoPort,
            question: asked.map(|port| gate::question(state, &service.key, port, expected, rules)),
            peers: peers.unwrap_or_default(),
            again: [own.again, grace_ends, next_arrival, handover_ends, gap_passes].into_iter().flatten().min(),
            own,
        };
        assessment.action = assessment.action(state, node, service, claim);
        assessment
    }

    pub fn is_drained(&self) -> bool {
        matches!(self.draining, Draining::Yes(_))
    }

    fn action(&self, state: &State, node: &NodeAssessment, service: &Service, claim: &Claim) -> Action {
        let offer = |number| self.offer(state, service, self.family.port(number));
        match claim {
            Claim::NoPort(_) => Action::NoPort,
            Claim::LeftToProxy(_, why) => Action::LeaveToProxy(why.clone()),
            Claim::ListenerOnly(number, _) => Action::Listen(offer(*number)),
            // A drain's 503 is right whatever the count is, so it needs no word from the proxy.
            Claim::Ours(number) if self.is_drained() => {
                Action::Answer(offer(*number), self.lease(state, node, service))
            }
            Claim::Ours(number) => match claim::doubt(state, node, service).or(self.why_left(state, service)) {
                Some(why) => Action::LeaveToProxy(why),
                None => Action::Answer(offer(*number), self.lease(state, node, service)),
            },
        }
    }

    /// Why the service proxy's answer is better than ours, in this family alone.
    fn why_left(&self, state: &State, service: &Service) -> Option<WhyLeft> {
        if self.gate == Gate::NoWord {
            Some(WhyLeft::NoWordFromProxy)
        } else if self.would_meet_outdated_rules(state, service) {
            Some(WhyLeft::OutdatedRules)
        } else if self.rules_are_pending() {
            Some(WhyLeft::RulesPending)
        } else {
            self.is_handing_over.then_some(WhyLeft::Handover)
        }
    }

    /// Whether a working proxy's count of 0 is all that stands in the way of a 200.
    fn rules_are_pending(&self) -> bool {
        self.waits_for_proxy && !self.proxy_is_away && self.answer.proxy_healthy
    }

    /// Whether a 200 would draw requests that an absent proxy's rules share out to an endpoint that has gone.
    fn would_meet_outdated_rules(&self, state: &State, service: &Service) -> bool {
        let by_slices = service.options.assume_endpoints.is_none() && state.synced;
        if !(self.proxy_is_away && self.answer.healthy && by_slices && state.settings.mode == Mode::BesideProxy) {
            return false;
        }
        // An endpoint that went before we noticed the proxy's absence shows only in its last count.
        let counted = if let Gate::Says(said) = self.gate { said.count as usize } else { 0 };
        let still_ready = self.own.ready as usize - self.own.unconfirmed.len();
        still_ready < counted.max(state.confirmed(&service.key, self.family).len())
            || state.may_have_unconfirmed_rules(&service.key, self.family)
    }

    fn offer(&self, state: &State, service: &Service, port: Port) -> Offer {
        let memo = Memo {
            endpoint_weight: (self.weight.per_endpoint * self.weight.factor * 1000.0).round() as u32,
            assumed: service.options.assume_endpoints.is_some().into(),
            drained: self.is_drained().into(),
        };
        Offer { port, answer: self.answer.clone(), ingress: state.local_ingress(service, self.family), memo }
    }

    fn lease(&self, state: &State, node: &NodeAssessment, service: &Service) -> Lease {
        let needs_drain = match self.draining {
            // The next endpoint may be the Service's only one, which a frozen 503 would keep out.
            Draining::Yes(Drain::Taint(_)) => self.own.ready > 0,
            _ => self.is_drained(),
        };
        let is_the_proxys_own = !needs_drain
            && service.options.assume_endpoints.is_none()
            && self.own.vetoes.removed.is_empty()
            && self.answer.weight == self.answer.local_endpoints.min(MAX_WEIGHT);
        // A port that went back while the agent was held up is not taken again with what it knew before.
        let stands_in = self.proxy_is_away && !node.short_lease_has_lapsed;
        // Ours begins with the first sync, and an upgrade must not hand anything back until then.
        let is_yet_to_begin = node.short_lease == ShortLease::Leave
            && state.restored.as_ref().is_some_and(|restored| !restored.has_short_lease);
        let has_short_lease = state.settings.has_short_lease && !is_yet_to_begin;
        if has_short_lease && is_the_proxys_own && !stands_in { Lease::Short } else { Lease::Long }
    }

    /// The weight for a load balancer that asks for it apart from the health check, and keeps it after the agent has
    /// gone. It is never 0: whether the node gets traffic at all is for the health check to say.
    pub fn standing_weight(&self) -> u32 {
        match self.action {
            Action::LeaveToProxy(_) | Action::NoPort => self.weight.with_count(self.own.ready.max(1)).value(),
            Action::Answer(..) | Action::Listen(_) if self.weight.count == 0 => self.weight.with_count(1).value(),
            Action::Answer(..) | Action::Listen(_) => self.weight.value(),
        }
    }
}

/// Our count, once the service proxy has `said` its own. It has no rules for what it does not count at all, and without
/// the API server it may know better than we do.
fn through_gate(state: &State, own: &Count, said: Said, proxy_is_away: bool) -> Weight {
    // An old word can only take endpoints away.
    let knows_better =
        state.is_stale() && if proxy_is_away { said.count < own.weight.count } else { said.count != own.ready };
    if said.count > 0 && !knows_better {
        return own.weight;
    }
    // The endpoints that it has dropped are likely those that fail our probes.
    let less_vetoes = said.count.saturating_sub(own.vetoes.removed.len() as u32);
    own.weight.with_count(less_vetoes.max(said.count.min(own.weight.count)))
}
