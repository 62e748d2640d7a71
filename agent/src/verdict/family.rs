//! The verdict on a Service in one IP family, and the answer of its health port there.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{
    Reason, Scope, Verdict, drain, probes, proxy_healthy,
    reason::ready_endpoints,
    slices::slice_reason,
    weight::{self, Weight},
};
use crate::{
    model::{Answer, Family, Memo, Offer, Port, Problem, Service},
    state::{Said, State},
};

#[derive(Clone, Debug, PartialEq)]
pub struct FamilyDecision {
    pub family: Family,
    pub verdict: Verdict,
    /// Ready endpoints in the scope asked for.
    pub ready: u32,
    /// What this node has to say about the Service, whether or not it has a health port.
    pub answer: Answer,
    /// `None` if there is no health port, or if it is left to the service proxy.
    pub offer: Option<Offer>,
    pub question: Option<Question>,
}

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
    /// It agrees with us.
    Seldom,
}

/// One family of a Service, while it is being judged.
pub(super) struct Judge<'a> {
    pub state: &'a State,
    pub service: &'a Service,
    pub family: Family,
    pub now: Instant,
    /// The health port, unless there is none that we may answer.
    pub port: Option<Port>,
    /// When to decide again without any news.
    pub again: &'a mut Option<Instant>,
    pub problems: &'a mut Vec<Problem>,
}

impl Judge<'_> {
    pub fn decide(mut self, scope: Scope) -> (FamilyDecision, Reason) {
        let (state, service, family) = (self.state, self.service, self.family);
        let mut reasons = Vec::new();
        let (mut weight, vetoed) = self.own_weight(&mut reasons);
        let own_count = weight.count;
        let mut proxy_healthy = proxy_healthy(state, self.now).unwrap_or(false);

        // The proxy knows nothing of our probes.
        let expected = Said { count: own_count + vetoed, proxy_healthy };
        let question =
            self.port.filter(|_| state.asks_proxy(service, family)).map(|port| self.question(port, expected));
        let gate = question.as_ref().filter(|_| !state.settings.observe).map(|question| self.gate(question.port));
        // Why the count cannot be trusted.
        let mut doubt = None;
        match gate {
            None => {}
            Some(None) => {
                doubt = Some("waiting for the proxy");
                reasons.push(Reason::new(
                    "proxy's port",
                    Verdict::Fail,
                    "no answer for this Service; probes are left to it",
                ));
            }
            Some(Some(said)) => {
                proxy_healthy &= said.proxy_healthy;
                let says = format!("counts {}", ready_endpoints(said.count));
                reasons.push(Reason::new("proxy's port", Verdict::of_count(said.count), says));
                if said.count == 0 && weight.count > 0 && !state.is_stale() {
                    doubt = Some("waiting for the proxy");
                }
                // Without the API server, the proxy may know better than we do.
                if said.count == 0 || state.is_stale() && said.count != expected.count {
                    // The endpoints that it has dropped are likely those that fail our probes.
                    let count = said.count.saturating_sub(vetoed).max(said.count.min(own_count));
                    weight = Weight { count, warmth: count.into(), ..weight };
                }
            }
        }

        let drain = drain(state);
        let answer = Answer {
            service: service.key.clone(),
            healthy: weight.count > 0 && proxy_healthy && drain.is_none(),
            local_endpoints: weight.count,
            weight: if drain.is_some() { 0 } else { weight.value() },
            proxy_healthy,
        };
        if self.port.is_some() {
            let arithmetic = if drain.is_some() { "0 while the node is drained".into() } else { weight.arithmetic() };
            reasons.push(Reason::new("weight", Verdict::of_count(answer.weight), arithmetic));
            self.problems.extend(weight.problems(service));
        }
        let offer = self.port.filter(|_| gate != Some(None)).map(|port| Offer {
            port,
            answer: answer.clone(),
            ingress: state.local_ingress(service, family),
            memo: Memo {
                endpoint_weight: (weight.per_endpoint * weight.factor * 1000.0).round() as u32,
                assumed: service.options.assume_endpoints.is_some().into(),
                drained: drain.is_some().into(),
            },
        });

        let (ready, place, failure) = match scope {
            Scope::Node => (weight.count, "on this node", drain.or(doubt.map(String::from))),
            Scope::Cluster => (own_count + state.ready_elsewhere(service, family), "in the cluster", None),
        };
        let (verdict, reason) = match failure {
            _ if !proxy_healthy => (Verdict::Fail, "the service proxy is unhealthy".into()),
            Some(failure) => (Verdict::Fail, failure),
            None => (Verdict::of_count(ready), format!("{} {place}", ready_endpoints(ready))),
        };
        let slices = state.objects.slices(&service.key).iter().filter(|slice| slice.family == Some(family));
        reasons.extend(slices.map(|slice| slice_reason(state, service, slice, scope, self.now)));
        (
            FamilyDecision { family, verdict, ready, answer, offer, question },
            Reason::new(family.name(), verdict, reason).with(reasons),
        )
    }

    /// The count and the weight by our own knowledge, and how many ready endpoints our probes keep out of them.
    fn own_weight(&mut self, reasons: &mut Vec<Reason>) -> (Weight, u32) {
        let (state, service) = (self.state, self.service);
        let per_endpoint = service.options.weight_per_endpoint;
        let factor = state.node.as_ref().map_or(1.0, |node| node.options.weight_factor);
        let mut vetoed = 0;
        let (count, warmth) = if let Some(count) = service.options.assume_endpoints {
            let reason = format!("{} assumed, whatever the slices hold", ready_endpoints(count));
            reasons.push(Reason::new("assume-endpoints", Verdict::of_count(count), reason));
            (count, count.into())
        } else if let Some(restored) = self.port.and_then(|port| state.restored.get(&port)) {
            (restored.local_endpoints, (f64::from(restored.weight) / per_endpoint).min(f64::from(u32::MAX)))
        } else {
            let mut ready = state.ready_here(service, self.family);
            ready.retain(|address| {
                let Some(until) = probes::veto(state, service, *address, self.now) else { return true };
                self.revisit_after(Some(until - self.now));
                vetoed += 1;
                false
            });
            let slow_start = service.options.slow_start;
            let ramp = |address: &IpAddr| weight::ramp(slow_start, state.ready_since(&service.key, *address), self.now);
            let (count, warmth) = (ready.len() as u32, ready.iter().map(ramp).fold(0.0, |sum, ramp| sum + ramp));
            if warmth < f64::from(count) {
                self.revisit_after(slow_start.map(weight::ramp_step));
            }
            (count, warmth)
        };
        (Weight { count, warmth, per_endpoint, factor }, vetoed)
    }

    fn question(&self, port: Port, expected: Said) -> Question {
        let state = self.state;
        let pace = match state.gate(&self.service.key, port) {
            None => Pace::First,
            Some(_) if state.is_stale() || state.settings.observe => Pace::Follow,
            Some(gate) if gate.last() == Some(expected) && !gate.is_silent() => Pace::Seldom,
            Some(_) => Pace::Until(expected),
        };
        Question { port, addresses: state.proxy_addresses(self.family), pace }
    }

    /// What the service proxy's own port says, if it has said anything that still holds.
    fn gate(&mut self, port: Port) -> Option<Said> {
        let (gate, grace) = (self.state.gate(&self.service.key, port)?, self.state.settings.proxy_grace);
        self.revisit_after(gate.expiry(grace).map(|expiry| expiry.saturating_duration_since(self.now)));
        gate.word(grace, self.now)
    }

    fn revisit_after(&mut self, wait: Option<Duration>) {
        let at = wait.filter(|wait| !wait.is_zero()).map(|wait| self.now + wait);
        *self.again = self.again.iter().copied().chain(at).min();
    }
}
