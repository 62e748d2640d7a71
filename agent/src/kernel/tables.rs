//! Writing the maps, in an order that never shows the programs half a change.

use std::{
    collections::HashSet,
    net::IpAddr,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow};
use aya::maps::lpm_trie::Key;
use ipnet::IpNet;
use nodepulse_common::layout::{IpVersion, Lease, MAX_DESTINATIONS, MAX_PORTS, Port, Secret, Source};

use super::{Maps, destinations::Destinations, handback::Term, maps::Record, since_boot};
use crate::{
    model::{self, NodeFacts, Offer},
    verdict::response,
};

pub struct Tables {
    maps: Maps,
    /// The ports that the map of answers holds.
    ports: HashSet<Port>,
    /// The addresses at which each port is answered. Number 0 has the node's own.
    destinations: Destinations,
    /// The endpoints of each port that the service proxy is known to have rules for.
    confirmed: Destinations,
    revision: u64,
}

impl Tables {
    /// Takes over the pinned maps as they are.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let mut maps = Maps::open(root)?;
        if maps.secret.get(&0, 0)?.0 == Secret([0; 2]) {
            let random = || getrandom::u64().map_err(|error| anyhow!("no randomness for the cookie's secret: {error}"));
            maps.secret.set(0, Record(Secret([random()?, random()?])), 0)?;
        }
        Ok(Self {
            ports: maps.answers.keys().map(|key| key.map(|key| key.0)).collect::<Result<_, _>>()?,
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
        let term = if lease == model::Lease::Short { Term::ShortLease } else { Term::LongLease };
        self.write(offer, term).or_else(|error| self.remove(offer.port).and(Err(error)))?;
        self.set_confirmed(offer.port, confirmed);
        Ok(())
    }

    fn write(&mut self, offer: &Offer, term: Term) -> anyhow::Result<()> {
        let port = offer.port;
        if self.maps.answer(port).is_some_and(|old| old.service != offer.answer.service) {
            self.forget_probers(port);
        }
        self.revision = self.revision.wrapping_add(1);
        let written = self.maps.answers.insert(Record(port), Record(response::render(offer, self.revision)), 0);
        written.with_context(|| format!("no room among the kernel's {} answers", 2 * MAX_PORTS))?;
        self.ports.insert(port);
        self.set_destinations(port, &offer.ingress)?;
        self.set_term(port, term)?;
        self.set_bit(port, true)
    }

    /// Lets a port's new connections pass, while those under way are still answered.
    pub(crate) fn close(&mut self, port: Port) -> anyhow::Result<()> {
        self.set_term(port, Term::Closing)
    }

    pub fn remove(&mut self, port: Port) -> anyhow::Result<()> {
        self.set_bit(port, false)?;
        self.set_destinations(port, &[])?;
        self.set_confirmed(port, &[]);
        if self.ports.remove(&port) {
            self.maps.answers.remove(&Record(port))?;
            self.forget_probers(port);
        }
        Ok(())
    }

    /// Sets the addresses at which every health port is answered.
    pub fn set_addresses(&mut self, addresses: &[IpAddr]) -> anyhow::Result<()> {
        [IpVersion::V4, IpVersion::V6].into_iter().try_for_each(|version| {
            let own: Vec<_> = addresses.iter().copied().filter(|ip| IpVersion::of(*ip) == version).collect();
            self.set_destinations(Port { number: 0, version }, &own)
        })
    }

    /// Sets who is answered. No ranges means everyone.
    pub fn set_sources(&mut self, ranges: &[IpNet]) -> anyhow::Result<()> {
        let everyone = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        let entry = |range: &IpNet| {
            let source = Source::new(IpVersion::of(range.addr()), range.network().into());
            (Source::FAMILY_BITS + u32::from(range.prefix_len()), source)
        };
        let wanted: HashSet<_> = if ranges.is_empty() { &everyone } else { ranges }.iter().map(entry).collect();
        let held = self.maps.sources.keys().map(|key| key.map(|key| (key.prefix_len(), key.data().0)));
        let held: HashSet<_> = held.collect::<Result<_, _>>()?;
        for (len, source) in wanted.difference(&held) {
            self.maps.sources.insert(&Key::new(*len, Record(*source)), 1, 0)?;
        }
        for (len, source) in held.difference(&wanted) {
            self.maps.sources.remove(&Key::new(*len, Record(*source)))?;
        }
        Ok(())
    }

    /// Lets the programs answer for this long from now, and updates the date that they send.
    pub fn set_lease(&mut self, length: Duration) -> anyhow::Result<()> {
        self.write_lease(deadline(length)?)
    }

    /// Like [`Tables::set_lease`], and leaves the node's facts for the next agent.
    pub(crate) fn renew_lease(&mut self, length: Duration, facts: &NodeFacts) -> anyhow::Result<()> {
        let deadline = deadline(length)?;
        self.maps.handback.iter_mut().try_for_each(|handback| handback.set_node(facts, deadline))?;
        self.write_lease(deadline)
    }

    /// Lets the ports on the short lease take new connections for this long from now.
    pub(crate) fn set_short_lease(&mut self, length: Duration) -> anyhow::Result<()> {
        self.maps.handback.iter_mut().try_for_each(|handback| handback.set_short_lease(length))
    }

    fn write_lease(&mut self, deadline: u64) -> anyhow::Result<()> {
        let mut date = [0; 32];
        // The library knows no year before 1970.
        let text = httpdate::fmt_http_date(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        date.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
        let lease = Lease { deadline, date: bytemuck::cast(date) };
        self.maps.lease.set(0, Record(lease), 0).context("cannot renew the lease")
    }

    /// Ends the lease as soon as the connections under way can have finished.
    pub fn wind_down(&mut self) -> anyhow::Result<()> {
        let wind_down = Duration::from_nanos(Lease::WIND_DOWN_NS);
        if self.maps.lease_left() > wind_down { self.set_lease(wind_down) } else { Ok(()) }
    }

    fn set_destinations(&mut self, port: Port, addresses: &[IpAddr]) -> anyhow::Result<()> {
        self.destinations.set(&mut self.maps.destinations, port, addresses)
    }

    fn set_term(&mut self, port: Port, term: Term) -> anyhow::Result<()> {
        self.maps.handback.iter_mut().try_for_each(|handback| handback.set_term(port, term))
    }

    fn set_confirmed(&mut self, port: Port, addresses: &[IpAddr]) {
        if let Some(handback) = &mut self.maps.handback {
            // The next agent waits for the proxy to confirm any endpoint that finds no room here.
            let _ = self.confirmed.set(&mut handback.confirmed, port, addresses);
        }
    }

    fn forget_probers(&mut self, port: Port) {
        // It is absent until the first probe.
        let _ = self.maps.probed.remove(&Record(port));
        self.maps.handback.iter_mut().for_each(|handback| handback.forget_probers(port));
    }

    fn set_bit(&mut self, port: Port, on: bool) -> anyhow::Result<()> {
        let (index, bit) = port.bit();
        let old = self.maps.ports.get(&index, 0)?;
        let new = if on { old | bit } else { old & !bit };
        if new != old {
            self.maps.ports.set(index, new, 0)?;
        }
        Ok(())
    }
}

/// When a lease of this length ends, in nanoseconds since boot.
fn deadline(length: Duration) -> anyhow::Result<u64> {
    Ok(u64::try_from((since_boot() + length).as_nanos())?)
}
