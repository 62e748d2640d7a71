//! What this node has to say about a Service in one IP family.

use std::time::Instant;

use super::{
    action::PortAction,
    claim::Claim,
    confirmation::{Confirmation, ProxyView, Question},
    count::Count,
    floor::{self, PortDrain},
    node::NodeAssessment,
    weight::Weight,
};
use crate::{
    model::{Answer, Family},
    state::{KnownService, ProxyCount, State},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FamilyAssessment {
    pub family: Family,
    /// The local endpoints by the agent's own knowledge.
    pub own: Count,
    pub proxy: ProxyView,
    /// The weight of the local endpoints, corrected by the service proxy's count.
    pub weight: Weight,
    /// There may be ready endpoints, but the service proxy is not known to have rules for any.
    pub waits_for_proxy: bool,
    /// The last endpoint here is no longer ready but may serve, and no other node may be ready for its traffic yet.
    pub is_handing_over: bool,
    pub drain: PortDrain,
    /// The ready endpoints on other nodes.
    pub remote_endpoints: u32,
    /// What a health port would say, whether or not the Service has one.
    pub answer: Answer,
    pub action: PortAction,
    /// What to ask the service proxy's own port.
    pub question: Option<Question>,
    /// When to decide again, even without any input.
    pub next_deadline: Option<Instant>,
}

impl FamilyAssessment {
    pub(super) fn new(
        state: &State,
        node: &NodeAssessment,
        service: KnownService,
        claim: &Claim,
        family: Family,
        now: Instant,
    ) -> Self {
        let port = claim.answerable().map(|number| family.port(number));
        let proxy = ProxyView::new(state, service, port, now);
        let own = Count::new(state, service, family, proxy.is_away, now);
        let weight = proxy.correct(state, &own);

        let expected = ProxyCount { count: own.ready, proxy_healthy: node.proxy_healthy == Some(true) };
        let question = proxy.question(state, state.history(service.key()), &own, expected);
        let proxy_healthy = expected.proxy_healthy && !proxy.reports_unhealthy();
        let has_usable_endpoint = own.ready as usize > own.vetoes.removed.len();
        let lacks_rules = has_usable_endpoint && weight.count == 0 && !state.is_stale();
        let waits_for_proxy = proxy.confirmation == Confirmation::Missing || lacks_rules;

        let proxy_can_answer = port.is_some() && !proxy.is_away && proxy_healthy;
        let handover_ends = match service.object() {
            Some(service) if proxy_can_answer => floor::handover_ends(state, service, family, now),
            _ => None,
        };
        let is_handing_over = handover_ends.is_some();
        let drain = match &node.drain {
            Some(drain) => PortDrain::new(state, drain, service, port, own.ready, is_handing_over, now),
            None => PortDrain::default(),
        };

        let answer = Answer {
            service: service.key().clone(),
            healthy: weight.count > 0 && proxy_healthy && !drain.applies(),
            local_endpoints: weight.count,
            weight: if drain.applies() { 0 } else { weight.value() },
            proxy_healthy,
        };
        let deadlines = [own.next_deadline, proxy.next_deadline(), drain.next_deadline, handover_ends];
        let assessment = Self {
            family,
            own,
            proxy,
            weight,
            waits_for_proxy,
            is_handing_over,
            drain,
            remote_endpoints: service.object().map_or(0, |service| state.ready_elsewhere(service, family)),
            answer,
            action: PortAction::NoPort,
            question,
            next_deadline: deadlines.into_iter().flatten().min(),
        };
        Self { action: PortAction::choose(state, node, service, claim, &assessment), ..assessment }
    }

    /// The weight for HAProxy's agent check. HAProxy keeps it after the agent has gone, so it is never 0: whether the
    /// node gets traffic at all is for the health check to say.
    pub fn agent_check_weight(&self) -> u32 {
        let weight = if self.action.offer().is_none() {
            self.weight.with_count(self.own.ready.max(1))
        } else if self.weight.count == 0 {
            self.weight.with_count(1)
        } else {
            self.weight
        };
        weight.value()
    }
}
