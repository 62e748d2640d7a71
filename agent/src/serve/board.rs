//! The engine's latest verdicts, where userspace's servers read them.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{
    kernel::{Traffic, since_boot},
    model::{Answer, Key, Port},
    verdict::Verdict,
};

/// A health port's answer, with what `?verbose` adds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Posted {
    pub answer: Answer,
    pub verdict: Verdict,
    /// Ready endpoints on other nodes.
    pub remote_endpoints: u32,
}

/// What holds for every port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeHealth {
    /// The agent's verdicts can be trusted.
    pub serving: bool,
    /// They are up to date, too.
    pub fresh: bool,
    pub proxy_healthy: bool,
    pub drained: bool,
    /// The node is being deleted, or the autoscaler is about to delete it.
    pub leaving: bool,
}

#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<Notices>>);

#[derive(Default)]
struct Notices {
    ports: HashMap<Port, Posted>,
    /// The port number of each Service that has one.
    numbers: HashMap<Key, u16>,
    traffic: HashMap<Port, Traffic>,
    node: NodeHealth,
}

impl Board {
    pub fn post(&self, port: Port, posted: Posted) {
        if self.posted(port).is_some_and(|old| old.answer.service != posted.answer.service) {
            self.remove(port);
        }
        let mut notices = self.notices();
        notices.numbers.insert(posted.answer.service.clone(), port.number);
        notices.ports.insert(port, posted);
    }

    pub fn remove(&self, port: Port) {
        let mut notices = self.notices();
        notices.traffic.remove(&port);
        let Some(old) = notices.ports.remove(&port) else { return };
        let service = old.answer.service;
        if notices.of_service(&service).next().is_none() {
            notices.numbers.remove(&service);
        }
    }

    pub fn posted(&self, port: Port) -> Option<Posted> {
        self.notices().ports.get(&port).cloned()
    }

    /// A Service's answers, IPv4 first.
    pub fn answers(&self, service: &Key) -> Vec<(Port, Answer)> {
        self.notices().of_service(service).map(|(port, posted)| (port, posted.answer.clone())).collect()
    }

    pub fn set_node(&self, node: NodeHealth) {
        self.notices().node = node;
    }

    pub fn node(&self) -> NodeHealth {
        self.notices().node.clone()
    }

    pub fn note_probe(&self, port: Port, from: IpAddr) {
        let mut notices = self.notices();
        if notices.ports.contains_key(&port) {
            let count = notices.traffic.get(&port).map_or(0, |traffic| traffic.count) + 1;
            notices.traffic.insert(port, Traffic { count, last_at: since_boot(), last_from: from });
        }
    }

    /// The probes that hyper has answered on a port.
    pub fn traffic(&self, port: Port) -> Option<Traffic> {
        self.notices().traffic.get(&port).copied()
    }

    fn notices(&self) -> MutexGuard<'_, Notices> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Notices {
    fn of_service(&self, service: &Key) -> impl Iterator<Item = (Port, &Posted)> {
        let ports = self
            .numbers
            .get(service)
            .into_iter()
            .flat_map(|number| crate::model::Family::ALL.map(|family| family.port(*number)));
        ports
            .filter_map(|port| Some((port, self.ports.get(&port)?)))
            .filter(move |(_, posted)| posted.answer.service == *service)
    }
}
