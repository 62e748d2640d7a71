//! A map of addresses for each port, and a copy of what it holds.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use anyhow::Context;
use aya::maps::{self, MapData};
use nodepulse_common::layout::{Destination, MAX_DESTINATIONS, Port};

use super::plain::Plain;

pub(super) type DestinationMap = maps::HashMap<MapData, Plain<Destination>, u8>;

/// A copy of what a [`DestinationMap`] holds.
#[derive(Default)]
pub(super) struct Destinations {
    pub by_port: HashMap<Port, Vec<IpAddr>>,
    count: usize,
}

impl Destinations {
    pub fn read(map: &DestinationMap) -> Self {
        let mut held = HashMap::<_, Vec<_>>::new();
        for Plain(Destination { address, port }) in map.keys().flatten() {
            held.entry(port).or_default().push(address.to_ip(port.version));
        }
        Self { count: held.values().map(Vec::len).sum(), by_port: held }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Gives a port these addresses and no others.
    pub fn set(&mut self, map: &mut DestinationMap, port: Port, addresses: &[IpAddr]) -> anyhow::Result<()> {
        let key = |ip: IpAddr| Plain(Destination { address: ip.into(), port });
        let wanted: HashSet<_> = addresses.iter().collect();
        let held = self.by_port.entry(port).or_default();
        for gone in held.extract_if(.., |ip| !wanted.contains(ip)) {
            self.count -= 1;
            map.remove(&key(gone))?;
        }
        let mut present: HashSet<_> = held.iter().copied().collect();
        for &ip in addresses {
            if present.insert(ip) {
                let written = map.insert(key(ip), 1, 0);
                written.with_context(|| format!("no room among the kernel's {MAX_DESTINATIONS} addresses"))?;
                held.push(ip);
                self.count += 1;
            }
        }
        if held.is_empty() {
            self.by_port.remove(&port);
        }
        Ok(())
    }
}
