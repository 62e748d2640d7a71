//! The health checks that hyper has answered on each health port.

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
pub struct TrafficLog {
    ports: Arc<Mutex<HashMap<Port, (Key, Traffic)>>>,
}

impl TrafficLog {
    pub(super) fn note_health_check(&self, service: &Key, port: Port, from: IpAddr) {
        let count = self.get(service, port).map_or(0, |traffic| traffic.count) + 1;
        self.ports().insert(port, (service.clone(), Traffic { count, last_at: since_boot(), last_from: from }));
    }

    pub fn get(&self, service: &Key, port: Port) -> Option<Traffic> {
        self.ports().get(&port).filter(|(owner, _)| owner == service).map(|(_, traffic)| *traffic)
    }

    fn ports(&self) -> MutexGuard<'_, HashMap<Port, (Key, Traffic)>> {
        self.ports.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
