//! All that the agent knows, and which Services each piece of news touches.

mod objects;
mod proxy;
mod settings;

mod addresses;
mod endpoints;
mod history;
mod pods;
mod probes;
mod restore;

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

pub use endpoints::exclusion;
use history::History;
pub(crate) use history::RULES_DELAY;
pub use objects::Objects;
pub use pods::Pods;
pub(crate) use probes::Failure;
pub use probes::{Finding, Probes};
pub use proxy::{Heard, Said};
use restore::Restored;
use rpds::{HashTrieMapSync, HashTrieSetSync};
pub use settings::{Mode, Settings};

use crate::model::{gateway::Gateway, *};

/// How long after a lapsed lease the state is not trusted. By then a watch has delivered its backlog, or its connection
/// is known to be dead.
const CATCH_UP: Duration = Duration::from_secs(6);

/// Whatever grows with the cluster is shared between clones, so that readers can be given one after every change.
#[derive(Clone, Default)]
pub struct State {
    pub settings: Settings,
    pub objects: Objects,
    /// The Node as it was last seen. It stays when the object is deleted, since traffic still arrives.
    pub node: Option<Node>,
    /// The other Nodes that are being watched. `None` stands for a name that no Node has had.
    pub(crate) peers: Arc<HashMap<Box<str>, Option<Node>>>,
    pub network: Option<Arc<Network>>,
    /// A complete picture of the cluster has arrived at least once.
    pub synced: bool,
    /// Since when, and why, that picture is not kept up to date.
    pub lost: Option<(Instant, String)>,
    /// When the cluster's objects last changed the state.
    pub(crate) updated_at: Option<Instant>,
    /// Until when the state is not trusted with the long lease, which has lapsed. If the source is lost by then, it is
    /// for as long as that lasts.
    pub(crate) long_catch_up: Option<Instant>,
    /// Until when the state is not trusted with the short lease, which has lapsed.
    pub(crate) short_catch_up: Option<Instant>,
    /// Whether the service proxy calls itself healthy.
    pub proxy: Heard<bool>,
    /// Why the service proxy's health could not be fetched.
    pub proxy_error: Option<String>,
    /// What an earlier agent left, until the first sync.
    pub(crate) restored: Option<Arc<Restored>>,
    /// An earlier agent was answering when this one started.
    pub(crate) took_over: bool,
    /// The addresses that health ports are answered at, once they are known.
    pub served: Option<Arc<[IpAddr]>>,
    pub(crate) publication: Arc<Publication>,
    /// `None` without kernel programs.
    pub(crate) hooks: Option<Arc<Hooks>>,
    pub pods: Arc<Pods>,
    pub probes: Arc<Probes>,
    pub gateway: Arc<Gateway>,
    /// Why that is not up to date.
    pub gateway_lost: Option<String>,
    pub shadows: HashTrieMapSync<Key, Result<Shadows, String>>,
    /// Why the mirror's tap is not where it should be.
    pub(crate) tap_fault: Option<String>,
    /// The Services whose annotations ask for mirroring.
    pub mirrored: HashTrieSetSync<Key>,
    /// The Services that routes name.
    pub routed: Arc<HashSet<Key>>,
    history: HashTrieMapSync<Key, History>,
    dirty: HashSet<Key>,
    /// Which probes run, or what is mirrored, may have changed.
    replan: bool,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self { settings, gateway_lost: Some("they have not been listed yet".into()), ..Self::default() }
    }

    pub fn apply(&mut self, input: Input, now: Instant) {
        if self.lost.is_none() {
            self.long_catch_up.take_if(|until| *until <= now);
        }
        match input {
            Input::Restored(offers) => {
                self.took_over = true;
                self.restore(offers);
            }
            Input::Inherited(inheritance) => self.inherit(inheritance),
            Input::Synced(changes) => self.sync(changes, now),
            Input::Changed(change) => {
                let touched = self.change(change, now);
                self.refresh(touched, Some(now));
            }
            Input::SourceLost(reason) => {
                if self.lost.is_none() {
                    self.replan = true;
                    Arc::make_mut(&mut self.probes).retime_vetoes(true, now);
                    self.touch_health_ports();
                }
                self.lost = Some((self.lost.as_ref().map_or(now, |(since, _)| *since), reason));
            }
            Input::PodsLost(reason) => self.replan |= Arc::make_mut(&mut self.pods).lost.replace(reason).is_none(),
            Input::GatewayLost(reason) => self.replan |= self.gateway_lost.replace(reason).is_none(),
            Input::Probed(id, result) => self.hear_probe(id, result, Failure::NoAnswer, now),
            Input::ProbedWithFailingStatus(id, result) => self.hear_probe(id, result, Failure::Status, now),
            Input::ProbeThrottled(id) => self.throttle_probes(&id),
            Input::Network(network) => {
                self.note_network(&network);
                self.network = Some(network.into());
                self.update_served();
            }
            Input::ProxyHealth(health) => self.hear_proxy_health(health, now),
            Input::ProxyReply { service, port, reply } => self.hear_port(service, port, &reply, now),
            Input::Peer(name, node) => {
                let node = node.or_else(|| self.peers.get(&name)?.as_ref().map(Node::deleted));
                if self.peers.get(&name) != Some(&node) {
                    Arc::make_mut(&mut self.peers).insert(name, node);
                    self.touch_health_ports();
                }
            }
            Input::PeerForgotten(name) => {
                Arc::make_mut(&mut self.peers).remove(&name);
                self.touch_health_ports();
            }
            Input::LeaseLapsed(Lease::Long) => self.long_catch_up = Some(now + CATCH_UP),
            Input::LeaseLapsed(Lease::Short) => self.short_catch_up = Some(now + CATCH_UP),
            Input::Published(publication) => self.publication = publication.into(),
            Input::Hooks(hooks) => self.hooks = Some(hooks.into()),
            Input::TapFault(fault) => self.tap_fault = fault,
        }
    }

    /// Whether the objects may be out of date, so that the service proxy knows better.
    pub fn is_stale(&self) -> bool {
        !self.synced || self.lost.is_some()
    }

    /// Whether the Node's `ignore` annotation has ended the agent's part. Standalone there is nobody to hand it to.
    pub(crate) fn is_ignored(&self) -> bool {
        let annotated = match &self.restored {
            Some(restored) => restored.node.ignored,
            None => self.node.as_ref().is_some_and(|node| node.options.ignore),
        };
        annotated && self.settings.mode == Mode::BesideProxy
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

    /// Has every health port decided again.
    pub fn touch_health_ports(&mut self) {
        self.dirty.extend(self.history.keys().cloned());
    }

    /// The Services that have a health port.
    pub(crate) fn health_port_services(&self) -> Vec<Key> {
        self.history.keys().cloned().collect()
    }

    fn sync(&mut self, changes: Vec<Change>, now: Instant) {
        let (began, was_stale) = (self.synced.then_some(now), self.is_stale());
        (self.synced, self.lost, self.restored, self.updated_at) = (true, None, None, Some(now));
        let mut touched: HashSet<_> = changes.into_iter().flat_map(|change| self.change(change, now)).collect();
        // While the source was away the counts were the proxy's; now they are ours again.
        if was_stale {
            self.replan = true;
            Arc::make_mut(&mut self.probes).retime_vetoes(false, now);
            touched.extend(self.health_port_services());
        }
        self.update_served();
        self.refresh(touched, began);
    }

    /// Links come and go with every pod, and matter to no verdict. Local routes and the uplinks' addresses do.
    fn note_network(&mut self, new: &Network) {
        if self
            .network
            .as_ref()
            .is_none_or(|old| old.local_routes != new.local_routes || !old.addresses().eq(new.addresses()))
        {
            self.replan = true;
            self.touch_health_ports();
        }
    }

    fn update_served(&mut self) {
        let served = self.addresses_to_serve();
        if served != self.served {
            self.served = served;
            self.touch_health_ports();
        }
    }

    /// Gives the Services whose own objects it changed.
    fn change(&mut self, change: Change, now: Instant) -> Vec<Key> {
        if matches!(change, Change::Services(_) | Change::Slices(_) | Change::Node(_)) {
            self.updated_at = Some(now);
        }
        match change {
            Change::Services(news) => return self.objects.apply_services(news),
            Change::Slices(news) => return self.objects.apply_slices(news),
            Change::Node(node) => {
                let node = node.or_else(|| self.node.as_ref().map(Node::deleted));
                if node != self.node {
                    self.node = node;
                    self.update_served();
                    self.touch_health_ports();
                }
            }
            Change::Pods(news) => {
                let addresses = Arc::make_mut(&mut self.pods).apply(news);
                self.touch_users_of(&addresses);
            }
            Change::Gateway(gateway) => {
                (self.routed, self.gateway, self.gateway_lost) = (gateway.services().into(), gateway.into(), None);
            }
            Change::Shadows(key, shadows) => self.shadows.insert_mut(key, shadows),
            Change::ShadowsGone(key) => drop(self.shadows.remove_mut(&key)),
            Change::AllShadows(all) => {
                self.shadows = all.into_iter().map(|(key, shadows)| (key, Ok(shadows))).collect();
            }
        }
        self.replan = true;
        Vec::new()
    }

    /// Brings all that follows from these Services' objects up to date. Endpoints that are new became ready at `began`.
    fn refresh(&mut self, touched: impl IntoIterator<Item = Key>, began: Option<Instant>) {
        for key in touched {
            self.replan |=
                self.mirrored.contains(&key) || self.routed.contains(&key) || self.shadows.contains_key(&key);
            if self.objects.service(&key).is_some_and(|service| service.options.mirror.is_some()) {
                self.mirrored.insert_mut(key.clone());
                self.replan = true;
            } else {
                self.mirrored.remove_mut(&key);
            }
            self.update_probed_service(&key);
            self.update_history(&key, began);
            self.dirty.insert(key);
        }
    }
}
