//! What must hold before a pod or the node is released, as far as the state says.

use std::{collections::BTreeSet, fmt, time::Instant};

use super::awaited::{Awaited, Checked};
use crate::{
    model::{Entrance, Family, Key, Port, Service},
    state::{KnownService, RULES_DELAY, State},
    verdict::{FamilyAssessment, NodeAssessment, NodePortAssessment, ServiceAssessment},
};

/// What somebody wants the load balancers to let go of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Leaver {
    Node,
    Pod(Key),
}

impl fmt::Display for Leaver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node => f.write_str("the node"),
            Self::Pod(pod) => write!(f, "pod {pod}"),
        }
    }
}

/// Whether the service proxy's own port has come to count the endpoints that are left without a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProxyQuestion {
    pub pod: Key,
    pub service: Key,
    pub port: Port,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    /// It takes no observation to see that this is awaited.
    Unmet(Awaited),
    ProxyCaughtUp(ProxyQuestion),
    /// Every regular prober of the port has had this many 503s.
    ProbersTold {
        checked: Checked,
        port: Port,
        threshold: u32,
    },
    /// No new connection has come to a Service's entrance for the quiet period.
    NoConnections(Key, Entrance),
    /// The quiet period has passed since this moment.
    QuietSince(Instant),
}

/// Those who are on their way out of a Service: its pods that are terminating here, and the node if it is drained.
pub(crate) fn leavers(state: &State, service: &Service, now: Instant) -> BTreeSet<Leaver> {
    let terminating = state.local_endpoints(service).filter(|(_, endpoint)| endpoint.terminating);
    let pods = terminating.filter_map(|(_, endpoint)| endpoint.pod.clone()).map(Leaver::Pod);
    pods.chain(NodeAssessment::new(state, now).drain.map(|_| Leaver::Node)).collect()
}

pub(crate) fn conditions(state: &State, leaver: &Leaver, now: Instant) -> Vec<Condition> {
    let node = NodeAssessment::new(state, now);
    let mut list = ConditionList { state, node: &node, now, conditions: Vec::new() };
    match leaver {
        _ if !node.is_answering_in_step(state) => list.unmet(Awaited::AgentBlind),
        Leaver::Node => list.add_node(),
        Leaver::Pod(pod) => list.add_pod(pod),
    }
    list.conditions
}

struct ConditionList<'a> {
    state: &'a State,
    node: &'a NodeAssessment,
    now: Instant,
    conditions: Vec<Condition>,
}

impl ConditionList<'_> {
    fn unmet(&mut self, awaited: Awaited) {
        self.conditions.push(Condition::Unmet(awaited));
    }

    fn add_node(&mut self) {
        let state = self.state;
        if state.settings.observe {
            return self.unmet(Awaited::OnlyObserving);
        }
        if self.node.drain.is_none() {
            return self.unmet(Awaited::NotDrained);
        }
        for service in state.objects.services() {
            if service.health_port.is_ok() {
                self.families(service).iter().for_each(|family| self.add_health_port(service, family));
            }
            service.families.iter().for_each(|family| self.add_entrances(service, *family));
        }
        match NodePortAssessment::new(state, self.node, self.now) {
            Some(port) => self.add_node_level_port(&port),
            None if state.objects.services().any(Service::is_balanced_over_all_nodes) => {
                self.unmet(Awaited::NoNodeLevelPort);
            }
            None => {}
        }
    }

    fn add_node_level_port(&mut self, port: &NodePortAssessment) {
        let checked = Checked::NodeLevelPort;
        if !port.drain.applies() {
            self.unmet(Awaited::DrainWaits(checked));
        } else if port.lease.is_err() && self.state.settings.is_beside_proxy() {
            self.unmet(Awaited::LeftToProxy(checked));
        } else {
            let threshold = self.state.settings.unhealthy_threshold;
            let told = |port| Condition::ProbersTold { checked: checked.clone(), port, threshold };
            self.conditions.extend(Family::ALL.map(|family| told(family.port(port.number))));
        }
    }

    fn add_pod(&mut self, pod: &Key) {
        let services = self.state.services_of_pod(pod, self.now);
        if services.is_empty() {
            self.unmet(Awaited::UnknownPod);
        }
        for (service, listing) in services {
            match listing.unready_since {
                None => self.unmet(Awaited::StillReady(service.key.clone())),
                Some(since) => self.add_unready_pod(pod, service, since),
            }
        }
    }

    fn add_unready_pod(&mut self, pod: &Key, service: &Service, since: Instant) {
        if self.state.objects.slices(&service.key).iter().any(|slice| slice.unreadable) {
            self.unmet(Awaited::UnreadableSlice(service.key.clone()));
        }
        self.add_proxy(pod, service, since);
        // Under any other policy, and with an assumed count, the node keeps its traffic whatever becomes of its pods.
        if !service.local_policy || service.options.assume_endpoints.is_some() {
            return;
        }
        for family in self.families(service).iter().filter(|family| family.own.ready == 0) {
            self.add_health_port(service, family);
            self.add_entrances(service, family.family);
        }
    }

    /// The service proxy must have dropped the pod, which has not been ready `since`.
    fn add_proxy(&mut self, pod: &Key, service: &Service, since: Instant) {
        let state = self.state;
        if !state.settings.follows_proxy {
            return self.conditions.push(Condition::QuietSince(since));
        }
        if self.node.proxy_healthy != Some(true) || state.proxy.reply().is_unreachable() {
            self.unmet(Awaited::ProxyUnwell);
        }
        let has_count = state.settings.needs_proxy_confirmation() && service.options.assume_endpoints.is_none();
        let Some(number) = service.health_port.ok().filter(|_| has_count) else {
            return self.conditions.push(Condition::QuietSince(since + RULES_DELAY));
        };
        // Where one pod replaces another, a proxy that has heard of neither has the right count too.
        let is_replaced = state.history(&service.key).had_new_endpoint_at(since);
        self.conditions.push(Condition::QuietSince(if is_replaced { since + RULES_DELAY } else { since }));
        self.conditions.extend(service.families.iter().map(|&family| {
            let count = state.ready_here(service, family).len() as u32;
            let (pod, service) = (pod.clone(), service.key.clone());
            Condition::ProxyCaughtUp(ProxyQuestion { pod, service, port: family.port(number), count })
        }));
    }

    /// A Service's health port, if it has one, must say 503, and its probers must have heard that.
    fn add_health_port(&mut self, service: &Service, family: &FamilyAssessment) {
        let Ok(number) = service.health_port else { return };
        let checked = Checked::Service(service.key.clone());
        if family.is_answered(self.state, self.node) {
            if family.answer.healthy {
                return self.unmet(Awaited::DrainWaits(checked));
            }
            let threshold = service.options.unhealthy_threshold.unwrap_or(self.state.settings.unhealthy_threshold);
            self.conditions.push(Condition::ProbersTold { checked, port: family.family.port(number), threshold });
        } else if family.is_handing_over {
            self.unmet(Awaited::Handover(service.key.clone()));
        } else {
            self.unmet(Awaited::LeftToProxy(checked));
        }
    }

    fn add_entrances(&mut self, service: &Service, family: Family) {
        let quiet = |entrance| Condition::NoConnections(service.key.clone(), entrance);
        self.conditions.extend(service.entrances(family).map(quiet));
    }

    fn families(&self, service: &Service) -> Vec<FamilyAssessment> {
        ServiceAssessment::new(self.state, self.node, KnownService::Object(service), self.now).families
    }
}
