//! What has been decided so far, and what each new decision changes.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Instant,
};

use tracing::info;

use crate::{
    model::{Key, Offer, Port, Problem},
    report::events::{Reporter, Subject},
    serve::Posted,
    source::proxy_ports::Asker,
    state::State,
    verdict::{Pace, Question, Verdict, decide},
};

/// What is left of a Service's last decision. Most Services need none.
#[derive(Default, PartialEq)]
struct Entry {
    /// Only for a Service with a health port.
    verdict: Option<Verdict>,
    ports: Vec<Port>,
    questions: Vec<Question>,
    problems: Vec<Problem>,
    again: Option<Instant>,
}

pub struct Ledger {
    asker: Asker,
    reporter: Reporter,
    entries: HashMap<Key, Entry>,
    /// What each health port should answer.
    offers: HashMap<Port, (Offer, Posted)>,
    /// The ports whose offer has changed since it was last published.
    pub(super) pending: HashSet<Port>,
    timers: BTreeSet<(Instant, Key)>,
    node_problems: Vec<Problem>,
}

impl Ledger {
    pub fn new(asker: Asker, reporter: Reporter) -> Self {
        let (entries, offers, pending, timers, node_problems) = Default::default();
        Self { asker, reporter, entries, offers, pending, timers, node_problems }
    }

    pub(super) fn offer(&self, port: Port) -> Option<&(Offer, Posted)> {
        self.offers.get(&port)
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = Port> {
        self.offers.keys().copied()
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether the service proxy has yet to be asked about some port for the first time.
    pub(super) fn awaits_proxy(&self) -> bool {
        self.entries.values().flat_map(|entry| &entry.questions).any(|question| question.pace == Pace::First)
    }

    /// Decides on the Services that have changed or are due. The first verdicts are not `logged`: they are no change.
    pub(super) fn update(&mut self, state: &mut State, logged: bool, now: Instant) {
        let mut keys = state.take_dirty();
        keys.extend(self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, key)| key.clone()));
        for key in keys {
            self.update_service(state, key, logged, now);
        }

        if let Some(node) = state.node.as_ref().filter(|node| node.options.problems != self.node_problems) {
            let subject = Subject {
                kind: "Node",
                namespace: None,
                name: state.settings.node_name.clone(),
                uid: node.uid.clone(),
            };
            self.report(&subject, &self.node_problems, &node.options.problems);
            self.node_problems = node.options.problems.clone();
        }
    }

    fn update_service(&mut self, state: &State, key: Key, logged: bool, now: Instant) {
        let (service, decision) = (state.objects.service(&key), decide(state, &key, None, now));
        let old = self.entries.remove(&key).unwrap_or_default();
        let new = Entry {
            verdict: service.filter(|service| service.health_port.is_ok()).map(|_| decision.tree.verdict),
            ports: decision.offers().map(|offer| offer.port).collect(),
            questions: decision.families.iter().filter_map(|family| family.question.clone()).collect(),
            problems: decision.problems.clone(),
            again: decision.again,
        };

        if logged && new.verdict != old.verdict {
            let reason = if service.is_some() && new.verdict.is_none() {
                "it has no health port any more"
            } else {
                &decision.tree.reason
            };
            info!(service = %key, verdict = decision.tree.verdict.word(), reason, "verdict changed");
        }

        for port in old.ports.iter().filter(|port| !new.ports.contains(port)) {
            // Another Service may have taken the port over already.
            if self.offers.get(port).is_some_and(|(offer, _)| offer.answer.service == key) {
                self.offers.remove(port);
                self.pending.insert(*port);
            }
        }
        for family in decision.families {
            let (Some(offer), Some(service)) = (family.offer, service) else { continue };
            let remote_endpoints = state.ready_elsewhere(service, family.family);
            let entry = (offer.clone(), Posted { answer: family.answer, verdict: family.verdict, remote_endpoints });
            if self.offers.get(&offer.port) != Some(&entry) {
                self.offers.insert(offer.port, entry);
                self.pending.insert(offer.port);
            }
        }

        for question in old.questions.iter().filter(|question| !new.questions.contains(question)) {
            self.asker.set(&key, question.port, None);
        }
        for question in new.questions.iter().filter(|question| !old.questions.contains(question)) {
            self.asker.set(&key, question.port, Some(question.clone()));
        }

        if let Some(service) = service.filter(|_| state.synced && !new.problems.is_empty()) {
            let (namespace, name) = (Some(key.namespace().into()), key.name().into());
            self.report(
                &Subject { kind: "Service", namespace, name, uid: service.uid.to_string() },
                &old.problems,
                &new.problems,
            );
        }

        if let Some(at) = old.again {
            self.timers.remove(&(at, key.clone()));
        }
        self.timers.extend(new.again.map(|at| (at, key.clone())));
        if new != Entry::default() {
            self.entries.insert(key, new);
        }
    }

    fn report(&self, subject: &Subject, old: &[Problem], new: &[Problem]) {
        for problem in new.iter().filter(|problem| !old.contains(problem)) {
            self.reporter.report(subject.clone(), problem);
        }
    }
}
