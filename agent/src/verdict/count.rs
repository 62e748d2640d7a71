//! A Service's local endpoints in one IP family, by the agent's own knowledge.

use std::{collections::BTreeSet, net::IpAddr, time::Instant};

use super::{
    floor::Vetoes,
    weight::{self, Weight},
};
use crate::{
    model::{Family, Offer, Service},
    state::{KnownService, State},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Count {
    /// The weight of the endpoints that count.
    pub weight: Weight,
    /// What a service proxy that is up to date would count.
    pub ready: u32,
    /// The ready endpoints that the service proxy is not known to have rules for.
    pub unconfirmed: BTreeSet<IpAddr>,
    pub vetoes: Vetoes,
    /// When the count or the weight changes without any input.
    pub next_deadline: Option<Instant>,
}

impl Count {
    /// While the `proxy_is_away` it writes no rules, so only the endpoints that it had confirmed count.
    pub(super) fn new(state: &State, service: KnownService, family: Family, proxy_is_away: bool, now: Instant) -> Self {
        match service {
            KnownService::Object(service) => Self::of_endpoints(state, service, family, proxy_is_away, now),
            KnownService::Inherited(service) => {
                Self::fixed(service.offers.get(&family).map_or(Weight::of_no_endpoint(1.0, 1.0), inherited_weight))
            }
        }
    }

    fn of_endpoints(state: &State, service: &Service, family: Family, proxy_is_away: bool, now: Instant) -> Self {
        let factor = state.nodes.own().map_or(1.0, |node| node.options.weight_factor);
        let terms = Weight::of_no_endpoint(service.options.weight_per_endpoint, factor);
        if let Some(count) = service.options.assume_endpoints {
            return Self::fixed(terms.with_count(count));
        }

        let history = state.history(&service.key);
        let ready = state.ready_here(service, family);
        let unconfirmed = &ready - &history.confirmed(family);
        let with_rules = if proxy_is_away { &ready - &unconfirmed } else { ready.clone() };
        let vetoes = Vetoes::new(state, service, &with_rules, now);
        let counted = &with_rules - &vetoes.removed;

        let slow_start = service.options.slow_start;
        let ramps = counted.iter().map(|address| weight::ramp(slow_start, history.ready_since(*address), now));
        // `sum` of no terms is -0, which would show in the weight's arithmetic.
        let ramped_count = ramps.fold(0.0, |sum, ramp| sum + ramp);
        let weight = Weight { count: counted.len() as u32, ramped_count, ..terms };
        let next_step = slow_start.filter(|_| weight.is_ramping()).map(|length| now + weight::ramp_step(length));
        let next_deadline = next_step.into_iter().chain(vetoes.next_deadline).min();
        Self { weight, ready: ready.len() as u32, unconfirmed, vetoes, next_deadline }
    }

    /// A count that rests on no endpoints of ours.
    fn fixed(weight: Weight) -> Self {
        Self {
            weight,
            ready: weight.count,
            unconfirmed: BTreeSet::new(),
            vetoes: Vetoes::default(),
            next_deadline: None,
        }
    }
}

/// The terms of the weight that an earlier agent answered with. Its memo has the node's factor multiplied in.
fn inherited_weight(Offer { answer, memo, .. }: &Offer) -> Weight {
    let per_endpoint = f64::from(memo.endpoint_weight) / 1000.0;
    let weight = Weight::of_no_endpoint(per_endpoint, 1.0).with_count(answer.local_endpoints);
    // A drain has hidden the weight, and an assumed count has no slow start.
    if memo.drained != 0 || memo.assumed != 0 {
        return weight;
    }
    Weight { ramped_count: (f64::from(answer.weight) / per_endpoint).min(u32::MAX.into()), ..weight }
}
