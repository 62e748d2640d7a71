//! Writing the maps, in an order that never shows the programs half a change.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow};
use aya::maps::lpm_trie::Key;
use ipnet::IpNet;
use nodepulse_common::layout::{Destination, IpVersion, Lease, MAX_DESTINATIONS, MAX_PORTS, Port, Secret, Source};

use super::{Maps, maps::Record, since_boot};
use crate::{model::Offer, verdict::response};

pub struct Tables {
    maps: Maps,
    /// The ports that the map of answers holds.
    ports: HashSet<Port>,
    /// The addresses that the map of destinations holds for each port. Number 0 has the node's own.
    destinations: HashMap<Port, Vec<IpAddr>>,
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
        let mut destinations = HashMap::<_, Vec<_>>::new();
        for key in maps.destinations.keys() {
            let Record(Destination { address, port }) = key?;
            destinations.entry(port).or_default().push(address.to_ip(port.version));
        }
        let ports = maps.answers.keys().map(|key| key.map(|key| key.0)).collect::<Result<_, _>>()?;
        Ok(Self { maps, ports, destinations, revision: fastrand::u64(..) })
    }

    pub fn maps(&self) -> &Maps {
        &self.maps
    }

    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.ports.iter().copied()
    }

    /// The name, entries and capacity of each map that can fill up.
    pub fn usage(&self) -> [(&'static str, usize, u32); 2] {
        let destinations = self.destinations.values().map(Vec::len).sum();
        [("answers", self.ports.len(), 2 * MAX_PORTS), ("destinations", destinations, MAX_DESTINATIONS)]
    }

    /// Answers a port. After an error the port is not answered at all, rather than wrongly.
    pub fn put(&mut self, offer: &Offer) -> anyhow::Result<()> {
        self.write(offer).or_else(|error| self.remove(offer.port).and(Err(error)))
    }

    fn write(&mut self, offer: &Offer) -> anyhow::Result<()> {
        let port = offer.port;
        if self.maps.answer(port).is_some_and(|old| old.service != offer.answer.service) {
            let _ = self.maps.probed.remove(&Record(port));
        }
        self.revision = self.revision.wrapping_add(1);
        let written = self.maps.answers.insert(Record(port), Record(response::render(offer, self.revision)), 0);
        written.with_context(|| format!("no room among the kernel's {} answers", 2 * MAX_PORTS))?;
        self.ports.insert(port);
        self.set_destinations(port, &offer.ingress)?;
        self.set_bit(port, true)
    }

    pub fn remove(&mut self, port: Port) -> anyhow::Result<()> {
        self.set_bit(port, false)?;
        self.set_destinations(port, &[])?;
        if self.ports.remove(&port) {
            self.maps.answers.remove(&Record(port))?;
            let _ = self.maps.probed.remove(&Record(port));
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
        let mut date = [0; 32];
        // The library knows no year before 1970.
        let text = httpdate::fmt_http_date(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        date.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
        let deadline = u64::try_from((since_boot() + length).as_nanos())?;
        self.maps
            .lease
            .set(0, Record(Lease { deadline, date: bytemuck::cast(date) }), 0)
            .context("cannot renew the lease")
    }

    /// Ends the lease as soon as the connections under way can have finished.
    pub fn wind_down(&mut self) -> anyhow::Result<()> {
        let wind_down = Duration::from_nanos(Lease::WIND_DOWN_NS);
        if self.maps.lease_left() > wind_down { self.set_lease(wind_down) } else { Ok(()) }
    }

    fn set_destinations(&mut self, port: Port, addresses: &[IpAddr]) -> anyhow::Result<()> {
        let key = |ip: IpAddr| Record(Destination { address: ip.into(), port });
        let held = self.destinations.entry(port).or_default();
        for gone in held.extract_if(.., |ip| !addresses.contains(ip)) {
            self.maps.destinations.remove(&key(gone))?;
        }
        for &ip in addresses {
            if !held.contains(&ip) {
                let written = self.maps.destinations.insert(key(ip), 1, 0);
                written.with_context(|| format!("no room among the kernel's {MAX_DESTINATIONS} addresses"))?;
                held.push(ip);
            }
        }
        if held.is_empty() {
            self.destinations.remove(&port);
        }
        Ok(())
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
