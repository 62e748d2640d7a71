//! The probes that hyper has answered on each health port.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{
    kernel::{Traffic, since_boot},
    model::{Key, Port},
};

/// Clones count together. A port that passes to another Service starts again from 0.
#[derive(Clone, Default)]
pub struct TrafficLog(Arc<Mutex<HashMap<Port, (Key, Traffic)>>>);

impl TrafficLog {
    pub(super) fn note_probe(&self, service: &Key, port: Port, from: IpAddr) {
        let count = self.get(service, port).map_or(0, |traffic| traffic.count) + 1;
        self.ports().insert(port, (service.clone(), Traffic { count, last_at: since_boot(), last_from: from }));
    }

    pub fn get(&self, service: &Key, port: Port) -> Option<Traffic> {
        self.ports().get(&port).filter(|(owner, _)| owner == service).map(|(_, traffic)| *traffic)
    }

    fn ports(&self) -> MutexGuard<'_, HashMap<Port, (Key, Traffic)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
