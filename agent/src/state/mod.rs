//! All that the agent knows, and which Services each piece of news touches.

mod objects;
mod proxy;
mod settings;

mod addresses;
mod endpoints;
mod pods;
mod probes;
mod restore;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
    time::Instant,
};

pub use endpoints::exclusion;
pub use objects::Objects;
pub use pods::Pods;
pub use probes::{Finding, Probes};
pub use proxy::{Heard, Said};
pub use settings::{Mode, Settings};

use crate::model::{gateway::Gateway, *};

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub objects: Objects,
    /// The Node as it was last seen. It stays when the object is deleted, since traffic still arrives.
    pub node: Option<Node>,
    pub network: Option<Network>,
    /// A complete picture of the cluster has arrived at least once.
    pub synced: bool,
    /// Since when, and why, that picture is not kept up to date.
    pub lost: Option<(Instant, String)>,
    /// Whether the service proxy calls itself healthy.
    pub proxy: Heard<bool>,
    /// Why the service proxy's health could not be fetched.
    pub proxy_error: Option<String>,
    /// The answers that an earlier agent left. They stand in for endpoints until the first sync.
    pub restored: HashMap<Port, Answer>,
    /// The addresses that health ports are answered at, once they are known.
    pub served: Option<Vec<IpAddr>>,
    pub pods: Pods,
    pub probes: Probes,
    pub gateway: Gateway,
    /// Why that is not up to date.
    pub gateway_lost: Option<String>,
    pub shadows: HashMap<Key, Result<Shadows, String>>,
    /// The Services whose annotations ask for mirroring, or for probes of a local endpoint.
    pub opted_in: HashSet<Key>,
    /// The Services that routes name.
    pub routed: HashSet<Key>,
    history: HashMap<Key, History>,
    dirty: HashSet<Key>,
    /// Which probes run, or what is mirrored, may have changed.
    replan: bool,
}

/// What the objects alone do not tell about a Service with a health port.
#[derive(Default)]
struct History {
    /// What the service proxy's own port says.
    gates: BTreeMap<Port, Heard<Said>>,
    /// When each local endpoint became ready. `None` if that was before the agent started.
    ready_since: BTreeMap<IpAddr, Option<Instant>>,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self { settings, gateway_lost: Some("they have not been listed yet".into()), ..Self::default() }
    }

    pub fn apply(&mut self, input: Input, now: Instant) {
        match input {
            Input::Restored(offers) => self.restore(offers, now),
            Input::Synced(changes) => {
                let began = self.synced.then_some(now);
                if !self.synced {
                    self.node = None;
                    self.restored.clear();
                }
                // While the source was away the counts were the proxy's; now they are ours again.
                let was_stale = self.is_stale();
                (self.synced, self.lost) = (true, None);
                let mut touched: HashSet<_> = changes.into_iter().flat_map(|change| self.change(change)).collect();
                if was_stale {
                    self.replan = true;
                    self.probes.retime_vetoes(false, now);
                    touched.extend(self.objects.keys());
                }
                self.served = self.addresses_to_serve();
                self.refresh(touched, began);
            }
            Input::Changed(change) => {
                let touched = self.change(change);
                self.refresh(touched, Some(now));
            }
            Input::SourceLost(reason) => {
                if self.lost.is_none() {
                    self.replan = true;
                    self.probes.retime_vetoes(true, now);
                    self.touch_health_ports();
                }
                self.lost = Some((self.lost.as_ref().map_or(now, |(since, _)| *since), reason));
            }
            Input::PodsLost(reason) => self.replan |= self.pods.lost.replace(reason).is_none(),
            Input::GatewayLost(reason) => self.replan |= self.gateway_lost.replace(reason).is_none(),
            Input::Probed(id, result) => self.hear_probe(id, result, now),
            Input::Network(network) => {
                // Links come and go with every pod, and matter to no verdict.
                let routes_changed = self.network.as_ref().is_none_or(|old| old.local_routes != network.local_routes);
                self.network = Some(network);
                let served = self.addresses_to_serve();
                if routes_changed || served != self.served {
                    (self.served, self.replan) = (served, true);
                    self.touch_health_ports();
                }
            }
            Input::ProxyHealth(health) => {
                if self.proxy.hear(health.as_ref().ok().copied(), now) {
                    self.touch_health_ports();
                }
                self.proxy_error = health.err();
            }
            Input::ProxyReply { service, port, reply } => self.hear_port(service, port, &reply, now),
        }
    }

    /// Whether the objects may be out of date, so that the service proxy knows better.
    pub fn is_stale(&self) -> bool {
        !self.synced || self.lost.is_some()
    }

    /// The Services whose verdict may have changed since the last call.
    pub fn take_dirty(&mut self) -> HashSet<Key> {
        std::mem::take(&mut self.dirty)
    }

    /// Whether the probes to run, the mirror's plan or a route's status may have changed since the last call.
    pub fn take_replan(&mut self) -> bool {
        if self.replan {
            self.choose_probed_pods();
        }
        std::mem::take(&mut self.replan)
    }

    /// Has the probed Services with an endpoint at one of these addresses decided again.
    fn touch_users_of(&mut self, addresses: &[IpAddr]) {
        let uses = |service: &&Service| {
            self.local_endpoints(service).any(|(_, endpoint)| addresses.contains(&endpoint.address))
        };
        let users = self.opted_in.iter().filter_map(|key| self.objects.service(key)).filter(uses);
        let users: Vec<_> = users.map(|service| service.key.clone()).collect();
        self.dirty.extend(users);
    }

    /// Has every health port decided again.
    pub fn touch_health_ports(&mut self) {
        self.dirty.extend(self.history.keys().cloned());
    }

    /// What the service proxy's own port has said, or `None` if it has not been asked yet.
    pub fn gate(&self, service: &Key, port: Port) -> Option<&Heard<Said>> {
        self.history.get(service)?.gates.get(&port)
    }

    /// When a local endpoint became ready, if the agent saw it happen.
    pub fn ready_since(&self, service: &Key, address: IpAddr) -> Option<Instant> {
        *self.history.get(service)?.ready_since.get(&address)?
    }

    /// Gives the Services whose own objects it changed.
    fn change(&mut self, change: Change) -> Vec<Key> {
        match change {
            Change::Services(news) => return self.objects.apply_services(news),
            Change::Slices(news) => return self.objects.apply_slices(news),
            Change::Node(node) => {
                let node = node.or_else(|| self.node.clone().map(|node| Node { deleting: true, ..node }));
                if node != self.node {
                    self.node = node;
                    self.served = self.addresses_to_serve();
                    self.touch_health_ports();
                }
            }
            Change::Pods(news) => {
                let addresses = self.pods.apply(news);
                self.touch_users_of(&addresses);
            }
            Change::Gateway(gateway) => {
                (self.routed, self.gateway, self.gateway_lost) = (gateway.services(), gateway, None);
            }
            Change::Shadows(key, shadows) => drop(self.shadows.insert(key, shadows)),
            Change::ShadowsGone(key) => drop(self.shadows.remove(&key)),
            Change::AllShadows(all) => {
                self.shadows = all.into_iter().map(|(key, shadows)| (key, Ok(shadows))).collect();
            }
        }
        self.replan = true;
        Vec::new()
    }

    /// Brings the history of Services whose objects changed up to date. Endpoints that are new became ready at
    /// `began`.
    fn refresh(&mut self, touched: impl IntoIterator<Item = Key>, began: Option<Instant>) {
        for key in touched {
            self.replan |= self.opted_in.remove(&key) || self.routed.contains(&key) || self.shadows.contains_key(&key);
            let is_probed = |service: &Service| {
                service.options.probe_period.is_some() && self.local_endpoints(service).next().is_some()
            };
            if self.objects.service(&key).is_some_and(|service| is_probed(service) || service.options.mirror.is_some())
            {
                self.opted_in.insert(key.clone());
                self.replan = true;
            }

            let old = self.history.remove(&key).unwrap_or_default();
            if let Some(service) = self.objects.service(&key)
                && let Ok(number) = service.health_port
            {
                let mut new = History::default();
                for &family in &service.families {
                    let (port, ready) = (family.port(number), self.ready_here(service, family));
                    let gate = match old.gates.get(&port) {
                        // The proxy is not asked about this port now, and must confirm the next endpoint afresh.
                        _ if ready.is_empty() && !self.settings.observe => Some(Heard::presuming(Said::NOTHING)),
                        gate => gate.copied(),
                    };
                    new.gates.extend(gate.map(|gate| (port, gate)));
                    let since = |address| old.ready_since.get(&address).copied().unwrap_or(began);
                    new.ready_since.extend(ready.into_iter().map(|address| (address, since(address))));
                }
                self.history.insert(key.clone(), new);
            }
            self.dirty.insert(key);
        }
    }

    fn hear_port(&mut self, key: Key, port: Port, reply: &ProxyReply, now: Instant) {
        let Some(service) = self.objects.service(&key) else { return };
        // The reply to a question that was withdrawn while it was under way.
        if service.health_port != Ok(port.number) || !self.asks_proxy(service, Family::of_port(port)) {
            return;
        }
        let Some(history) = self.history.get_mut(&key) else { return };
        let first = !history.gates.contains_key(&port);
        let gate = history.gates.entry(port).or_default();
        let changed = match reply {
            ProxyReply::Answer(answer) => gate.hear(Some(Said::from(answer)), now),
            ProxyReply::Unreachable => gate.hear(None, now),
            ProxyReply::Foreign => gate.forget(now),
        };
        if first || changed {
            self.dirty.insert(key);
        }
    }

    /// Whether the service proxy's own port for this Service has anything to tell us.
    pub fn asks_proxy(&self, service: &Service, family: Family) -> bool {
        let by_slices = service.options.assume_endpoints.is_none() || self.settings.observe;
        let gated = self.settings.gates() && by_slices && !service.options.ignore;
        let wants_count = self.settings.observe || self.is_stale();
        // The network tells where to ask.
        gated && self.network.is_some() && (wants_count || !self.ready_here(service, family).is_empty())
    }
}
