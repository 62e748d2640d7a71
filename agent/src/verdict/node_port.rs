//! The node-level port: what it says, and whether the kernel says it.

use std::{fmt, net::IpAddr, time::Instant};

use super::{
    Publishing,
    conflict::Conflict,
    floor::{Draining, PortDrain},
    node::NodeAssessment,
};
use crate::{
    model::{Family, Lease, NodeAnswer, NodeOffer, PREFIX, Problem, ProblemKind},
    state::State,
};

/// Every decision about the node-level port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodePortAssessment {
    pub number: u16,
    /// `None` while there is nothing true to say yet.
    pub answer: Option<NodeAnswer>,
    pub drain: PortDrain,
    /// The lease under which the kernel answers. Otherwise the service proxy does, or standalone the agent's listener.
    pub lease: Result<Lease, WhyNotInKernel>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WhyNotInKernel {
    /// The agent publishes no answers.
    NotServing,
    /// Until the Services are known, any of them may have a use for the port's number.
    NotSynced,
    NodeIgnored,
    Conflict(Conflict),
    /// The service proxy has not answered on this port, or has been away for longer than the grace period.
    Unconfirmed,
    /// The service proxy is away, and the rules that it left may no longer fit the Services.
    OutdatedRules,
}

impl NodePortAssessment {
    /// `None` without `--node-health-port`.
    pub fn new(state: &State, node: &NodeAssessment, now: Instant) -> Option<Self> {
        let number = state.settings.node_health_port?;
        let drain = node.drain.as_ref().map(|drain| PortDrain::of_node_port(state, drain)).unwrap_or_default();
        let proxy_passes = state.proxy.node_port().within_grace(state.settings.proxy_grace, now);
        let healthy = node.publishing == Publishing::Serve && node.proxy_healthy == Some(true);
        // An unhealthy proxy fails `/healthz` too, which says nothing about the node.
        let proxy_refuses_node = healthy && proxy_passes == Some(false);
        let answer = node.is_informed_about_proxy(state).then(|| NodeAnswer {
            healthy,
            eligible: !node.leaving && !drain.applies() && !proxy_refuses_node,
            families: Family::ALL.into_iter().filter(|family| state.addresses.has_any(*family)).collect(),
            updated_at: state.updated_at,
        });
        let lease = match why_not_ours(state, node, number) {
            Some(why) => Err(why),
            // A drain's 503 needs nothing from the proxy.
            None if drain.applies() || !state.settings.needs_proxy_confirmation() => Ok(Lease::Long),
            None if proxy_passes.is_none() || node.proxy_healthy.is_none() => Err(WhyNotInKernel::Unconfirmed),
            None => lease_for_the_proxys_answer(state, node),
        };
        Some(Self { number, answer, drain, lease })
    }

    /// What the kernel is to answer, and under which lease.
    pub fn offer(&self, state: &State) -> Option<(NodeOffer, Lease)> {
        let offer = NodeOffer {
            number: self.number,
            answer: self.answer.clone()?,
            addresses: state.addresses.local().to_vec(),
            is_drained: self.drain.applies(),
        };
        Some((offer, self.lease.clone().ok()?))
    }

    /// Why `/healthz` fails, or why a drain has not failed it yet.
    pub fn reason(&self, node: &NodeAssessment) -> Option<String> {
        let answer = self.answer.as_ref()?;
        Some(match &self.drain.draining {
            Draining::Yes(drain) => drain.to_string(),
            _ if !answer.healthy => "the service proxy is unhealthy or unreachable, or the agent is not ready".into(),
            _ if node.leaving => "the Node is being deleted, or the autoscaler is about to delete it".into(),
            _ if !answer.eligible => "the service proxy's own /healthz fails".into(),
            Draining::Waits => "the drain waits, since no other node is known to take the traffic".into(),
            Draining::No => return None,
        })
    }

    /// What a user is told if the port's number has another use.
    pub(super) fn problem(&self) -> Option<Problem> {
        let Err(WhyNotInKernel::Conflict(conflict)) = &self.lease else { return None };
        let message = format!("node-level port {} is not answered from the kernel: it is also {conflict}", self.number);
        Some(ProblemKind::PortConflict.with(message))
    }
}

/// What keeps the kernel off the port, whatever the answer is.
fn why_not_ours(state: &State, node: &NodeAssessment, number: u16) -> Option<WhyNotInKernel> {
    if node.publishing != Publishing::Serve || !node.is_informed_about_proxy(state) {
        return Some(WhyNotInKernel::NotServing);
    }
    if state.is_ignored() {
        return Some(WhyNotInKernel::NodeIgnored);
    }
    if let Some(inherited) = state.takeover.inherited() {
        return (inherited.node_port() != Some(number)).then_some(WhyNotInKernel::NotSynced);
    }
    let is_answered_at = |ip: &IpAddr| state.addresses.local().contains(ip);
    Conflict::with_node_port(state, number, is_answered_at).map(WhyNotInKernel::Conflict)
}

/// The lease for an answer that the service proxy gives too, or gave before it went away.
fn lease_for_the_proxys_answer(state: &State, node: &NodeAssessment) -> Result<Lease, WhyNotInKernel> {
    let is_away = state.proxy.away_since().is_some();
    if is_away && state.proxy_rules_may_be_outdated() {
        return Err(WhyNotInKernel::OutdatedRules);
    }
    let stands_in_for_proxy = is_away && node.may_stand_in_for_proxy();
    Ok(if state.settings.has_short_lease && !stands_in_for_proxy { Lease::Short } else { Lease::Long })
}

impl fmt::Display for WhyNotInKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotServing => f.write_str("the agent is not ready"),
            Self::NotSynced => f.write_str("the Services have not been listed yet"),
            Self::NodeIgnored => write!(f, "the Node has {PREFIX}ignore"),
            Self::Conflict(conflict) => write!(f, "it is also {conflict}"),
            Self::Unconfirmed => f.write_str("the service proxy does not answer on it"),
            Self::OutdatedRules => f.write_str("the service proxy is away, and its rules may be out of date"),
        }
    }
}
