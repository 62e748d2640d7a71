//! The decisions made so far. Only those that news or the time has touched are made again.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    time::Instant,
};

use super::{
    Scope, Standing, Verdict,
    family::{Action, FamilyAssessment},
    gate::{Pace, Question},
    node::{NodeAssessment, node_problems},
    service::{Assessment, Cause},
};
use crate::{
    model::{Key, Lease, Offer, Port, Problem},
    state::State,
};

/// All that is published for one health port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PortDecision {
    pub offer: Offer,
    /// `None` if the kernel must not answer.
    pub lease: Option<Lease>,
    pub verdict: Verdict,
    /// Ready endpoints on other nodes.
    pub remote_endpoints: u32,
    /// The local endpoints that the service proxy is known to have rules for.
    pub confirmed: Vec<IpAddr>,
}

/// What follows from a new decision, besides an answer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// A Service has another verdict. `None` means that it has no health port any more.
    VerdictChanged(Key, Option<Cause>),
    /// Ask the service proxy's port, or with `None` stop asking.
    Ask(Key, Port, Option<Question>),
    ServiceProblem(Key, Problem),
    NodeProblem(Problem),
    /// These are the other Nodes to watch.
    WatchPeers(BTreeSet<Box<str>>),
}

/// What is left of a Service's last assessment. Most Services need none.
#[derive(Default, PartialEq)]
struct Entry {
    /// Only for a Service with a health port.
    verdict: Option<Verdict>,
    ports: Vec<Port>,
    questions: Vec<Question>,
    peers: Vec<Box<str>>,
    problems: Vec<Problem>,
    again: Option<Instant>,
}

pub(crate) struct DecisionCache {
    node: NodeAssessment,
    node_problems: Vec<Problem>,
    entries: HashMap<Key, Entry>,
    ports: HashMap<Port, PortDecision>,
    /// The ports whose decision has changed, or gone, since they were last taken.
    changed: HashSet<Port>,
    /// The Services with a port that is left to the service proxy only because it has never been asked.
    unasked: HashSet<Key>,
    peers_changed: bool,
    timers: BTreeSet<(Instant, Key)>,
}

impl DecisionCache {
    pub fn new(state: &State, now: Instant) -> Self {
        Self {
            node: NodeAssessment::new(state, now),
            node_problems: Vec::new(),
            entries: HashMap::new(),
            ports: HashMap::new(),
            changed: HashSet::new(),
            unasked: HashSet::new(),
            peers_changed: false,
            timers: BTreeSet::new(),
        }
    }

    pub fn node(&self) -> &NodeAssessment {
        &self.node
    }

    /// Whether to publish. An agent that has `never_published`, and found no answers in its own maps, may be replacing
    /// the programs of another layout: those answer on until it knows as much as they do.
    pub fn standing(&self, state: &State, never_published: bool) -> Standing {
        let knows_less = never_published && !state.took_over && !self.unasked.is_empty();
        if self.node.standing == Standing::Serve && knows_less { Standing::Hold } else { self.node.standing }
    }

    pub fn ports(&self) -> &HashMap<Port, PortDecision> {
        &self.ports
    }

    /// The ports whose decision has changed, or gone, since the last call.
    pub fn take_changed(&mut self) -> HashSet<Port> {
        std::mem::take(&mut self.changed)
    }

    /// When [`DecisionCache::update`] must be called, even without news.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at).into_iter().chain(self.node.again).min()
    }

    /// Decides again on the node, and on the Services that have changed or are due.
    pub fn update(&mut self, state: &mut State, now: Instant) -> Vec<Effect> {
        let node = NodeAssessment::new(state, now);
        if node != self.node {
            self.node = node;
            state.touch_health_ports();
        }
        let mut keys = state.take_dirty();
        keys.extend(self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, key)| key.clone()));
        let mut effects = Vec::new();
        for key in keys {
            self.update_service(state, key, now, &mut effects);
        }

        let problems = node_problems(state);
        effects.extend(added(&self.node_problems, &problems).cloned().map(Effect::NodeProblem));
        self.node_problems = problems;
        if std::mem::take(&mut self.peers_changed) {
            effects.push(Effect::WatchPeers(self.entries.values().flat_map(|entry| entry.peers.clone()).collect()));
        }
        effects
    }

    fn update_service(&mut self, state: &mut State, key: Key, now: Instant, effects: &mut Vec<Effect>) {
        let service = state.objects.service(&key);
        let assessment = service.map(|service| Assessment::new(state, &self.node, service, now));
        let families = assessment.as_ref().map_or(&[][..], |assessment| &assessment.families);
        let has_port = service.is_some_and(|service| service.health_port.is_ok());
        let cause =
            assessment.as_ref().filter(|_| has_port).map(|assessment| assessment.cause(&self.node, Scope::Node));
        let decisions: Vec<_> = families.iter().filter_map(|family| self.port_decision(state, family)).collect();

        let old = self.entries.remove(&key).unwrap_or_default();
        let new = Entry {
            verdict: cause.as_ref().map(Cause::verdict),
            ports: decisions.iter().map(|decision| decision.offer.port).collect(),
            questions: families.iter().filter_map(|family| family.question.clone()).collect(),
            peers: families.iter().flat_map(|family| family.peers.clone()).collect(),
            // What has been restored is no object that an Event could be about.
            problems: (assessment.as_ref().zip(service).filter(|_| state.synced))
                .map_or_else(Vec::new, |(assessment, service)| assessment.problems(state, service)),
            again: assessment.as_ref().filter(|_| has_port).and_then(Assessment::again),
        };

        if new.verdict != old.verdict {
            effects.push(Effect::VerdictChanged(
                key.clone(),
                if service.is_some() { cause } else { Some(Cause::NoSuchService) },
            ));
        }
        effects.extend(added(&new.questions, &old.questions).map(|gone| Effect::Ask(key.clone(), gone.port, None)));
        effects.extend(
            added(&old.questions, &new.questions).map(|new| Effect::Ask(key.clone(), new.port, Some(new.clone()))),
        );
        effects.extend(
            added(&old.problems, &new.problems).map(|problem| Effect::ServiceProblem(key.clone(), problem.clone())),
        );
        self.peers_changed |= new.peers != old.peers;

        for port in added(&new.ports, &old.ports) {
            // Another Service may have taken the port over already.
            if self.ports.get(port).is_some_and(|decision| decision.offer.answer.service == key) {
                self.ports.remove(port);
                self.changed.insert(*port);
            }
        }
        let drained = decisions.iter().map(|decision| &decision.offer).filter(|offer| offer.memo.drained != 0);
        state.note_drained(&key, drained.map(|offer| offer.port).collect());
        for decision in decisions {
            let port = decision.offer.port;
            if self.ports.get(&port) != Some(&decision) {
                self.ports.insert(port, decision);
                self.changed.insert(port);
            }
        }

        let is_unasked = |family: &FamilyAssessment| {
            family.action.offer().is_none()
                && family.question.as_ref().is_some_and(|question| question.pace == Pace::First)
        };
        if families.iter().any(is_unasked) {
            self.unasked.insert(key.clone());
        } else {
            self.unasked.remove(&key);
        }
        if let Some(at) = old.again {
            self.timers.remove(&(at, key.clone()));
        }
        self.timers.extend(new.again.map(|at| (at, key.clone())));
        if new != Entry::default() {
            self.entries.insert(key, new);
        }
    }

    fn port_decision(&self, state: &State, family: &FamilyAssessment) -> Option<PortDecision> {
        let offer = family.action.offer()?.clone();
        Some(PortDecision {
            lease: if let Action::Answer(_, lease) = family.action { Some(lease) } else { None },
            verdict: family.verdict(&self.node, Scope::Node),
            remote_endpoints: family.remote_endpoints,
            confirmed: state.confirmed(&offer.answer.service, family.family).into_iter().collect(),
            offer,
        })
    }
}

/// What is in `new` and not in `old`.
fn added<'a, T: PartialEq>(old: &'a [T], new: &'a [T]) -> impl Iterator<Item = &'a T> {
    new.iter().filter(|item| !old.contains(item))
}
