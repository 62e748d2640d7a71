//! Starting from what an earlier agent left in the pinned maps.

use std::time::Instant;

use super::{Heard, Said, State};
use crate::model::{Exposure, Family, News, Offer, Service, ServiceOptions};

impl State {
    /// Rebuilds as much of the cluster as the answers show, so that they can be kept without the API server.
    pub(super) fn restore(&mut self, offers: Vec<Offer>, now: Instant) {
        for Offer { port, answer, ingress, memo } in offers {
            let key = answer.service.clone();
            let mut service = self.objects.service(&key).cloned().unwrap_or_else(|| Service {
                key: key.clone(),
                uid: "".into(),
                families: Vec::new(),
                headless: false,
                local_policy: true,
                health_port: Ok(port.number),
                ports: Vec::new(),
                exposure: Exposure::default(),
                options: ServiceOptions {
                    assume_endpoints: (memo.assumed != 0).then_some(answer.local_endpoints),
                    weight_per_endpoint: f64::from(memo.endpoint_weight) / 1000.0,
                    ..ServiceOptions::default()
                },
            });
            service.families.push(Family::of_port(port));
            service.exposure.ingress.extend(ingress);
            self.objects.apply_services(News::Put(service));

            self.node.get_or_insert_default().options.drain |= memo.drained != 0;
            // One port that shows the proxy healthy proves it: an unhealthy proxy fails them all.
            let healthy = answer.proxy_healthy || self.proxy.last() == Some(true);
            self.proxy.hear(Some(healthy), now);
            self.history.entry(key.clone()).or_default().gates.insert(port, Heard::saying(Said::from(&answer)));
            self.restored.insert(port, answer);
            self.dirty.insert(key);
        }
    }
}
