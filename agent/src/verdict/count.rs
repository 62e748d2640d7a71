//! A Service's local endpoints in one IP family, by the agent's own knowledge.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{
    adaptive::{self, DEGRADED_BELOW},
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
    /// The endpoints that count, and have lost most of their weight by how they perform.
    pub degraded: Vec<IpAddr>,
    /// When the count or the weight changes without any input.
    pub next_deadline: Option<Instant>,
}

impl Count {
    /// While the `proxy_is_away` it writes no rules, so only the endpoints that it had confirmed count.
    pub(super) fn new(state: &State, service: KnownService, family: Family, proxy_is_away: bool, now: Instant) -> Self {
        match service {
            KnownService::Object(service) => Self::of_endpoints(state, service, family, proxy_is_away, now),
            KnownService::Inherited(service) => {
                let weight = service.offers.get(&family).map_or(Weight::of_no_endpoint(1.0, 1.0), inherited_weight);
                let outage = state.freshness.outage().filter(|_| weight.is_ramping());
                match outage.map(|outage| outage.since + LOWERED_WEIGHT_KEPT) {
                    Some(until) if until <= now => Self::fixed(weight.with_count(weight.count)),
                    next_deadline => Self { next_deadline, ..Self::fixed(weight) },
                }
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
        let ramp = |address: &IpAddr| weight::ramp(slow_start, history.ready_since(*address), now);
        // `sum` of no terms is -0, which would show in the weight's arithmetic.
        let ramped_count = counted.iter().map(ramp).fold(0.0, |sum, ramp| sum + ramp);
        let factors = adaptive::factors(state, service, now);
        let factor = |address: &IpAddr| factors.get(address).copied().unwrap_or(1.0);
        let adapted_count: f64 = counted.iter().map(|address| ramp(address) * factor(address)).sum();
        let performance = if ramped_count > 0.0 { adapted_count / ramped_count } else { 1.0 };
        let weight = Weight { count: counted.len() as u32, ramped_count, performance, ..terms };

        let next_step = slow_start.filter(|_| weight.is_ramping()).map(|length| now + weight::ramp_step(length));
        let factors_expire = state.performance.expires_at().filter(|_| !factors.is_empty());
        let next_deadline = [next_step, vetoes.next_deadline, factors_expire].into_iter().flatten().min();
        let degraded = counted.into_iter().filter(|address| factor(address) < DEGRADED_BELOW).collect();
        Self { weight, ready: ready.len() as u32, unconfirmed, vetoes, degraded, next_deadline }
    }

    /// A count that rests on no endpoints of ours.
    fn fixed(weight: Weight) -> Self {
        Self {
            weight,
            ready: weight.count,
            unconfirmed: BTreeSet::new(),
            vetoes: Vetoes::default(),
            degraded: Vec::new(),
            next_deadline: None,
        }
    }
}

/// How long an earlier agent's slow start or adaptive weight is kept without the API server, when nothing could raise it.
const LOWERED_WEIGHT_KEPT: Duration = Duration::from_secs(30);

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
