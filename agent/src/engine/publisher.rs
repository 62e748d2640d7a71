//! Carrying decisions out: the kernel's maps, the listeners and the leases.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use rpds::HashTrieMapSync;
use tracing::warn;

use crate::{
    kernel::{Tables, since_boot},
    model::{Family, Lease, NodeFacts, Port, Publication},
    serve::Listeners,
    state::State,
    telemetry::{Refusal, Telemetry},
    verdict::{DecisionCache, PortDecision, ShortLease},
};

/// How long a port that has been given up goes on answering the connections that it had accepted.
const CLOSING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Leases {
    pub long: Duration,
    /// `None` if every port gets the long one.
    pub short: Option<Duration>,
}

pub struct Publisher {
    /// `None` with the userspace datapath, and when observing.
    pub(super) tables: Option<Tables>,
    listeners: Option<Listeners>,
    leases: Leases,
    probe_sources: Vec<IpNet>,
    telemetry: Telemetry,
    active: bool,
    /// What hyper answers, on ports that are closing too.
    pub(super) ports: HashTrieMapSync<Port, PortDecision>,
    /// When each port that has been given up is removed for good.
    closing: HashMap<Port, Instant>,
    /// The ports that the kernel had no room for.
    unplaced: BTreeSet<Port>,
    /// The ports that there was no descriptor to listen on.
    unheard: BTreeSet<Port>,
    addresses: Option<Arc<[IpAddr]>>,
    /// What the next agent has last been told.
    facts: NodeFacts,
    /// When the long lease ends, on the clock of [`since_boot`].
    pub(super) long_ends: Duration,
    /// The same for the short lease, while it is being renewed.
    short_ends: Option<Duration>,
}

impl Publisher {
    pub fn new(
        tables: Option<Tables>,
        listeners: Option<Listeners>,
        leases: Leases,
        probe_sources: Vec<IpNet>,
        telemetry: Telemetry,
    ) -> Self {
        Self {
            tables,
            listeners,
            leases,
            probe_sources,
            telemetry,
            active: false,
            ports: HashTrieMapSync::default(),
            closing: HashMap::new(),
            unplaced: BTreeSet::new(),
            unheard: BTreeSet::new(),
            addresses: None,
            facts: NodeFacts::default(),
            long_ends: Duration::ZERO,
            short_ends: None,
        }
    }

    /// How often the leases must be renewed. The `Date` header wants every second.
    pub(super) fn renewal_period(&self) -> Duration {
        (self.leases.long / 4).min(Duration::from_secs(1))
    }

    pub(super) fn publication(&self) -> Publication {
        Publication { active: self.active, unplaced: self.unplaced.clone() }
    }

    /// The longest lease that has ended though we meant to renew it.
    pub(super) fn take_lapse(&mut self) -> Option<Lease> {
        let now = since_boot();
        let short_has_ended = self.short_ends.take_if(|ends| *ends <= now).is_some();
        if self.active && self.long_ends <= now { Some(Lease::Long) } else { short_has_ended.then_some(Lease::Short) }
    }

    /// Gives hyper the answers that have changed. Gives their ports, which [`Publisher::publish`] must get next.
    pub(super) fn stage(&mut self, state: &State, decisions: &mut DecisionCache) -> HashSet<Port> {
        let mut changed = decisions.take_changed();
        if !self.active || self.addresses != state.served {
            changed.extend(decisions.ports().keys().chain(self.ports.keys()));
            // An earlier agent's ports, which may be gone from the cluster.
            changed.extend(self.tables.iter().flat_map(Tables::ports));
        }
        for (port, decision) in changed.iter().filter_map(|port| decisions.ports().get_key_value(port)) {
            self.ports.insert_mut(*port, decision.clone());
        }
        if !self.active {
            self.long_ends = since_boot() + self.leases.long;
        }
        changed
    }

    /// Brings the maps and the listeners up to date, and only then renews the leases.
    pub(super) fn publish(
        &mut self,
        state: &State,
        decisions: &DecisionCache,
        changed: HashSet<Port>,
        renew: bool,
        now: Instant,
    ) -> anyhow::Result<()> {
        let starting = !std::mem::replace(&mut self.active, true);
        if starting || self.addresses != state.served {
            self.set_addresses(state)?;
        }

        let (mut offered, gone): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|port| decisions.ports().contains_key(port));
        gone.iter().try_for_each(|port| self.close(*port, now))?;
        let closed = self.finish_closing(decisions, now)?;
        offered.extend(self.unplaced.iter().take(closed).chain(self.unheard.iter().take(gone.len())));
        for decision in offered.iter().filter_map(|port| decisions.ports().get(port)) {
            self.listen(state, decision);
            self.place(decision, now)?;
        }

        // The times change with every step, and can wait for the next renewal.
        let facts = decisions.node().facts(state, now);
        let has_news =
            NodeFacts { proxy_heard_at: facts.proxy_heard_at, updated_at: facts.updated_at, ..self.facts } != facts;
        if starting || renew || has_news {
            self.renew_long_lease(facts)?;
        }
        match decisions.node().short_lease {
            ShortLease::Renew if renew || self.short_ends.is_none() => self.renew_short_lease(),
            ShortLease::Renew | ShortLease::Leave => Ok(()),
            ShortLease::End => self.hand_back().map(drop),
        }
    }

    /// Stops publishing. The kernel's answers run out with their leases, or `at_once`.
    pub(super) fn suspend(&mut self, at_once: bool) -> anyhow::Result<()> {
        if std::mem::take(&mut self.active)
            && let Some(listeners) = &mut self.listeners
        {
            self.ports.keys().for_each(|port| listeners.close(*port));
        }
        self.short_ends = None;
        match &mut self.tables {
            Some(tables) if at_once => tables.wind_down(),
            _ => Ok(()),
        }
    }

    /// Ends the short lease now. Says whether there is one.
    pub(super) fn hand_back(&mut self) -> anyhow::Result<bool> {
        let Some(tables) = self.tables.as_mut().filter(|_| self.leases.short.is_some()) else { return Ok(false) };
        self.short_ends = None;
        tables.set_short_lease(Duration::ZERO).map(|()| true)
    }

    fn renew_long_lease(&mut self, facts: NodeFacts) -> anyhow::Result<()> {
        (self.facts, self.long_ends) = (facts, since_boot() + self.leases.long);
        self.tables.iter_mut().try_for_each(|tables| tables.renew_lease(self.leases.long, &facts))
    }

    fn renew_short_lease(&mut self) -> anyhow::Result<()> {
        let (Some(tables), Some(length)) = (&mut self.tables, self.leases.short) else { return Ok(()) };
        self.short_ends = Some(since_boot() + length);
        tables.set_short_lease(length)
    }

    fn set_addresses(&mut self, state: &State) -> anyhow::Result<()> {
        self.addresses = state.served.clone();
        let Some(tables) = &mut self.tables else { return Ok(()) };
        tables.set_sources(&self.probe_sources)?;
        if let Some(Err(error)) = self.addresses.as_ref().map(|addresses| tables.set_addresses(addresses)) {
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
            self.unheard.remove(&offer.port);
            return;
        }
        if self.unheard.is_empty() {
            warn!(service = %offer.answer.service, "not listened for, nor are any more: raise the limit on open files");
        }
        if self.unheard.insert(offer.port) {
            self.telemetry.refuse(Refusal::DescriptorLimit);
        }
    }

    /// Puts an answer in the kernel's maps, or takes one out that only a listener may give.
    fn place(
        &mut self,
        PortDecision { offer, lease, confirmed, .. }: &PortDecision,
        now: Instant,
    ) -> anyhow::Result<()> {
        let Some(lease) = lease else { return self.close_in_kernel(offer.port, now) };
        self.closing.remove(&offer.port);
        let Some(tables) = &mut self.tables else { return Ok(()) };
        let Err(error) = tables.put_leased(offer, *lease, confirmed) else {
            self.unplaced.remove(&offer.port);
            return Ok(());
        };
        if self.unplaced.is_empty() {
            warn!(service = %offer.answer.service, "not answered from the kernel, nor are any more: {error:#}");
        }
        if self.unplaced.insert(offer.port) {
            self.telemetry.refuse(Refusal::MapFull);
        }
        Ok(())
    }

    fn close(&mut self, port: Port, now: Instant) -> anyhow::Result<()> {
        self.unheard.remove(&port);
        self.listeners.iter_mut().for_each(|listeners| listeners.close(port));
        self.close_in_kernel(port, now)
    }

    /// Removing a port at once would reset the connections that the kernel has accepted, and one reset fails a node
    /// with some load balancers.
    fn close_in_kernel(&mut self, port: Port, now: Instant) -> anyhow::Result<()> {
        self.unplaced.remove(&port);
        self.closing.entry(port).or_insert(now + CLOSING);
        self.tables.iter_mut().try_for_each(|tables| tables.close(port))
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
                self.tables.iter_mut().try_for_each(|tables| tables.remove(*port))?;
            }
        }
        Ok(due.len())
    }
}
