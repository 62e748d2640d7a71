//! The health checks that hyper has answered on each health port.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use nodepulse_common::prober::{MAX_PROBERS, Prober};

use crate::{
    kernel::{Traffic, seen_prober, since_boot},
    model::{Key, Port, SeenProber},
    recent::Recent,
};

type Probers = Recent<(Port, IpAddr), Prober, { MAX_PROBERS as usize }>;

/// Clones count together. A port that passes to another Service starts again from 0.
#[derive(Clone, Default)]
pub struct TrafficLog {
    ports: Arc<Mutex<HashMap<Port, (Key, Traffic)>>>,
    probers: Arc<Mutex<Probers>>,
}

impl TrafficLog {
    pub(super) fn note_health_check(&self, service: &Key, port: Port, from: IpAddr) {
        let count = self.get(service, port).map_or(0, |traffic| traffic.count) + 1;
        lock(&self.ports).insert(port, (service.clone(), Traffic { count, last_at: since_boot(), last_from: from }));
    }

    /// Adds a health check to its source's record, as the responder does for those that it answers.
    pub(super) fn note_prober(&self, port: Port, from: IpAddr, is_healthy: bool) {
        let (mut probers, now) = (lock(&self.probers), since_boot().as_nanos() as u64);
        let mut record = probers.remove(&(port, from)).unwrap_or(Prober::new(now, is_healthy));
        record.note(now, is_healthy);
        probers.insert((port, from), record);
    }

    pub fn probers(&self) -> Vec<SeenProber> {
        lock(&self.probers).iter().filter_map(|((port, from), record)| seen_prober(*port, *from, record)).collect()
    }

    pub fn get(&self, service: &Key, port: Port) -> Option<Traffic> {
        lock(&self.ports).get(&port).filter(|(owner, _)| owner == service).map(|(_, traffic)| *traffic)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Family;

    #[test]
    fn a_port_that_passes_to_another_service_is_counted_afresh() {
        let (log, port) = (TrafficLog::default(), Family::V4.port(30000));
        let [old, new] = ["default/old", "default/new"].map(|key| key.parse::<Key>().unwrap());
        let [first, second] = ["192.0.2.1", "192.0.2.2"].map(|ip| ip.parse::<IpAddr>().unwrap());
        let seen = |service| log.get(service, port).map(|traffic| (traffic.count, traffic.last_from));

        log.note_health_check(&old, port, first);
        log.note_health_check(&old, port, second);
        assert_eq!((seen(&old), seen(&new)), (Some((2, second)), None));
        log.note_health_check(&new, port, first);
        assert_eq!((seen(&old), seen(&new)), (None, Some((1, first))));
    }
}
