//! What the objects alone do not tell about a Service with a health port: when its endpoints came, and what the service
//! proxy has made of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{Heard, Said, State};
use crate::model::{Family, Key, Port, ProxyReply, Service};

/// How long a service proxy is given to write the rules for an endpoint, where its count cannot show that it has: the
/// endpoint replaces another, or is on another node.
pub(crate) const RULES_DELAY: Duration = Duration::from_secs(2);
/// How far a busy service proxy is taken to be behind us, at most.
const PROXY_LAG: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(super) struct History {
    /// What the service proxy's own port says.
    pub gates: BTreeMap<Port, Heard<Said>>,
    /// When each local endpoint became ready. `None` if that was before the agent started.
    ready_since: BTreeMap<IpAddr, Option<Instant>>,
    /// The same for other nodes' first ready endpoints, while there is a local endpoint.
    elsewhere_since: BTreeMap<Box<str>, Option<Instant>>,
    /// When the last ready local endpoint went, in the families that have none.
    emptied_at: BTreeMap<Family, Instant>,
    /// When a short time without a ready local endpoint last ended, in the families that have one again.
    gap_ended_at: BTreeMap<Family, Instant>,
    /// The local endpoints that the service proxy is known to have rules for.
    pub confirmed: BTreeSet<IpAddr>,
    /// When an endpoint last went that the service proxy may have had rules for, though it had not confirmed them. An
    /// entry stays until the proxy is known to have caught up.
    unconfirmed_gone: BTreeMap<Family, Instant>,
    /// The ports that were drained when they were last decided on.
    pub drained: BTreeSet<Port>,
    /// An earlier agent answered for endpoints that it did not name, so those of the first sync are taken for them.
    pub confirms_first_sync: bool,
}

impl State {
    /// What the service proxy's own port has said, or `None` if it has not been asked yet.
    pub fn gate(&self, service: &Key, port: Port) -> Option<&Heard<Said>> {
        self.history.get(service)?.gates.get(&port)
    }

    /// When a local endpoint became ready, if the agent saw it happen.
    pub fn ready_since(&self, service: &Key, address: IpAddr) -> Option<Instant> {
        *self.history.get(service)?.ready_since.get(&address)?
    }

    /// When another node got its first ready endpoint, if the agent saw it happen.
    pub(crate) fn ready_elsewhere_since(&self, service: &Key, node: &str) -> Option<Instant> {
        *self.history.get(service)?.elsewhere_since.get(node)?
    }

    /// When the last ready local endpoint went, if there is none and the agent saw it happen.
    pub(crate) fn emptied_at(&self, service: &Key, family: Family) -> Option<Instant> {
        self.history.get(service)?.emptied_at.get(&family).copied()
    }

    /// Until when the service proxy may still come to a time without local endpoints that is over for us. It would
    /// drop the node's traffic then, whatever it has said before.
    pub(crate) fn gap_may_reach_proxy_until(&self, service: &Key, family: Family) -> Option<Instant> {
        Some(*self.history.get(service)?.gap_ended_at.get(&family)? + PROXY_LAG)
    }

    /// The local endpoints that the service proxy is known to have rules for.
    pub(crate) fn confirmed(&self, service: &Key, family: Family) -> BTreeSet<IpAddr> {
        let all = self.history.get(service).into_iter().flat_map(|history| &history.confirmed);
        all.copied().filter(|address| Family::of(*address) == family).collect()
    }

    /// Whether the service proxy may have rules for an endpoint that went before it could confirm them.
    pub(crate) fn may_have_unconfirmed_rules(&self, service: &Key, family: Family) -> bool {
        self.history.get(service).is_some_and(|history| history.unconfirmed_gone.contains_key(&family))
    }

    /// Whether a port was drained when it was last decided on.
    pub(crate) fn was_drained(&self, service: &Key, port: Port) -> bool {
        self.history.get(service).is_some_and(|history| history.drained.contains(&port))
    }

    /// Notes which of a Service's ports have been decided to be drained.
    pub(crate) fn note_drained(&mut self, service: &Key, ports: BTreeSet<Port>) {
        // Writing copies what the snapshots share.
        if self.history.get(service).is_some_and(|history| history.drained != ports)
            && let Some(history) = self.history.get_mut(service)
        {
            history.drained = ports;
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

    /// Brings a Service's history up to date with its objects. Endpoints that are new became ready at `began`.
    pub(super) fn update_history(&mut self, key: &Key, began: Option<Instant>) {
        let Some((service, Ok(number))) = self.objects.service(key).map(|service| (service, service.health_port))
        else {
            self.history.remove_mut(key);
            return;
        };
        let old = self.history.get(key).cloned().unwrap_or_default();
        let mut new = History {
            confirmed: old.confirmed,
            unconfirmed_gone: old.unconfirmed_gone,
            drained: old.drained,
            ..History::default()
        };
        for &family in &service.families {
            let (port, ready) = (family.port(number), self.ready_here(service, family));
            let gate = match old.gates.get(&port) {
                // The proxy is not asked about this port now, and must confirm the next endpoint afresh.
                _ if ready.is_empty() && !self.settings.observe => Some(Heard::presuming(Said::NOTHING)),
                gate => gate.copied(),
            };
            new.gates.extend(gate.map(|gate| (port, gate)));
            if ready.is_empty() {
                let had_some = old.ready_since.keys().any(|address| Family::of(*address) == family);
                let emptied_at = if had_some { began } else { old.emptied_at.get(&family).copied() };
                new.emptied_at.extend(emptied_at.map(|at| (family, at)));
            } else {
                let ends_short_gap =
                    |now: &Instant| old.emptied_at.get(&family).is_some_and(|at| *now < *at + PROXY_LAG);
                let gap_ended_at = began.filter(ends_short_gap).or(old.gap_ended_at.get(&family).copied());
                new.gap_ended_at.extend(gap_ended_at.map(|at| (family, at)));
            }
            if self.local_endpoints(service).next().is_some() {
                for node in self.nodes_elsewhere(service, family) {
                    new.elsewhere_since.insert(node.into(), old.elsewhere_since.get(node).copied().unwrap_or(began));
                }
            }
            let since = |address| old.ready_since.get(&address).copied().unwrap_or(began);
            new.ready_since.extend(ready.into_iter().map(|address| (address, since(address))));
        }

        if let Some(now) = began {
            let is_gone =
                |address: &&IpAddr| !new.ready_since.contains_key(address) && !new.confirmed.contains(address);
            let families: Vec<_> = old.ready_since.keys().filter(is_gone).map(|address| Family::of(*address)).collect();
            new.unconfirmed_gone.extend(families.into_iter().map(|family| (family, now)));
        }
        // A proxy that is away keeps the rules that it had. One that is there follows the objects as we do.
        if self.proxy.is_current() {
            new.confirmed.retain(|address| new.ready_since.contains_key(address));
        }
        if old.confirms_first_sync || self.proxy.is_current() && !self.settings.gates() {
            new.confirmed = new.ready_since.keys().copied().collect();
        }
        self.history.insert_mut(key.clone(), new);
    }

    pub(super) fn hear_proxy_health(&mut self, health: Result<bool, String>, now: Instant) {
        let has_returned = health.is_ok() && !self.proxy.is_current();
        if self.proxy.hear(health.as_ref().ok().copied(), now) {
            self.touch_health_ports();
        }
        self.proxy_error = health.err();
        // Where it has no ports to ask, its health is the only word that it has its rules.
        if has_returned && self.synced && !self.settings.gates() {
            for key in self.health_port_services() {
                self.update_history(&key, Some(now));
            }
        }
    }

    pub(super) fn hear_port(&mut self, key: Key, port: Port, reply: &ProxyReply, now: Instant) {
        let (Some(service), family) = (self.objects.service(&key), Family::of_port(port)) else { return };
        // The reply to a question that was withdrawn while it was under way.
        if service.health_port != Ok(port.number) || !self.asks_proxy(service, family) {
            return;
        }
        let ready = self.ready_here(service, family);
        let Some(history) = self.history.get_mut(&key) else { return };
        let mut is_news = !history.gates.contains_key(&port);
        let gate = history.gates.entry(port).or_default();
        let earlier_count = gate.last().map_or(0, |said| said.count);
        is_news |= match reply {
            ProxyReply::Answer(answer) => gate.hear(Some(Said::from(answer)), now),
            ProxyReply::Unreachable => gate.hear(None, now),
            ProxyReply::Foreign => gate.forget(now),
        };

        if let ProxyReply::Answer(answer) = reply
            && answer.local_endpoints as usize == ready.len()
            && history.unconfirmed_gone.get(&family).is_some_and(|at| *at + RULES_DELAY <= now)
        {
            history.unconfirmed_gone.remove(&family);
            is_news = true;
        }
        if let ProxyReply::Answer(answer) = reply
            && answer.local_endpoints as usize >= ready.len()
        {
            for address in ready {
                let since = history.ready_since.get(&address).copied().flatten();
                if answer.local_endpoints > earlier_count || since.is_none_or(|since| since + RULES_DELAY <= now) {
                    is_news |= history.confirmed.insert(address);
                }
            }
        }
        if is_news {
            self.dirty.insert(key);
        }
    }
}
