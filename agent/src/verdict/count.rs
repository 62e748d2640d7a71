//! A Service's local endpoints in one IP family, by the agent's own knowledge.

use std::{collections::BTreeSet, net::IpAddr, time::Instant};

use super::{
    floor::{self, Vetoes},
    weight::{self, Weight},
};
use crate::{
    model::{Family, Service},
    state::State,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Count {
    /// Of the endpoints that count.
    pub weight: Weight,
    /// What a service proxy that is up to date would count.
    pub ready: u32,
    /// The ready endpoints that the service proxy is not known to have rules for.
    pub unconfirmed: BTreeSet<IpAddr>,
    pub vetoes: Vetoes,
    /// When it changes without any news.
    pub again: Option<Instant>,
}

impl Count {
    /// While the `proxy_is_away` it writes no rules, so only the endpoints that it had confirmed count.
    pub(super) fn new(state: &State, service: &Service, family: Family, proxy_is_away: bool, now: Instant) -> Self {
        let none = Weight {
            count: 0,
            warmth: 0.0,
            per_endpoint: service.options.weight_per_endpoint,
            factor: state.node.as_ref().map_or(1.0, |node| node.options.weight_factor),
        };
        if let Some(count) = service.options.assume_endpoints {
            return Self::fixed(none.with_count(count));
        }
        if let (Some(restored), Ok(number)) = (&state.restored, service.health_port)
            && let Some(offer) = restored.offers.get(&family.port(number))
        {
            let count = offer.answer.local_endpoints;
            // A drain has hidden the weight.
            let warmth =
                if offer.memo.drained == 0 { f64::from(offer.answer.weight) / none.per_endpoint } else { count.into() };
            return Self::fixed(Weight { count, warmth: warmth.min(u32::MAX.into()), ..none });
        }

        let mut counted = state.ready_here(service, family);
        let (ready, unconfirmed) = (counted.len() as u32, &counted - &state.confirmed(&service.key, family));
        if proxy_is_away {
            counted = &counted - &unconfirmed;
        }
        let vetoes = floor::vetoes(state, service, &counted, now);
        counted = &counted - &vetoes.removed;

        let slow_start = service.options.slow_start;
        let ramp = |address: &IpAddr| weight::ramp(slow_start, state.ready_since(&service.key, *address), now);
        let (count, warmth) = (counted.len() as u32, counted.iter().map(ramp).fold(0.0, |sum, ramp| sum + ramp));
        let next_step = slow_start.filter(|_| warmth < f64::from(count)).map(|length| now + weight::ramp_step(length));
        let again = next_step.into_iter().chain(vetoes.again).min();
        Self { weight: Weight { count, warmth, ..none }, ready, unconfirmed, vetoes, again }
    }

    fn fixed(weight: Weight) -> Self {
        Self { weight, ready: weight.count, unconfirmed: BTreeSet::new(), vetoes: Vetoes::default(), again: None }
    }
}
