//! Taking over from an earlier agent. What it left in the pinned maps is answered until the first sync, so that a
//! restart needs no API server.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{ProxyHealth, State, Touched, objects::upsert};
use crate::model::{Family, Inheritance, Key, NodeFacts, Offer};

#[derive(Clone, Default)]
pub(crate) enum Takeover {
    /// No earlier agent was answering when this one started.
    #[default]
    NoEarlierAgent,
    /// The first sync has yet to arrive.
    UnderWay(Arc<Inherited>),
    Complete,
}

impl Takeover {
    /// What an earlier agent left, until the first sync.
    pub fn inherited(&self) -> Option<&Inherited> {
        match self {
            Self::UnderWay(inherited) => Some(inherited),
            Self::NoEarlierAgent | Self::Complete => None,
        }
    }

    /// Whether an earlier agent was answering when this one started.
    pub fn had_earlier_agent(&self) -> bool {
        !matches!(self, Self::NoEarlierAgent)
    }

    pub(super) fn complete(&mut self) {
        if self.had_earlier_agent() {
            *self = Self::Complete;
        }
    }
}

/// All that an earlier agent left.
#[derive(Clone)]
pub(crate) struct Inherited {
    services: HashMap<Key, InheritedService>,
    node: NodeFacts,
    has_short_lease: bool,
    node_port: Option<u16>,
}

impl Inherited {
    pub fn service(&self, key: &Key) -> Option<&InheritedService> {
        self.services.get(key)
    }

    pub fn services(&self) -> impl Iterator<Item = &InheritedService> {
        self.services.values()
    }

    pub fn node(&self) -> &NodeFacts {
        &self.node
    }

    /// The number of the node-level port, if that agent's answer to it is still given.
    pub fn node_port(&self) -> Option<u16> {
        self.node_port
    }

    /// Whether that agent's release has a short lease for its answers to go on under. Release 0.1.0 has none.
    pub fn has_short_lease(&self) -> bool {
        self.has_short_lease
    }
}

/// What an earlier agent answered for one Service.
#[derive(Clone)]
pub(crate) struct InheritedService {
    pub key: Key,
    pub health_port: u16,
    pub offers: BTreeMap<Family, Offer>,
}

impl State {
    /// Starts from an earlier agent's answers.
    pub(super) fn inherit_answers(&mut self, offers: Vec<Offer>) -> Touched {
        let node = NodeFacts {
            // One port that shows the proxy healthy proves it: an unhealthy proxy fails them all.
            proxy_healthy: offers.iter().any(|offer| offer.answer.proxy_healthy),
            drained: offers.iter().any(|offer| offer.memo.drained != 0),
            ..NodeFacts::default()
        };
        if !offers.is_empty() {
            self.proxy = ProxyHealth::inherited(node.proxy_healthy, None);
        }

        let mut services = HashMap::new();
        for offer in offers {
            let key = &offer.answer.service;
            let service = services.entry(key.clone()).or_insert_with(|| InheritedService {
                key: key.clone(),
                health_port: offer.port.number,
                offers: BTreeMap::new(),
            });
            // A Service has two numbers only if that agent was stopped while it moved from one to the other.
            if service.health_port == offer.port.number {
                upsert(&mut self.histories, key.clone(), |history| history.inherit_answer(&offer));
                service.offers.insert(Family::of_port(offer.port), offer);
            }
        }
        self.is_node_port_drained = node.drained && !self.settings.is_beside_proxy();
        self.takeover =
            Takeover::UnderWay(Arc::new(Inherited { services, node, has_short_lease: false, node_port: None }));
        Touched::every_health_port()
    }

    /// Adds what an earlier agent left besides its answers.
    pub(super) fn inherit_context(&mut self, inheritance: Inheritance) -> Touched {
        let Takeover::UnderWay(inherited) = &mut self.takeover else { return Touched::nothing() };
        let Inheritance { node, mut confirmed, handed_back, node_port } = inheritance;
        let inherited = Arc::make_mut(inherited);
        inherited.node = node;
        inherited.has_short_lease = true;
        self.updated_at = node.updated_at;
        // A drain is answered even beside a proxy that has never been reached, and then shows it as unhealthy.
        self.proxy = match node.proxy_heard_at {
            Some(at) => ProxyHealth::inherited(node.proxy_healthy, Some(at)),
            None => ProxyHealth::default(),
        };

        // With no stored answer, the port was the service proxy's, or standalone the earlier agent's listener's.
        let was_drained_in_listener = node.drained && !self.settings.is_beside_proxy();
        self.is_node_port_drained = node_port.map_or(was_drained_in_listener, |stored| stored.is_drained);
        if let Some(stored) = node_port.filter(|stored| !stored.is_handed_back) {
            inherited.node_port = Some(stored.number);
            let has_cause_of_ours = stored.is_drained || node.leaving;
            self.proxy.inherit_node_port(stored.healthz == 200 || has_cause_of_ours, node.proxy_heard_at);
        }

        for offer in inherited.services().flat_map(|service| service.offers.values()) {
            let Some(history) = self.histories.get_mut(&offer.answer.service) else { continue };
            history.inherit_confirmation(offer, confirmed.remove(&offer.port).unwrap_or_default(), node.proxy_heard_at);
            // The proxy has been answering this port, so it stays with the proxy until we know what that says.
            if handed_back.contains(&offer.port) {
                history.forget_proxy_port(offer.port);
            }
        }
        Touched::every_health_port()
    }
}
