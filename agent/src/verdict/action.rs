//! Who answers a health port, and under which lease.

use super::{
    claim::{Claim, WhyLeft},
    confirmation::Confirmation,
    family::FamilyAssessment,
    floor::Draining,
    node::{Drain, NodeAssessment, ShortLease},
};
use crate::{
    model::{Lease, MAX_WEIGHT, Memo, Offer},
    state::{KnownService, State},
};

/// What is done with a health port in one family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PortAction {
    Answer(Offer, Lease),
    /// A listener answers, and the kernel does not.
    Listen(Offer),
    LeaveToProxy(WhyLeft),
    NoPort,
}

impl PortAction {
    pub(super) fn choose(
        state: &State,
        node: &NodeAssessment,
        service: KnownService,
        claim: &Claim,
        family: &FamilyAssessment,
    ) -> Self {
        let choice = Choice { state, node, service, family };
        match claim {
            Claim::NoPort(_) => Self::NoPort,
            Claim::LeftToProxy(_, why) => Self::LeaveToProxy(why.clone()),
            Claim::ListenerOnly(number, _) => Self::Listen(choice.offer(*number)),
            Claim::Ours(number) => match choice.why_left() {
                Some(why) => Self::LeaveToProxy(why),
                None => Self::Answer(choice.offer(*number), choice.lease()),
            },
        }
    }

    /// The answer, if the agent gives one.
    pub fn offer(&self) -> Option<&Offer> {
        match self {
            Self::Answer(offer, _) | Self::Listen(offer) => Some(offer),
            Self::LeaveToProxy(_) | Self::NoPort => None,
        }
    }

    /// The lease, if the kernel answers.
    pub fn lease(&self) -> Option<Lease> {
        match self {
            Self::Answer(_, lease) => Some(*lease),
            Self::Listen(_) | Self::LeaveToProxy(_) | Self::NoPort => None,
        }
    }
}

/// All that the choice of an action rests on.
struct Choice<'a> {
    state: &'a State,
    node: &'a NodeAssessment,
    service: KnownService<'a>,
    family: &'a FamilyAssessment,
}

impl Choice<'_> {
    /// Why the service proxy's answer is better than ours, if it is.
    fn why_left(&self) -> Option<WhyLeft> {
        let Self { state, node, family, .. } = self;
        let beside_proxy = state.settings.is_beside_proxy();
        if family.drain.applies() {
            // A drain's 503 is right whatever the count is, so it needs nothing from the proxy.
            None
        } else if beside_proxy && node.proxy_healthy.is_none() {
            Some(WhyLeft::ProxyUnreachable)
        } else if beside_proxy && self.has_unreadable_slice() {
            Some(WhyLeft::UnreadableSlice)
        } else if family.proxy.confirmation == Confirmation::Missing {
            Some(WhyLeft::Unconfirmed)
        } else if beside_proxy && self.would_meet_outdated_rules() {
            Some(WhyLeft::OutdatedRules)
        } else if self.rules_are_pending() {
            Some(WhyLeft::RulesPending)
        } else if family.is_handing_over {
            Some(WhyLeft::Handover)
        } else {
            None
        }
    }

    /// Whether the count comes from EndpointSlices, rather than from an annotation or an earlier agent.
    fn counts_slices(&self) -> bool {
        self.service.object().is_some_and(|service| service.options.assume_endpoints.is_none())
    }

    fn has_unreadable_slice(&self) -> bool {
        self.counts_slices() && self.state.objects.slices(self.service.key()).iter().any(|slice| slice.unreadable)
    }

    /// Whether a working proxy's count of 0 is all that stands in the way of a 200.
    fn rules_are_pending(&self) -> bool {
        self.family.waits_for_proxy && !self.family.proxy.is_away && self.family.answer.proxy_healthy
    }

    /// Whether a 200 would draw requests that an absent proxy's rules share out to an endpoint that has gone.
    fn would_meet_outdated_rules(&self) -> bool {
        let FamilyAssessment { family, own, proxy, answer, .. } = self.family;
        if !(proxy.is_away && answer.healthy && self.counts_slices()) {
            return false;
        }
        let history = self.state.history(self.service.key());
        // An endpoint that went before we noticed the proxy's absence shows only in its last count.
        let last_count = match proxy.confirmation {
            Confirmation::Counts(counted) => counted.count as usize,
            Confirmation::NotNeeded | Confirmation::Missing => 0,
        };
        let in_rules = last_count.max(history.confirmed(*family).len());
        let still_ready = own.ready as usize - own.unconfirmed.len();
        still_ready < in_rules || history.may_have_unconfirmed_rules(*family)
    }

    fn offer(&self, number: u16) -> Offer {
        let FamilyAssessment { family, weight, drain, answer, .. } = self.family;
        let ingress = match self.service {
            KnownService::Object(service) => &service.exposure.ingress[..],
            KnownService::Inherited(service) => service.offers.get(family).map_or(&[][..], |offer| &offer.ingress),
        };
        let memo = Memo {
            endpoint_weight: (weight.of_one_endpoint() * 1000.0).round() as u32,
            assumed: self.service.assumed_endpoints().is_some().into(),
            drained: drain.applies().into(),
        };
        Offer {
            port: family.port(number),
            answer: answer.clone(),
            ingress: self.state.routed_here(ingress, *family),
            memo,
        }
    }

    fn lease(&self) -> Lease {
        let stands_in_for_proxy = self.family.proxy.is_away && self.node.may_stand_in_for_proxy();
        if self.has_short_lease() && self.is_the_proxys_answer() && !stands_in_for_proxy {
            Lease::Short
        } else {
            Lease::Long
        }
    }

    /// Whether a short lease runs, or is about to. Ours begins with the first sync, and an upgrade from a release that
    /// has none must not hand anything back until then.
    fn has_short_lease(&self) -> bool {
        let inherited_none = self.state.takeover.inherited().is_some_and(|inherited| !inherited.has_short_lease());
        let is_yet_to_begin = self.node.short_lease == ShortLease::Untouched && inherited_none;
        self.state.settings.has_short_lease && !is_yet_to_begin
    }

    /// Whether the service proxy would give an answer that is as good.
    fn is_the_proxys_answer(&self) -> bool {
        let FamilyAssessment { own, drain, answer, .. } = self.family;
        let needs_drain = match drain.draining {
            // The next endpoint may be the Service's only one, which a frozen 503 would keep out.
            Draining::Yes(Drain::Taint(_) | Drain::Label(_)) => own.ready > 0,
            Draining::Yes(Drain::Annotation | Drain::Inherited) => true,
            Draining::No | Draining::Waits => false,
        };
        !needs_drain
            && self.service.assumed_endpoints().is_none()
            && own.vetoes.removed.is_empty()
            && answer.weight == answer.local_endpoints.min(MAX_WEIGHT)
    }
}
