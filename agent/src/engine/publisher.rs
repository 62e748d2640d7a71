//! Carrying decisions out: the kernel's maps, the listeners and the leases.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt::Display,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use rpds::HashTrieMapSync;
use tracing::warn;

use super::leases::{Deadlines, Leases};
use crate::{
    kernel::{Tables, since_boot},
    model::{Family, Lease, NodeFacts, NodeOffer, Port, Publication},
    serve::Listeners,
    snapshot::MapUsage,
    state::State,
    telemetry::{Refusal, Telemetry},
    verdict::{DecisionCache, PortDecision, ShortLease},
};

/// How long a port that has been given up goes on answering the connections that it had accepted.
const CLOSING: Duration = Duration::from_secs(2);

pub struct Publisher {
    /// `None` with the userspace datapath, and when observing.
    tables: Option<Tables>,
    /// `None` beside a service proxy.
    listeners: Option<Listeners>,
    leases: Leases,
    /// `--probe-sources`.
    allowed_sources: Vec<IpNet>,
    telemetry: Telemetry,
    /// Whether the maps and the listeners follow the decisions.
    active: bool,
    /// What hyper answers, on ports that are closing too.
    ports: HashTrieMapSync<Port, PortDecision>,
    /// What the kernel's maps have last been given for the node-level port.
    node_port: Option<(NodeOffer, Lease)>,
    /// When each port that has been given up is removed for good.
    closing: HashMap<Port, Instant>,
    /// The ports that the kernel's maps had no room for.
    unplaced: BTreeSet<Port>,
    /// The ports that there was no file descriptor to listen on.
    without_listener: BTreeSet<Port>,
    /// The node's addresses as the maps and the listeners have them.
    addresses: Option<Arc<[IpAddr]>>,
    /// What has last been written down for the next agent.
    facts: NodeFacts,
    /// When the long lease ends, on the clock of [`since_boot`]. It runs on after publishing has been suspended.
    long_lease_ends: Duration,
    /// When the short lease ends, on the clock of [`since_boot`], while it is being renewed.
    short_lease_ends: Option<Duration>,
    /// When the leases were last checked. A renewal counts from then, since the agent may have been held up since.
    checked_at: Duration,
}

impl Publisher {
    pub fn new(
        tables: Option<Tables>,
        listeners: Option<Listeners>,
        leases: Leases,
        allowed_sources: Vec<IpNet>,
        telemetry: Telemetry,
    ) -> Self {
        Self {
            tables,
            listeners,
            leases,
            allowed_sources,
            telemetry,
            active: false,
            ports: HashTrieMapSync::default(),
            node_port: None,
            closing: HashMap::new(),
            unplaced: BTreeSet::new(),
            without_listener: BTreeSet::new(),
            addresses: None,
            facts: NodeFacts::default(),
            long_lease_ends: Duration::ZERO,
            short_lease_ends: None,
            checked_at: since_boot(),
        }
    }

    pub(super) fn renewal_period(&self) -> Duration {
        self.leases.renewal_period()
    }

    pub(super) fn publication(&self) -> Publication {
        Publication { active: self.active, unplaced: self.unplaced.clone() }
    }

    /// What hyper answers on each port.
    pub(super) fn ports(&self) -> &HashTrieMapSync<Port, PortDecision> {
        &self.ports
    }

    /// When the long lease ends, on the clock of [`since_boot`].
    pub(super) fn lease_ends(&self) -> Duration {
        self.long_lease_ends
    }

    pub(super) fn map_usage(&self) -> Vec<MapUsage> {
        let maps = self.tables.iter().flat_map(Tables::usage);
        maps.map(|(name, entries, capacity)| MapUsage { name, entries, capacity }).collect()
    }

    /// Gives the longest lease that has ended though the agent meant to renew it.
    pub(super) fn check_leases(&mut self) -> Option<Lease> {
        self.checked_at = since_boot();
        Deadlines { long: self.active.then_some(self.long_lease_ends), short: self.short_lease_ends }
            .lapsed(self.checked_at)
    }

    /// Gives hyper the answers of the `changed` ports, or of all if publishing begins or the node's addresses have
    /// changed. Returns those ports, which [`Publisher::publish`] must get next.
    pub(super) fn stage(&mut self, state: &State, decisions: &DecisionCache, changed: HashSet<Port>) -> HashSet<Port> {
        let mut staged = changed;
        if self.must_publish_all(state) {
            staged.extend(decisions.ports().keys().chain(self.ports.keys()));
            // An earlier agent's ports, which may be gone from the cluster.
            staged.extend(self.tables.iter().flat_map(Tables::ports));
        }
        for (port, decision) in staged.iter().filter_map(|port| decisions.ports().get_key_value(port)) {
            self.ports.insert_mut(*port, decision.clone());
        }
        if !self.active {
            self.long_lease_ends = self.checked_at + self.leases.long;
        }
        staged
    }

    fn must_publish_all(&self, state: &State) -> bool {
        !self.active || self.addresses.as_ref() != state.addresses.served()
    }

    /// Brings the maps and the listeners up to date, and only then renews the leases.
    pub(super) fn publish(
        &mut self,
        state: &State,
        decisions: &DecisionCache,
        mut staged: HashSet<Port>,
        renew: bool,
        now: Instant,
    ) -> anyhow::Result<()> {
        let is_starting = !self.active;
        if self.must_publish_all(state) {
            self.set_addresses(state)?;
        }
        self.active = true;
        let node_port = decisions.node_port().and_then(|port| port.offer(state));
        // The node-level port closes like any other once it is given up, and until then it is no Service's to close.
        staged.extend(ports_of(&self.node_port));
        for port in ports_of(&node_port) {
            staged.remove(&port);
            self.closing.remove(&port);
            self.ports.remove_mut(&port);
        }
        self.publish_ports(state, decisions, staged, now)?;
        self.publish_node_port(node_port, is_starting || renew);

        // The times change with every step, and can wait for the next renewal.
        let facts = decisions.node().facts(state, now);
        let facts_changed =
            NodeFacts { proxy_heard_at: facts.proxy_heard_at, updated_at: facts.updated_at, ..self.facts } != facts;
        if is_starting || renew || facts_changed {
            self.renew_long_lease(facts)?;
        }
        match decisions.node().short_lease {
            ShortLease::Renew if renew || self.short_lease_ends.is_none() => self.renew_short_lease()?,
            ShortLease::Renew | ShortLease::Untouched => {}
            ShortLease::End => {
                self.hand_back()?;
            }
        }
        Ok(())
    }

    fn publish_ports(
        &mut self,
        state: &State,
        decisions: &DecisionCache,
        staged: HashSet<Port>,
        now: Instant,
    ) -> anyhow::Result<()> {
        let (mut answered, given_up): (Vec<_>, Vec<_>) =
            staged.into_iter().partition(|port| decisions.ports().contains_key(port));
        for port in &given_up {
            self.close(*port, now)?;
        }
        let removed = self.finish_closing(decisions, now)?;
        // The room that has come free goes to the ports that had none.
        answered.extend(self.unplaced.iter().take(removed));
        answered.extend(self.without_listener.iter().take(given_up.len()));
        for decision in answered.iter().filter_map(|port| decisions.ports().get(port)) {
            self.listen(state, decision);
            self.place(decision, now)?;
        }
        Ok(())
    }

    /// Puts the node-level port's answer in the kernel's maps, if it has changed. With `renew` it does so anyway, since
    /// the body has the current time.
    fn publish_node_port(&mut self, node_port: Option<(NodeOffer, Lease)>, renew: bool) {
        // The time of the last update changes with every event in the cluster, and can wait for the next renewal.
        let without_time = |node_port: &Option<(NodeOffer, Lease)>| {
            let (mut offer, lease) = node_port.clone()?;
            offer.answer.updated_at = None;
            Some((offer, lease))
        };
        let has_changed = without_time(&node_port) != without_time(&self.node_port);
        if let Some((offer, lease)) = node_port.as_ref().filter(|_| renew || has_changed) {
            for family in Family::ALL {
                let port = family.port(offer.number);
                match self.with_tables(|tables| tables.put_node_port(offer, family, *lease)) {
                    Ok(()) => drop(self.unplaced.remove(&port)),
                    Err(error) => self.note_unplaced(port, "the node-level port", &error),
                }
            }
        }
        self.node_port = node_port;
    }

    /// Stops publishing. The kernel's answers run out with their leases.
    pub(super) fn suspend(&mut self) {
        if self.active
            && let Some(listeners) = &mut self.listeners
        {
            self.ports.keys().for_each(|port| listeners.close(*port));
        }
        self.active = false;
        self.short_lease_ends = None;
    }

    /// Stops publishing, and ends the kernel's answers now.
    pub(super) fn withdraw(&mut self) -> anyhow::Result<()> {
        self.suspend();
        self.with_tables(Tables::wind_down)
    }

    /// Leaves the kernel's maps as the next agent needs them, and hands back the ports that do not need us. Says whether
    /// there can be any such.
    pub(super) fn stop(&mut self) -> anyhow::Result<bool> {
        let has_short_lease = self.hand_back()?;
        self.with_tables(Tables::prepare_for_next_agent)?;
        Ok(has_short_lease)
    }

    /// Ends the short lease now. Says whether there is one.
    fn hand_back(&mut self) -> anyhow::Result<bool> {
        let (Some(tables), Some(_)) = (&mut self.tables, self.leases.short) else { return Ok(false) };
        self.short_lease_ends = None;
        tables.end_short_lease_at(since_boot())?;
        Ok(true)
    }

    fn renew_long_lease(&mut self, facts: NodeFacts) -> anyhow::Result<()> {
        let ends_at = self.checked_at + self.leases.long;
        self.facts = facts;
        self.long_lease_ends = ends_at;
        self.with_tables(|tables| tables.renew_lease(ends_at, &facts))
    }

    fn renew_short_lease(&mut self) -> anyhow::Result<()> {
        let (Some(tables), Some(length)) = (&mut self.tables, self.leases.short) else { return Ok(()) };
        tables.end_short_lease_at(*self.short_lease_ends.insert(self.checked_at + length))
    }

    fn set_addresses(&mut self, state: &State) -> anyhow::Result<()> {
        self.addresses = state.addresses.served().cloned();
        let Some(tables) = &mut self.tables else { return Ok(()) };
        tables.set_sources(&self.allowed_sources)?;
        if let Some(addresses) = &self.addresses
            && let Err(error) = tables.set_addresses(addresses)
        {
            self.telemetry.refuse(Refusal::MapFull);
            warn!("some of the node's addresses are not answered at: {error:#}");
        }
        Ok(())
    }

    fn listen(&mut self, state: &State, PortDecision { offer, .. }: &PortDecision) {
        let Some(listeners) = &mut self.listeners else { return };
        let addresses =
            state.listen_addresses(Family::of_port(offer.port)).map(|own| [own, offer.ingress.clone()].concat());
        if listeners.open(offer.port, addresses).is_ok() {
            self.without_listener.remove(&offer.port);
            return;
        }
        if self.without_listener.is_empty() {
            warn!(service = %offer.answer.service, "not listened for, nor are any more: raise the limit on open files");
        }
        if self.without_listener.insert(offer.port) {
            self.telemetry.refuse(Refusal::DescriptorLimit);
        }
    }

    /// Puts an answer in the kernel's maps, or takes one out that only a listener may give.
    fn place(&mut self, decision: &PortDecision, now: Instant) -> anyhow::Result<()> {
        let PortDecision { offer, lease, confirmed, .. } = decision;
        let Some(lease) = lease else { return self.close_in_kernel(offer.port, now) };
        self.closing.remove(&offer.port);
        let Some(tables) = &mut self.tables else { return Ok(()) };
        match tables.put_leased(offer, *lease, confirmed) {
            Ok(()) => drop(self.unplaced.remove(&offer.port)),
            Err(error) => self.note_unplaced(offer.port, &offer.answer.service, &error),
        }
        Ok(())
    }

    fn note_unplaced(&mut self, port: Port, service: impl Display, error: &anyhow::Error) {
        if self.unplaced.is_empty() {
            warn!(%service, "not answered from the kernel, nor are any more: {error:#}");
        }
        if self.unplaced.insert(port) {
            self.telemetry.refuse(Refusal::MapFull);
        }
    }

    fn close(&mut self, port: Port, now: Instant) -> anyhow::Result<()> {
        self.without_listener.remove(&port);
        if let Some(listeners) = &mut self.listeners {
            listeners.close(port);
        }
        self.close_in_kernel(port, now)
    }

    /// Stops the responder from accepting connections on a port. Removing the port at once would reset those that it
    /// has accepted, and one reset fails a node with some load balancers.
    fn close_in_kernel(&mut self, port: Port, now: Instant) -> anyhow::Result<()> {
        self.unplaced.remove(&port);
        self.closing.entry(port).or_insert(now + CLOSING);
        self.with_tables(|tables| tables.close(port))
    }

    /// Removes the ports whose connections have had their time. Says how many those are.
    fn finish_closing(&mut self, decisions: &DecisionCache, now: Instant) -> anyhow::Result<usize> {
        let due: Vec<_> = self.closing.extract_if(|_, at| *at <= now).map(|(port, _)| port).collect();
        for port in &due {
            let decision = decisions.ports().get(port);
            if decision.is_none() {
                self.ports.remove_mut(port);
            }
            if decision.is_none_or(|decision| decision.lease.is_none()) {
                self.with_tables(|tables| tables.remove(*port))?;
            }
        }
        Ok(due.len())
    }

    /// Writes to the kernel's maps, if there are any.
    fn with_tables(&mut self, write: impl FnOnce(&mut Tables) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.tables.as_mut().map_or(Ok(()), write)
    }
}

/// The node-level port in each family.
fn ports_of(node_port: &Option<(NodeOffer, Lease)>) -> impl Iterator<Item = Port> {
    node_port.iter().flat_map(|(offer, _)| Family::ALL.map(|family| family.port(offer.number)))
}
