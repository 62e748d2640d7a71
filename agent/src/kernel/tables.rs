//! Writing the maps, in an order that never shows the programs half a change.

use std::{
    collections::HashSet,
    net::IpAddr,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, ensure};
use ipnet::IpNet;
use nodepulse_common::{
    layout::{Answer, Control, IpVersion, Lease, MAX_DESTINATIONS, MAX_PORTS, Port, Secret, Source},
    wire::request::NodePath,
};

use super::{
    Flows, Maps,
    clock::{deadline_after, deadline_at},
    destinations::Destinations,
    handback::PortState,
    plain::Plain,
    record,
    trie::{TrieKey, source_key},
};
use crate::model::{self, Family, NodeFacts, NodeOffer, Offer};

/// How many addresses the map takes. The rest of its room is for one that the node gets later.
const ADDRESSES_MAX: usize = MAX_DESTINATIONS as usize - 64;

/// How long after a renewal of the lease the programs go on putting connections in slots. It is two periods of renewal.
const SLOTS_LEASE: Duration = Duration::from_secs(2);

/// The only writer of the responder's pinned [`Maps`], with a copy of what it has put in them.
pub struct Tables {
    maps: Maps,
    /// `None` among the pins of a release that has no slots.
    flows: Option<Flows>,
    /// The ports that the map of answers holds.
    ports: HashSet<Port>,
    /// The addresses at which each port is answered. Port number 0 stands for every port, and has the node's own.
    destinations: Destinations,
    /// The endpoints of each port that the service proxy is known to have rules for.
    confirmed: Destinations,
    /// The revision of the answer that was last written. It starts at random, so as to differ from the last agent's.
    revision: u64,
}

impl Tables {
    /// Takes over the pinned maps as they are.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let mut maps = Maps::open(root)?;
        let Plain(secret) = maps.secret.get(&0, 0)?;
        if secret == Secret([0; 2]) {
            let random = || getrandom::u64().map_err(|error| anyhow!("no randomness for the cookie's secret: {error}"));
            maps.secret.set(0, Plain(Secret([random()?, random()?])), 0)?;
        }
        let ports: HashSet<_> = maps.answers.keys().map(|key| key.map(|Plain(port)| port)).collect::<Result<_, _>>()?;
        // Release 0.1.0 removes a port, and leaves what later releases have stored about it.
        for port in maps.check_stats.ports().into_iter().filter(|port| !ports.contains(port)) {
            maps.check_stats.forget(port);
        }
        if let Some(control) = &mut maps.control {
            let held: Vec<_> = control.livez.keys().flatten().collect();
            held.iter().filter(|Plain(port)| !ports.contains(port)).try_for_each(|port| control.livez.remove(port))?;
        }
        Ok(Self {
            ports,
            flows: Flows::open(root).ok(),
            destinations: Destinations::read(&maps.destinations),
            confirmed: maps
                .handback
                .as_ref()
                .map(|handback| Destinations::read(&handback.confirmed))
                .unwrap_or_default(),
            revision: fastrand::u64(..),
            maps,
        })
    }

    pub fn maps(&self) -> &Maps {
        &self.maps
    }

    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.ports.iter().copied()
    }

    /// The name, entries and capacity of each map that can fill up.
    pub fn usage(&self) -> [(&'static str, usize, u32); 2] {
        [("answers", self.ports.len(), 2 * MAX_PORTS), ("destinations", self.destinations.count(), MAX_DESTINATIONS)]
    }

    /// Answers a port, under the long lease. After an error the port is not answered at all, rather than wrongly.
    pub fn put(&mut self, offer: &Offer) -> anyhow::Result<()> {
        self.put_leased(offer, model::Lease::Long, &[])
    }

    /// Like [`Tables::put`], under either lease, and with the `confirmed` endpoints for the next agent.
    pub(crate) fn put_leased(
        &mut self,
        offer: &Offer,
        lease: model::Lease,
        confirmed: &[IpAddr],
    ) -> anyhow::Result<()> {
        let port = offer.port;
        if self.maps.answer(port).is_none_or(|old| old.service != offer.answer.service) {
            self.forget_node_port(port)?;
            self.forget_traffic(port);
        }
        let record = record::encode(offer, self.next_revision());
        self.write_or_remove(port, |tables| tables.write(record, &offer.ingress, lease))?;
        self.set_confirmed(port, confirmed);
        Ok(())
    }

    /// Answers the node-level port in one family. After an error it is not answered at all, rather than wrongly.
    pub(crate) fn put_node_port(
        &mut self,
        offer: &NodeOffer,
        family: Family,
        lease: model::Lease,
    ) -> anyhow::Result<()> {
        let port = family.port(offer.number);
        let [healthz, livez] = [NodePath::Healthz, NodePath::Livez]
            .map(|path| record::encode_node_path(offer, path, port, self.next_revision()));
        let addresses: Vec<_> = offer.addresses.iter().copied().filter(|ip| Family::of(*ip) == family).collect();
        self.write_or_remove(port, |tables| {
            let control = tables.maps.control.as_mut().context("the pinned maps are of an earlier release")?;
            control.livez.insert(Plain(port), Plain(livez), 0)?;
            control.change(|control| control.node_port = port.number.into())?;
            tables.write(healthz, &addresses, lease)
        })
    }

    fn next_revision(&mut self) -> u64 {
        self.revision = self.revision.wrapping_add(1);
        self.revision
    }

    fn write_or_remove(
        &mut self,
        port: Port,
        write: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        write(self).or_else(|error| {
            self.remove(port)?;
            Err(error)
        })
    }

    /// Writes all that a port needs. Its bit comes last, since that is what makes the programs look at the rest.
    fn write(&mut self, record: Answer, addresses: &[IpAddr], lease: model::Lease) -> anyhow::Result<()> {
        let port = record.port;
        let written = self.maps.answers.insert(Plain(port), Plain(record), 0);
        written.with_context(|| format!("no room among the kernel's {} answers", 2 * MAX_PORTS))?;
        self.ports.insert(port);
        self.set_destinations(port, addresses)?;
        let state = match lease {
            model::Lease::Short => PortState::ShortLease,
            model::Lease::Long => PortState::LongLease,
        };
        self.set_port_state(port, state)?;
        self.set_port_bit(port, true)
    }

    /// Lets a port's new connections pass, while those under way are still answered.
    pub(crate) fn close(&mut self, port: Port) -> anyhow::Result<()> {
        self.set_port_state(port, PortState::Closing)
    }

    /// Stops answering a port, for the connections under way too.
    pub fn remove(&mut self, port: Port) -> anyhow::Result<()> {
        self.set_port_bit(port, false)?;
        self.set_destinations(port, &[])?;
        self.set_confirmed(port, &[]);
        self.forget_node_port(port)?;
        if self.ports.remove(&port) {
            self.maps.answers.remove(&Plain(port))?;
            self.forget_traffic(port);
        }
        Ok(())
    }

    /// Sets the addresses at which every health port is answered.
    pub fn set_addresses(&mut self, addresses: &[IpAddr]) -> anyhow::Result<()> {
        let (kept, left_out) = addresses.split_at(addresses.len().min(ADDRESSES_MAX));
        for version in [IpVersion::V4, IpVersion::V6] {
            let own: Vec<_> = kept.iter().copied().filter(|ip| IpVersion::of(*ip) == version).collect();
            self.set_destinations(Port { number: 0, version }, &own)?;
        }
        ensure!(left_out.is_empty(), "the node has over {ADDRESSES_MAX} addresses");
        Ok(())
    }

    /// Sets the source addresses whose health checks are answered. No ranges means all.
    pub fn set_sources(&mut self, ranges: &[IpNet]) -> anyhow::Result<()> {
        let wanted = source_keys(ranges);
        let held = self.maps.sources.keys().map(|key| key.map(|key| TrieKey::from_aya(&key)));
        let held: HashSet<_> = held.collect::<Result<_, _>>()?;
        for key in wanted.difference(&held) {
            self.maps.sources.insert(&key.to_aya(), 1, 0)?;
        }
        for key in held.difference(&wanted) {
            self.maps.sources.remove(&key.to_aya())?;
        }
        self.note_removal()
    }

    /// Lets the programs answer for this long from now, and updates the date that they send.
    pub fn set_lease(&mut self, length: Duration) -> anyhow::Result<()> {
        self.write_lease(deadline_after(length)?, length)
    }

    /// Lets the responder answer until this long after boot, and leaves the node's facts for the next agent.
    pub(crate) fn renew_lease(&mut self, ends_at: Duration, facts: &NodeFacts) -> anyhow::Result<()> {
        let deadline = deadline_at(ends_at)?;
        self.maps.handback.iter_mut().try_for_each(|handback| handback.set_node(facts, deadline))?;
        self.write_lease(deadline, SLOTS_LEASE)
    }

    /// Lets the ports on the short lease take new connections until this long after boot.
    pub(crate) fn end_short_lease_at(&mut self, ends_at: Duration) -> anyhow::Result<()> {
        self.maps.handback.iter_mut().try_for_each(|handback| handback.end_short_lease_at(ends_at))
    }

    /// Leaves the connections under way where the programs of any release find them, since the next agent may be older.
    pub(crate) fn prepare_for_next_agent(&mut self) -> anyhow::Result<()> {
        self.change_control(|control| control.slots_deadline = 0)?;
        self.flows.iter_mut().try_for_each(Flows::copy_slots)
    }

    fn write_lease(&mut self, deadline: u64, slots_lease: Duration) -> anyhow::Result<()> {
        let slots_deadline = deadline_after(slots_lease)?;
        self.change_control(|control| control.slots_deadline = slots_deadline)?;
        let lease = Lease { deadline, date: date_header(SystemTime::now()) };
        self.maps.lease.set(0, Plain(lease), 0).context("cannot renew the lease")
    }

    /// Ends the lease as soon as the connections under way can have finished.
    pub fn wind_down(&mut self) -> anyhow::Result<()> {
        let wind_down = Duration::from_nanos(Lease::WIND_DOWN_NS);
        if self.maps.lease_left() > wind_down { self.set_lease(wind_down) } else { Ok(()) }
    }

    fn set_destinations(&mut self, port: Port, addresses: &[IpAddr]) -> anyhow::Result<()> {
        let held = self.destinations.by_port.get(&port).map_or(&[][..], Vec::as_slice);
        let is_growing_service = port.number != 0 && addresses.len() > held.len();
        let room =
            if is_growing_service { ADDRESSES_MAX.saturating_sub(self.destinations.count()) } else { usize::MAX };
        let kept = &addresses[..addresses.len().min(held.len().saturating_add(room))];
        let wanted: HashSet<_> = kept.iter().collect();
        let removes_any = held.iter().any(|ip| !wanted.contains(ip));
        let written = self.destinations.set(&mut self.maps.destinations, port, kept);
        if removes_any {
            self.note_removal()?;
        }
        ensure!(kept.len() == addresses.len(), "no room among the kernel's {MAX_DESTINATIONS} addresses");
        written
    }

    /// Makes each CPU forget the destination and the source that it has last found.
    fn note_removal(&mut self) -> anyhow::Result<()> {
        self.change_control(|control| control.generation = control.generation.wrapping_add(1))
    }

    fn change_control(&mut self, change: impl FnOnce(&mut Control)) -> anyhow::Result<()> {
        self.maps.control.as_mut().map_or(Ok(()), |control| control.change(change))
    }

    /// Makes a port an ordinary one, if it has been the node-level port.
    fn forget_node_port(&mut self, port: Port) -> anyhow::Result<()> {
        let Some(control) = &mut self.maps.control else { return Ok(()) };
        if control.node_port() == Some(port.number) {
            control.change(|control| control.node_port = 0)?;
        }
        // Most ports have never been that.
        let _ = control.livez.remove(&Plain(port));
        Ok(())
    }

    fn set_port_state(&mut self, port: Port, state: PortState) -> anyhow::Result<()> {
        self.maps.handback.iter_mut().try_for_each(|handback| handback.set_port_state(port, state))
    }

    fn set_confirmed(&mut self, port: Port, addresses: &[IpAddr]) {
        if let Some(handback) = &mut self.maps.handback {
            // The next agent waits for the proxy to confirm any endpoint that finds no room here.
            let _ = self.confirmed.set(&mut handback.confirmed, port, addresses);
        }
    }

    /// Forgets what the programs have noted about a port's health checks.
    fn forget_traffic(&mut self, port: Port) {
        self.maps.check_stats.forget(port);
        self.maps.handback.iter_mut().for_each(|handback| handback.forget_traffic(port));
    }

    /// Sets or clears a port in the bitmap of health ports.
    fn set_port_bit(&mut self, port: Port, on: bool) -> anyhow::Result<()> {
        let (index, bit) = port.bit();
        let old = self.maps.ports.get(&index, 0)?;
        let new = if on { old | bit } else { old & !bit };
        if new != old {
            self.maps.ports.set(index, new, 0)?;
        }
        Ok(())
    }
}

/// The keys in the trie of allowed sources. No ranges means every address of both families.
fn source_keys(ranges: &[IpNet]) -> HashSet<TrieKey<Source>> {
    let everyone = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
    let ranges = if ranges.is_empty() { everyone.as_slice() } else { ranges };
    ranges.iter().copied().map(source_key).collect()
}

/// The value of the `Date` header as a [`Lease`] holds it, padded with zeros.
fn date_header(now: SystemTime) -> [u64; 4] {
    let mut date = [0_u8; 32];
    // The library knows no year before 1970.
    let text = httpdate::fmt_http_date(now.max(SystemTime::UNIX_EPOCH));
    date.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
    bytemuck::cast(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_ranges_every_source_of_both_families_is_allowed() {
        let key = |range: &str| source_key(range.parse().unwrap());
        assert_eq!(source_keys(&[]), HashSet::from([key("0.0.0.0/0"), key("::/0")]));
        assert_eq!(source_keys(&["10.0.0.0/8".parse().unwrap()]), HashSet::from([key("10.0.0.0/8")]));
    }

    #[test]
    fn the_date_is_padded_with_zeros_and_never_before_1970() {
        let day = Duration::from_secs(86_400);
        let text = |at: SystemTime| bytemuck::cast::<[u64; 4], [u8; 32]>(date_header(at));
        assert_eq!(&text(SystemTime::UNIX_EPOCH + day), b"Fri, 02 Jan 1970 00:00:00 GMT\0\0\0");
        assert_eq!(&text(SystemTime::UNIX_EPOCH - day), b"Thu, 01 Jan 1970 00:00:00 GMT\0\0\0");
    }
}
