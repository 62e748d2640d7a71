//! The decisions made so far. Only those that an input or the time has touched are made again.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    time::Instant,
};

use super::{
    Publishing, Scope, Verdict,
    confirmation::{Pace, Question},
    family::FamilyAssessment,
    node::{Drain, NodeAssessment, node_problems},
    node_port::NodePortAssessment,
    service::{Cause, ServiceAssessment},
};
use crate::{
    model::{Family, Key, Lease, Offer, Port, Problem},
    state::{KnownService, State, Touched},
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

impl PortDecision {
    /// `None` unless the agent answers the port.
    fn new(state: &State, node: &NodeAssessment, family: &FamilyAssessment) -> Option<Self> {
        let offer = family.action.offer()?;
        Some(Self {
            offer: offer.clone(),
            lease: family.action.lease(),
            verdict: family.verdict(node, Scope::Node),
            remote_endpoints: family.remote_endpoints,
            confirmed: state.history(&offer.answer.service).confirmed(family.family).into_iter().collect(),
        })
    }
}

/// What must be done about a new decision. The cache does none of it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// A port has another decision in [`DecisionCache::ports`], or none any more.
    PortChanged(Port),
    /// The agent answers a port that it did not answer before.
    PortTaken(Port),
    /// The node is drained by this, or no longer by anything.
    DrainChanged(Option<Drain>),
    /// A pod probe has taken one of a Service's endpoints out of the count.
    Vetoed(Key, IpAddr),
    /// One of a Service's endpoints has lost most of its weight by how it performs.
    Degraded(Key, IpAddr),
    /// A Service has another verdict. `None` means that it has no health port any more.
    VerdictChanged(Key, Option<Cause>),
    /// Ask one of the service proxy's ports about a Service, in place of any earlier question to that port.
    Ask(Key, Question),
    StopAsking(Key, Port),
    ServiceProblem(Key, Problem),
    NodeProblem(Problem),
    /// These are the other Nodes to watch.
    WatchPeers(BTreeSet<Box<str>>),
    /// These of a Service's ports are drained now. The next decision depends on that, so the state must be told.
    Drained(Key, BTreeSet<Port>),
    /// Whether the node-level port is drained now, which the state must be told likewise.
    NodePortDrained(bool),
}

/// What is kept of a Service's last assessment, to compare the next one with. For most Services that is nothing.
#[derive(Default, PartialEq)]
struct Entry {
    /// `None` for a Service without a health port.
    cause: Option<Cause>,
    ports: Vec<Port>,
    questions: Vec<Question>,
    peers: Vec<Box<str>>,
    problems: Vec<Problem>,
    vetoed: Vec<IpAddr>,
    degraded: Vec<IpAddr>,
    next_deadline: Option<Instant>,
    /// A port is left to the service proxy only because the proxy has never been asked about it.
    awaits_first_reply: bool,
}

impl Entry {
    /// Assesses a Service. Gives what is kept of that, and the decisions on its ports.
    fn new(state: &State, node: &NodeAssessment, service: KnownService, now: Instant) -> (Self, Vec<PortDecision>) {
        let assessment = ServiceAssessment::new(state, node, service, now);
        let families = || assessment.families.iter();
        let decisions: Vec<_> = families().filter_map(|family| PortDecision::new(state, node, family)).collect();
        let has_port = service.health_port().is_ok();
        let awaits_first_reply = |family: &FamilyAssessment| {
            family.action.offer().is_none()
                && family.question.as_ref().is_some_and(|question| question.pace == Pace::First)
        };
        let entry = Self {
            cause: has_port.then(|| assessment.cause(node, Scope::Node)),
            ports: decisions.iter().map(|decision| decision.offer.port).collect(),
            questions: families().filter_map(|family| family.question.clone()).collect(),
            peers: families().flat_map(|family| family.drain.peers.clone()).collect(),
            // An Event must be about an object.
            problems: if service.object().is_some() { assessment.problems(state, service) } else { Vec::new() },
            vetoed: families().flat_map(|family| family.own.vetoes.removed.iter().copied()).collect(),
            degraded: families().flat_map(|family| family.own.degraded.clone()).collect(),
            next_deadline: if has_port { assessment.next_deadline() } else { None },
            awaits_first_reply: families().any(awaits_first_reply),
        };
        (entry, decisions)
    }

    fn verdict(&self) -> Option<Verdict> {
        self.cause.as_ref().map(Cause::verdict)
    }
}

pub(crate) struct DecisionCache {
    node: NodeAssessment,
    node_port: Option<NodePortAssessment>,
    node_problems: Vec<Problem>,
    entries: HashMap<Key, Entry>,
    ports: HashMap<Port, PortDecision>,
    /// The `next_deadline` of every entry that has one.
    timers: BTreeSet<(Instant, Key)>,
    /// How many entries have `awaits_first_reply`.
    awaiting_first_reply: usize,
}

impl DecisionCache {
    pub fn new(state: &State, now: Instant) -> Self {
        Self {
            node: NodeAssessment::new(state, now),
            node_port: None,
            node_problems: Vec::new(),
            entries: HashMap::new(),
            ports: HashMap::new(),
            timers: BTreeSet::new(),
            awaiting_first_reply: 0,
        }
    }

    pub fn node(&self) -> &NodeAssessment {
        &self.node
    }

    pub fn node_port(&self) -> Option<&NodePortAssessment> {
        self.node_port.as_ref()
    }

    /// Whether to publish. An agent that has `never_published`, and found no answers in its own maps, may be replacing
    /// the programs of another layout: those answer on until it knows as much as they do.
    pub fn publishing(&self, state: &State, never_published: bool) -> Publishing {
        let knows_less = never_published && !state.takeover.had_earlier_agent() && self.awaits_first_reply(state);
        if self.node.publishing == Publishing::Serve && knows_less { Publishing::Hold } else { self.node.publishing }
    }

    /// Whether the service proxy has yet to be asked about a port that is left to it for that reason.
    fn awaits_first_reply(&self, state: &State) -> bool {
        let node_port = state.proxy.node_port();
        let asks_node_port = self.node_port.is_some() && state.settings.needs_proxy_confirmation();
        self.awaiting_first_reply > 0 || asks_node_port && node_port.last().is_none() && !node_port.is_unreachable()
    }

    /// Every problem that lasts, with its Service unless it is the Node's.
    pub fn problems(&self) -> impl Iterator<Item = (Option<&Key>, &Problem)> {
        let of_services =
            self.entries.iter().flat_map(|(key, entry)| entry.problems.iter().map(move |problem| (Some(key), problem)));
        self.node_problems.iter().map(|problem| (None, problem)).chain(of_services)
    }

    /// The decision on every port that the agent answers.
    pub fn ports(&self) -> &HashMap<Port, PortDecision> {
        &self.ports
    }

    /// When [`DecisionCache::update`] must be called, even without any input.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at).into_iter().chain(self.node.next_deadline).min()
    }

    /// Decides again on the node, and on the Services that are `touched` or due.
    pub fn update(&mut self, state: &State, mut touched: Touched, now: Instant) -> Vec<Effect> {
        let mut effects = Vec::new();
        let node = NodeAssessment::new(state, now);
        if node.drain.is_some() != self.node.drain.is_some() {
            effects.push(Effect::DrainChanged(node.drain.clone()));
        }
        if node != self.node {
            self.node = node;
            touched |= Touched::every_health_port();
        }
        let mut keys: HashSet<Key> = state.touched_services(touched);
        keys.extend(self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, key)| key.clone()));

        let mut peers_changed = self.update_node_port(state, now, &mut effects);
        for key in keys {
            let old = self.remove_entry(&key);
            let service = state.known_service(&key);
            let (new, decisions) =
                service.map(|service| Entry::new(state, &self.node, service, now)).unwrap_or_default();
            compare(&key, &old, &new, service.is_some(), &mut effects);
            effects.extend(drain_change(state, &key, &decisions));
            self.replace_ports(&key, &old.ports, decisions, &mut effects);
            peers_changed |= new.peers != old.peers;
            self.insert_entry(key, new);
        }

        let mut problems = node_problems(state);
        problems.extend(self.node_port.as_ref().and_then(NodePortAssessment::problem));
        effects.extend(added(&self.node_problems, &problems).cloned().map(Effect::NodeProblem));
        self.node_problems = problems;
        if peers_changed {
            let of_services = self.entries.values().flat_map(|entry| &entry.peers);
            effects.push(Effect::WatchPeers(of_services.chain(self.node_port_peers()).cloned().collect()));
        }
        effects
    }

    /// Decides again on the node-level port. Says whether it depends on other Nodes than before.
    fn update_node_port(&mut self, state: &State, now: Instant, effects: &mut Vec<Effect>) -> bool {
        let old_peers = self.node_port_peers().to_vec();
        let was_in_kernel = self.node_port.as_ref().is_some_and(|port| port.lease.is_ok());
        self.node_port = NodePortAssessment::new(state, &self.node, now);
        if let Some(port) = self.node_port.as_ref().filter(|port| port.lease.is_ok() && !was_in_kernel) {
            effects.extend(Family::ALL.map(|family| Effect::PortTaken(family.port(port.number))));
        }
        let is_drained = self.node_port.as_ref().is_some_and(|port| port.drain.applies());
        if is_drained != state.is_node_port_drained {
            effects.push(Effect::NodePortDrained(is_drained));
        }
        self.node_port_peers() != old_peers
    }

    fn node_port_peers(&self) -> &[Box<str>] {
        self.node_port.as_ref().map_or(&[], |port| &port.drain.peers)
    }

    fn remove_entry(&mut self, key: &Key) -> Entry {
        let entry = self.entries.remove(key).unwrap_or_default();
        self.awaiting_first_reply -= usize::from(entry.awaits_first_reply);
        if let Some(at) = entry.next_deadline {
            self.timers.remove(&(at, key.clone()));
        }
        entry
    }

    fn insert_entry(&mut self, key: Key, entry: Entry) {
        self.awaiting_first_reply += usize::from(entry.awaits_first_reply);
        if let Some(at) = entry.next_deadline {
            self.timers.insert((at, key.clone()));
        }
        if entry != Entry::default() {
            self.entries.insert(key, entry);
        }
    }

    /// Puts a Service's `new` decisions in place of those on its `old` ports.
    fn replace_ports(&mut self, key: &Key, old: &[Port], new: Vec<PortDecision>, effects: &mut Vec<Effect>) {
        for port in old {
            let is_kept = new.iter().any(|decision| decision.offer.port == *port);
            // Another Service may have taken the port over already.
            let is_still_its_own = self.ports.get(port).is_some_and(|decision| decision.offer.answer.service == *key);
            if !is_kept && is_still_its_own {
                self.ports.remove(port);
                effects.push(Effect::PortChanged(*port));
            }
        }
        for decision in new {
            let port = decision.offer.port;
            if self.ports.get(&port) != Some(&decision) {
                if self.ports.insert(port, decision).is_none() {
                    effects.push(Effect::PortTaken(port));
                }
                effects.push(Effect::PortChanged(port));
            }
        }
    }
}

/// Adds the effects of a Service's entry changing from `old` to `new`.
fn compare(key: &Key, old: &Entry, new: &Entry, service_exists: bool, effects: &mut Vec<Effect>) {
    if new.verdict() != old.verdict() {
        let cause = if service_exists { new.cause.clone() } else { Some(Cause::NoSuchService) };
        effects.push(Effect::VerdictChanged(key.clone(), cause));
    }
    for question in removed(&old.questions, &new.questions) {
        effects.push(Effect::StopAsking(key.clone(), question.port));
    }
    for question in added(&old.questions, &new.questions) {
        effects.push(Effect::Ask(key.clone(), question.clone()));
    }
    for problem in added(&old.problems, &new.problems) {
        effects.push(Effect::ServiceProblem(key.clone(), problem.clone()));
    }
    effects.extend(added(&old.vetoed, &new.vetoed).map(|address| Effect::Vetoed(key.clone(), *address)));
    effects.extend(added(&old.degraded, &new.degraded).map(|address| Effect::Degraded(key.clone(), *address)));
}

/// The effect that records which ports these decisions drain, unless the state has that already.
fn drain_change(state: &State, key: &Key, decisions: &[PortDecision]) -> Option<Effect> {
    let offers = decisions.iter().map(|decision| &decision.offer);
    let drained: BTreeSet<_> = offers.filter(|offer| offer.memo.drained != 0).map(|offer| offer.port).collect();
    (drained != *state.history(key).drained()).then(|| Effect::Drained(key.clone(), drained))
}

/// What is in `new` and not in `old`.
fn added<'a, T: PartialEq>(old: &'a [T], new: &'a [T]) -> impl Iterator<Item = &'a T> {
    new.iter().filter(|item| !old.contains(item))
}

/// What is in `old` and not in `new`.
fn removed<'a, T: PartialEq>(old: &'a [T], new: &'a [T]) -> impl Iterator<Item = &'a T> {
    added(new, old)
}
