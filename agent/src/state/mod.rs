//! All that the agent knows. Each feature has a part of its own, which says what an input has made out of date.

mod freshness;
mod last_reply;
mod settings;
mod touched;

mod datapath;
mod mirroring;
mod nodes;
mod objects;

mod addresses;
mod endpoints;
mod history;
mod known_service;
mod listed_pods;
mod performance;
mod pods;
mod probes;
mod proxy;
mod takeover;

use std::{collections::HashSet, sync::Arc, time::Instant};

use addresses::Addresses;
use datapath::DatapathStatus;
pub use endpoints::exclusion;
use freshness::CatchUp;
pub(crate) use freshness::Freshness;
pub(crate) use history::{History, RULES_DELAY};
pub(crate) use known_service::KnownService;
pub use last_reply::{LastReply, ProxyCount};
use listed_pods::ListedPods;
use mirroring::Mirroring;
use nodes::Nodes;
pub(crate) use nodes::Peer;
pub use objects::Objects;
use performance::Performance;
pub use pods::Pods;
pub(crate) use probes::{ProbeFailure, ProbedPod};
pub use probes::{ProbeStatus, Probes};
use proxy::ProxyHealth;
use rpds::HashTrieMapSync;
pub use settings::{Mode, Settings};
pub(crate) use takeover::InheritedService;
use takeover::Takeover;
#[doc(hidden)]
pub use touched::Touched;

pub use crate::compat::state::*;
use crate::model::{Change, Input, Key, Service};

/// The agent's knowledge, which changes only by inputs. Whatever grows with the cluster is shared between clones, so
/// that readers can be given one after every change.
#[derive(Clone, Default)]
pub struct State {
    pub settings: Settings,
    pub objects: Objects,
    pub(crate) nodes: Nodes,
    /// How well `objects` and the agent's own Node follow the cluster.
    pub(crate) freshness: Freshness,
    pub(crate) catch_up: CatchUp,
    /// When a Service, an EndpointSlice or the Node last changed.
    pub(crate) updated_at: Option<Instant>,
    /// When a Service that is balanced over all nodes, or its endpoints, last changed.
    cluster_policy_changed_at: Option<Instant>,
    /// Whether the node's drain applied to the node-level port when that was last decided.
    pub(crate) is_node_port_drained: bool,
    pub(crate) takeover: Takeover,
    pub(crate) addresses: Addresses,
    pub(crate) proxy: ProxyHealth,
    /// One for each Service that has a health port.
    histories: HashTrieMapSync<Key, History>,
    listed_pods: ListedPods,
    pub(crate) datapath: DatapathStatus,
    pub(crate) pods: Arc<Pods>,
    pub(crate) probes: Arc<Probes>,
    pub(crate) mirroring: Mirroring,
    pub(crate) performance: Performance,
    /// What the deprecated [`State::apply`] has touched, until its caller takes it.
    pub(crate) untaken: Touched,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Whether the objects may be out of date, so that the service proxy knows better.
    pub fn is_stale(&self) -> bool {
        !self.freshness.is_current()
    }

    /// Applies inputs that have arrived together, and says what must be worked out again.
    #[doc(hidden)]
    pub fn update(&mut self, inputs: impl IntoIterator<Item = Input>, now: Instant) -> Touched {
        let mut touched = Touched::nothing();
        for input in inputs {
            self.catch_up.forget_if_over(&self.freshness, now);
            touched |= self.dispatch(input, now);
        }
        // An endpoint that moves between two EndpointSlices is in neither for a moment, and must keep its veto.
        if touched.plans {
            self.choose_probed_pods();
        }
        touched
    }

    /// Every Service whose verdict is out of date.
    pub(crate) fn touched_services(&self, touched: Touched) -> HashSet<Key> {
        let mut services = touched.services;
        if touched.every_health_port {
            services.extend(self.histories.keys().cloned());
        }
        services
    }

    fn dispatch(&mut self, input: Input, now: Instant) -> Touched {
        match input {
            Input::Restored(offers) => self.inherit_answers(offers),
            Input::Inherited(inheritance) => self.inherit_context(inheritance),
            Input::Synced(changes) => self.sync(changes, now),
            Input::Changed(change) => self.apply_watch_event(change, now),
            Input::SourceLost(cause) => self.lose_source(cause, now),
            Input::PodsLost(cause) => Arc::make_mut(&mut self.pods).lose(cause, now),
            Input::GatewayLost(cause) => self.mirroring.lose_gateway(cause, now),
            Input::Probed(id, result) => self.apply_probe_result(id, result, ProbeFailure::NoAnswer, now),
            Input::ProbedWithFailingStatus(id, result) => {
                self.apply_probe_result(id, result, ProbeFailure::Status, now)
            }
            Input::ProbeThrottled(id) => self.throttle_probes(&id),
            Input::Measured(measured) => self.performance.apply(measured, now),
            Input::Network(network) => self.apply_network(network),
            Input::ProxyHealth(health) => self.apply_proxy_health(health, now),
            Input::ProxyReply { service, port, reply } => self.apply_proxy_reply(service, port, &reply, now),
            Input::Peer(name, node) => self.nodes.apply_peer(name, node),
            Input::PeerForgotten(name) => self.nodes.forget_peer(&name),
            // The node is assessed anew at every step, so the inputs that concern nothing else touch nothing.
            Input::LeaseLapsed(lease) => {
                self.catch_up.begin(lease, now);
                Touched::nothing()
            }
            Input::ProxyNodePort(passes) => {
                self.proxy.apply_node_port(passes, now);
                Touched::nothing()
            }
            Input::NodePortDrained(is_drained) => {
                self.is_node_port_drained = is_drained;
                Touched::nothing()
            }
            Input::Published(publication) => {
                self.datapath.set_publication(publication);
                Touched::nothing()
            }
            Input::Hooks(hooks) => {
                self.datapath.set_hooks(hooks);
                Touched::nothing()
            }
            Input::TapFault(fault) => {
                self.mirroring.set_tap_fault(fault);
                Touched::nothing()
            }
            // Deciding again would give the decision that this input records.
            Input::Drained { service, ports } => {
                if let Some(history) = self.histories.get_mut(&service) {
                    history.set_drained(ports);
                }
                Touched::nothing()
            }
        }
    }

    fn sync(&mut self, changes: Vec<Change>, now: Instant) -> Touched {
        let changed_at = self.freshness.has_synced().then_some(now);
        let was_stale = self.is_stale();
        self.freshness = Freshness::Current;
        self.takeover.complete();
        self.updated_at = Some(now);

        let mut touched = Touched::nothing();
        let mut changed_services = HashSet::new();
        for change in changes {
            touched |= self.apply_change(change, &mut changed_services, now);
        }
        // While the source was away the counts were the proxy's; now they are ours again.
        if was_stale {
            Arc::make_mut(&mut self.probes).resume_veto_clocks(now);
            changed_services.extend(self.health_port_services());
            touched |= Touched::plans();
        }
        touched |= self.update_served_addresses();
        touched |= self.follow_services(changed_services, changed_at, now);
        touched
    }

    fn apply_watch_event(&mut self, change: Change, now: Instant) -> Touched {
        let mut changed_services = HashSet::new();
        let mut touched = self.apply_change(change, &mut changed_services, now);
        touched |= self.follow_services(changed_services, Some(now), now);
        touched
    }

    fn lose_source(&mut self, cause: String, now: Instant) -> Touched {
        let is_new_outage = self.freshness.outage().is_none();
        self.freshness.fail(cause, now);
        if is_new_outage {
            Arc::make_mut(&mut self.probes).stop_veto_clocks(now);
        }
        Touched::every_health_port().and_plans().only_if(is_new_outage)
    }

    /// Stores a change. The Services whose own objects it changes are added to `changed_services`, and must be given
    /// to [`State::follow_services`] once all changes of a sync are stored.
    fn apply_change(&mut self, change: Change, changed_services: &mut HashSet<Key>, now: Instant) -> Touched {
        if change.affects_answers() {
            self.updated_at = Some(now);
        }
        match change {
            Change::Services(change) => {
                changed_services.extend(self.objects.apply_services(change));
                Touched::nothing()
            }
            Change::Slices(change) => {
                changed_services.extend(self.objects.apply_slices(change));
                Touched::nothing()
            }
            Change::Node(node) => {
                let mut touched = self.nodes.apply_own(node).and_plans();
                touched |= self.update_served_addresses();
                touched
            }
            Change::Pods(change) => {
                let addresses = Arc::make_mut(&mut self.pods).apply(change);
                let mut touched = self.touch_probed_services_at(&addresses).and_plans();
                touched |= self.performance.touch_all();
                touched
            }
            Change::Gateway(gateway) => self.mirroring.apply_gateway(gateway),
            Change::Shadows(service, shadows) => self.mirroring.put_shadows(service, shadows),
            Change::ShadowsGone(service) => self.mirroring.remove_shadows(&service),
            Change::AllShadows(all) => self.mirroring.replace_shadows(all),
        }
    }

    /// Lets each part follow the Services whose objects have changed. `changed_at` is `None` for the first sync, whose
    /// changes happened before the agent started.
    fn follow_services(&mut self, services: HashSet<Key>, changed_at: Option<Instant>, now: Instant) -> Touched {
        let mut touched = Touched::nothing();
        for key in &services {
            touched |= self.mirroring.update_service(key, self.objects.service(key));
            touched |= self.update_probed_service(key);
            touched |= self.update_metered_service(key);
            self.update_history(key, changed_at);
            self.update_listed_pods(key, now);
            // What the first sync brings may have changed just now, for all that is known.
            if self.objects.service(key).is_some_and(Service::is_balanced_over_all_nodes) {
                self.cluster_policy_changed_at = Some(now);
            }
        }
        touched |= Touched { services, ..Touched::nothing() };
        touched
    }
}
