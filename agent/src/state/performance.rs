//! The Services that ask for adaptive weights, and the meter's latest measurements.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use rpds::HashTrieSetSync;

use super::{State, Touched};
use crate::model::{Key, Measurement, Measurements};

/// How long measurements hold. A meter that is stuck must not keep a weight down.
const LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(crate) struct Performance {
    /// Only those with a local endpoint.
    services: HashTrieSetSync<Key>,
    measurements: Arc<Measurements>,
    expires_at: Option<Instant>,
    fault: Option<String>,
}

impl Performance {
    pub fn services(&self) -> impl Iterator<Item = &Key> {
        self.services.iter()
    }

    pub fn measurement(&self, port: SocketAddr, now: Instant) -> Option<&Measurement> {
        self.measurements.get(&port).filter(|_| self.expires_at.is_some_and(|at| now < at))
    }

    pub fn expires_at(&self) -> Option<Instant> {
        self.expires_at
    }

    /// Why the meter does not work.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(super) fn apply(&mut self, measured: Result<Measurements, String>, now: Instant) -> Touched {
        self.fault = measured.as_ref().err().cloned();
        self.measurements = measured.unwrap_or_default().into();
        self.expires_at = Some(now + LIFETIME);
        self.touch_all()
    }

    /// For when a port may have changed its owner.
    pub(super) fn touch_all(&self) -> Touched {
        Touched::services(self.services().cloned())
    }
}

impl State {
    /// Follows a Service whose objects have changed.
    pub(super) fn update_metered_service(&mut self, key: &Key) -> Touched {
        let service = self.objects.service(key).filter(|service| service.options.adaptive_weight);
        let is_metered = service.is_some_and(|service| self.local_endpoints(service).next().is_some());
        let was_metered = self.performance.services.remove_mut(key);
        if is_metered {
            self.performance.services.insert_mut(key.clone());
        }
        Touched::plans().only_if(was_metered || is_metered)
    }
}
