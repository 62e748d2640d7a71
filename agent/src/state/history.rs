//! What the objects alone do not tell about a Service with a health port: when its endpoints came and went, and which
//! of them the service proxy has written rules for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{LastReply, ProxyCount, State};
use crate::model::{Family, Key, Offer, Port, ProxyReply};

/// How long a service proxy is given to write the rules for an endpoint, where its count cannot show that it has: the
/// endpoint replaces another, or is on another node.
pub(crate) const RULES_DELAY: Duration = Duration::from_secs(2);
/// How far a busy service proxy is taken to be behind us, at most.
const PROXY_LAG: Duration = Duration::from_secs(10);

/// When something became ready.
#[derive(Clone, Copy)]
enum ReadySince {
    BeforeAgentStarted,
    At(Instant),
}

impl ReadySince {
    fn instant(self) -> Option<Instant> {
        match self {
            Self::BeforeAgentStarted => None,
            Self::At(instant) => Some(instant),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct History {
    /// What the service proxy's own health port says, in each family in which it has been asked.
    proxy_ports: BTreeMap<Port, LastReply<ProxyCount>>,
    /// The ready local endpoints.
    local_endpoints: BTreeMap<IpAddr, ReadySince>,
    /// The other nodes that have a ready endpoint. They are followed only while there is a local endpoint.
    other_nodes: BTreeMap<Box<str>, ReadySince>,
    /// When the last ready local endpoint went, in the families that have none.
    emptied_at: BTreeMap<Family, Instant>,
    /// When a short time without a ready local endpoint last ended, in the families that have one again.
    gap_ended_at: BTreeMap<Family, Instant>,
    /// The local endpoints that the service proxy is known to have rules for.
    confirmed: BTreeSet<IpAddr>,
    /// When an endpoint last went that the service proxy may have had rules for, though it had not confirmed them. An
    /// entry stays until the proxy is known to have caught up.
    unconfirmed_gone_at: BTreeMap<Family, Instant>,
    /// The ports that were drained when they were last decided on.
    drained: BTreeSet<Port>,
    /// An earlier agent answered for endpoints that it did not name, so those of the first sync count as confirmed.
    confirms_first_sync: bool,
}

/// The history of a Service that has no health port.
static NO_HISTORY: History = History {
    proxy_ports: BTreeMap::new(),
    local_endpoints: BTreeMap::new(),
    other_nodes: BTreeMap::new(),
    emptied_at: BTreeMap::new(),
    gap_ended_at: BTreeMap::new(),
    confirmed: BTreeSet::new(),
    unconfirmed_gone_at: BTreeMap::new(),
    drained: BTreeSet::new(),
    confirms_first_sync: false,
};

impl History {
    /// What the service proxy's own health port has said, or `None` if it has not been asked yet.
    pub fn proxy_port(&self, port: Port) -> Option<&LastReply<ProxyCount>> {
        self.proxy_ports.get(&port)
    }

    /// When a local endpoint became ready, if the agent saw it happen.
    pub fn ready_since(&self, address: IpAddr) -> Option<Instant> {
        self.local_endpoints.get(&address)?.instant()
    }

    /// Whether a local endpoint was so new at this moment that the service proxy may not have known of it.
    pub fn had_new_endpoint_at(&self, moment: Instant) -> bool {
        self.local_endpoints.values().filter_map(|since| since.instant()).any(|since| moment < since + PROXY_LAG)
    }

    /// When another node got its first ready endpoint, if the agent saw it happen.
    pub fn node_ready_since(&self, node: &str) -> Option<Instant> {
        self.other_nodes.get(node)?.instant()
    }

    /// When the last ready local endpoint went, if there is none and the agent saw it happen.
    pub fn emptied_at(&self, family: Family) -> Option<Instant> {
        self.emptied_at.get(&family).copied()
    }

    /// Until when the service proxy may still come to a time without local endpoints that is over for us. It would
    /// drop the node's traffic then, whatever it has said before.
    pub fn gap_may_reach_proxy_until(&self, family: Family) -> Option<Instant> {
        self.gap_ended_at.get(&family).map(|ended| *ended + PROXY_LAG)
    }

    /// The local endpoints that the service proxy is known to have rules for.
    pub fn confirmed(&self, family: Family) -> BTreeSet<IpAddr> {
        self.confirmed.iter().copied().filter(|address| Family::of(*address) == family).collect()
    }

    /// Whether the service proxy may have rules for an endpoint that went before it could confirm them.
    pub fn may_have_unconfirmed_rules(&self, family: Family) -> bool {
        self.unconfirmed_gone_at.contains_key(&family)
    }

    /// The ports that were drained when they were last decided on.
    pub fn drained(&self) -> &BTreeSet<Port> {
        &self.drained
    }

    pub(super) fn set_drained(&mut self, ports: BTreeSet<Port>) {
        self.drained = ports;
    }

    /// Takes an earlier agent's answer for what the service proxy had said, which that agent had checked.
    pub(super) fn inherit_answer(&mut self, offer: &Offer) {
        self.proxy_ports.insert(offer.port, LastReply::inherited(ProxyCount::from(&offer.answer), None));
        self.confirms_first_sync = true;
        if offer.memo.drained != 0 {
            self.drained.insert(offer.port);
        }
    }

    /// Adds to [`History::inherit_answer`] which endpoints the service proxy had confirmed, and when it last answered.
    pub(super) fn inherit_confirmation(&mut self, offer: &Offer, confirmed: Vec<IpAddr>, at: Option<Instant>) {
        self.proxy_ports.insert(offer.port, LastReply::inherited(ProxyCount::from(&offer.answer), at));
        self.confirms_first_sync = false;
        self.confirmed.extend(confirmed);
    }

    pub(super) fn forget_proxy_port(&mut self, port: Port) {
        self.proxy_ports.remove(&port);
    }

    /// Notes a reply of the service proxy's own port, whose family has these `ready` local endpoints. Says whether
    /// that changes anything.
    pub(super) fn apply_proxy_reply(
        &mut self,
        port: Port,
        reply: &ProxyReply,
        ready: &BTreeSet<IpAddr>,
        now: Instant,
    ) -> bool {
        let before = self.proxy_ports.get(&port).copied();
        let last_reply = self.proxy_ports.entry(port).or_default();
        let earlier_count = last_reply.last().map_or(0, |earlier| earlier.count);
        match reply {
            ProxyReply::Answer(answer) => last_reply.receive(ProxyCount::from(answer)),
            ProxyReply::Unreachable => last_reply.miss(now),
            ProxyReply::Foreign => last_reply.discard(now),
        }
        let mut changed = before != Some(*last_reply);

        let ProxyReply::Answer(answer) = reply else { return changed };
        let count = answer.local_endpoints as usize;
        if count == ready.len() {
            changed |= self.forget_unconfirmed_rules(Family::of_port(port), now);
        }
        if count >= ready.len() {
            changed |= self.confirm(ready, answer.local_endpoints > earlier_count, now);
        }
        changed
    }

    /// Forgets an unconfirmed endpoint once the proxy has had time to drop its rules. Says whether there was one.
    fn forget_unconfirmed_rules(&mut self, family: Family, now: Instant) -> bool {
        let has_had_time = self.unconfirmed_gone_at.get(&family).is_some_and(|gone| *gone + RULES_DELAY <= now);
        if has_had_time {
            self.unconfirmed_gone_at.remove(&family);
        }
        has_had_time
    }

    /// Confirms the endpoints that the proxy's count covers. Unless that count has risen, it may be of the endpoints
    /// that a new one replaces. Says whether any endpoint is newly confirmed.
    fn confirm(&mut self, ready: &BTreeSet<IpAddr>, count_has_risen: bool, now: Instant) -> bool {
        let mut changed = false;
        for &address in ready {
            if count_has_risen || self.ready_since(address).is_none_or(|since| since + RULES_DELAY <= now) {
                changed |= self.confirmed.insert(address);
            }
        }
        changed
    }

    /// Carries one family's local endpoints over from the `old` history. They have changed to `ready` at `changed_at`.
    fn follow_local_endpoints(
        &mut self,
        old: &Self,
        family: Family,
        ready: BTreeSet<IpAddr>,
        changed_at: Option<Instant>,
    ) {
        if ready.is_empty() {
            let had_some = old.local_endpoints.keys().any(|address| Family::of(*address) == family);
            if let Some(at) = if had_some { changed_at } else { old.emptied_at(family) } {
                self.emptied_at.insert(family, at);
            }
            return;
        }
        let ends_short_gap = |now: &Instant| old.emptied_at(family).is_some_and(|emptied| *now < emptied + PROXY_LAG);
        if let Some(at) = changed_at.filter(ends_short_gap).or(old.gap_ended_at.get(&family).copied()) {
            self.gap_ended_at.insert(family, at);
        }
        for address in ready {
            self.local_endpoints.insert(address, kept_or_new(old.local_endpoints.get(&address), changed_at));
        }
    }

    /// Notes the endpoints of the `old` history that have gone before the service proxy confirmed them.
    fn note_unconfirmed_gone(&mut self, old: &Self, now: Instant) {
        for address in old.local_endpoints.keys() {
            if !self.local_endpoints.contains_key(address) && !self.confirmed.contains(address) {
                self.unconfirmed_gone_at.insert(Family::of(*address), now);
            }
        }
    }
}

fn kept_or_new(old: Option<&ReadySince>, changed_at: Option<Instant>) -> ReadySince {
    old.copied().unwrap_or(changed_at.map_or(ReadySince::BeforeAgentStarted, ReadySince::At))
}

impl State {
    /// A Service's history, which is empty unless it has a health port.
    pub(crate) fn history(&self, service: &Key) -> &History {
        self.histories.get(service).unwrap_or(&NO_HISTORY)
    }

    /// The Services that have a health port.
    pub(crate) fn health_port_services(&self) -> Vec<Key> {
        self.histories.keys().cloned().collect()
    }

    /// Brings a Service's history up to date with its objects. `changed_at` is `None` for the first sync, whose
    /// changes happened before the agent started.
    pub(super) fn update_history(&mut self, key: &Key, changed_at: Option<Instant>) {
        match self.next_history(key, changed_at) {
            Some(history) => self.histories.insert_mut(key.clone(), history),
            None => {
                self.histories.remove_mut(key);
            }
        }
    }

    /// `None` unless the Service has a health port.
    fn next_history(&self, key: &Key, changed_at: Option<Instant>) -> Option<History> {
        let service = self.objects.service(key)?;
        let number = service.health_port.ok()?;
        let old = self.history(key);
        let mut new = History {
            confirmed: old.confirmed.clone(),
            unconfirmed_gone_at: old.unconfirmed_gone_at.clone(),
            drained: old.drained.clone(),
            ..History::default()
        };
        let has_local_endpoint = self.local_endpoints(service).next().is_some();
        for &family in &service.families {
            let port = family.port(number);
            let ready = self.ready_here(service, family);
            if ready.is_empty() && !self.settings.observe {
                // The proxy is not asked about this port now, and must confirm the next endpoint afresh.
                new.proxy_ports.insert(port, LastReply::presumed(ProxyCount::NOTHING));
            } else if let Some(reply) = old.proxy_port(port) {
                new.proxy_ports.insert(port, *reply);
            }
            new.follow_local_endpoints(old, family, ready, changed_at);
            if has_local_endpoint {
                for node in self.nodes_elsewhere(service, family) {
                    new.other_nodes.insert(node.into(), kept_or_new(old.other_nodes.get(node), changed_at));
                }
            }
        }
        if let Some(now) = changed_at {
            new.note_unconfirmed_gone(old, now);
        }

        // A proxy that is away keeps the rules that it had. One that is there follows the objects as we do.
        let proxy_is_there = self.proxy.reply().is_current();
        if old.confirms_first_sync || (proxy_is_there && !self.settings.needs_proxy_confirmation()) {
            new.confirmed = new.local_endpoints.keys().copied().collect();
        } else if proxy_is_there {
            new.confirmed.retain(|address| new.local_endpoints.contains_key(address));
        }
        Some(new)
    }
}
