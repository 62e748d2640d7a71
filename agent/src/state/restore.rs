//! Starting from what an earlier agent left in the pinned maps.

use std::{collections::HashMap, sync::Arc};

use super::{Heard, Said, State, objects::upsert};
use crate::model::{Exposure, Family, Inheritance, News, NodeFacts, Offer, Port, Service, ServiceOptions};

/// An earlier agent's knowledge. It stands in for the cluster until the first sync.
#[derive(Clone, Default)]
pub(crate) struct Restored {
    pub offers: HashMap<Port, Offer>,
    pub node: NodeFacts,
    /// Whether that agent's release has a short lease to go on under. The first one has none.
    pub has_short_lease: bool,
}

impl State {
    /// Rebuilds as much of the cluster as the answers show, so that they can be kept without the API server.
    pub(super) fn restore(&mut self, offers: Vec<Offer>) {
        let node = NodeFacts {
            // One port that shows the proxy healthy proves it: an unhealthy proxy fails them all.
            proxy_healthy: offers.iter().any(|offer| offer.answer.proxy_healthy),
            drained: offers.iter().any(|offer| offer.memo.drained != 0),
            ..NodeFacts::default()
        };
        if !offers.is_empty() {
            self.proxy = Heard::inherited(node.proxy_healthy, None);
        }
        offers.iter().for_each(|offer| self.restore_service(offer));
        let offers = offers.into_iter().map(|offer| (offer.port, offer)).collect();
        self.restored = Some(Arc::new(Restored { offers, node, has_short_lease: false }));
    }

    fn restore_service(&mut self, Offer { port, answer, ingress, memo }: &Offer) {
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
        service.families.push(Family::of_port(*port));
        service.exposure.ingress.extend(ingress);
        self.objects.apply_services(News::Put(service));
        upsert(&mut self.history, key.clone(), |history| {
            history.gates.insert(*port, Heard::inherited(Said::from(answer), None));
            history.confirms_first_sync = true;
            history.drained.extend((memo.drained != 0).then_some(port));
        });
        self.dirty.insert(key);
    }

    /// Adds what the answers do not show.
    pub(super) fn inherit(&mut self, Inheritance { node, mut confirmed, handed_back }: Inheritance) {
        let Some(restored) = self.restored.as_mut().map(Arc::make_mut) else { return };
        (restored.node, restored.has_short_lease) = (node, true);
        self.updated_at = node.updated_at;
        // A drain is answered even beside a proxy that has never been heard, and then shows it as unhealthy.
        self.proxy =
            node.proxy_heard_at.map_or_else(Heard::default, |at| Heard::inherited(node.proxy_healthy, Some(at)));
        for (port, Offer { answer, .. }) in &restored.offers {
            let Some(history) = self.history.get_mut(&answer.service) else { continue };
            history.confirms_first_sync = false;
            history.confirmed.extend(confirmed.remove(port).unwrap_or_default());
            history.gates.insert(*port, Heard::inherited(Said::from(answer), node.proxy_heard_at));
        }
        // The proxy has been answering these, so they stay with it until it has told us what it says.
        for offer in handed_back.iter().filter_map(|port| restored.offers.get(port)) {
            if let Some(history) = self.history.get_mut(&offer.answer.service) {
                history.gates.remove(&offer.port);
            }
        }
        self.touch_health_ports();
    }
}
