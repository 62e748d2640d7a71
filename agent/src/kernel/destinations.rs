//! A map of addresses for each port, and a copy of what it holds.

use std::{collections::HashMap, net::IpAddr};

use anyhow::Context;
use aya::maps::{self, MapData};
use nodepulse_common::layout::{Destination, MAX_DESTINATIONS, Port};

use super::maps::Record;

pub(super) type DestinationMap = maps::HashMap<MapData, Record<Destination>, u8>;

/// What a [`DestinationMap`] holds.
#[derive(Default)]
pub(super) struct Destinations(pub HashMap<Port, Vec<IpAddr>>);

impl Destinations {
    pub fn read(map: &DestinationMap) -> Self {
        let mut held = HashMap::<_, Vec<_>>::new();
        for Record(Destination { address, port }) in map.keys().flatten() {
            held.entry(port).or_default().push(address.to_ip(port.version));
        }
        Self(held)
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Gives a port these addresses and no others.
    pub fn set(&mut self, map: &mut DestinationMap, port: Port, addresses: &[IpAddr]) -> anyhow::Result<()> {
        let key = |ip: IpAddr| Record(Destination { address: ip.into(), port });
        let held = self.0.entry(port).or_default();
        for gone in held.extract_if(.., |ip| !addresses.contains(ip)) {
            map.remove(&key(gone))?;
        }
        for &ip in addresses {
            if !held.contains(&ip) {
                let written = map.insert(key(ip), 1, 0);
                written.with_context(|| format!("no room among the kernel's {MAX_DESTINATIONS} addresses"))?;
                held.push(ip);
            }
        }
        if held.is_empty() {
            self.0.remove(&port);
        }
        Ok(())
    }
}
