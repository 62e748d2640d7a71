//! A map of addresses for each port, and a copy of what it holds.

use std::{collections::HashMap, net::IpAddr};

use anyhow::Context;
use aya::maps::{self, MapData};
use nodepulse_common::layout::{Destination, MAX_DESTINATIONS, Port};

use super::plain::Plain;

pub(super) type DestinationMap = maps::HashMap<MapData, Plain<Destination>, u8>;

/// A copy of what a [`DestinationMap`] holds.
#[derive(Default)]
pub(super) struct Destinations {
    pub by_port: HashMap<Port, Vec<IpAddr>>,
}

impl Destinations {
    pub fn read(map: &DestinationMap) -> Self {
        let mut held = HashMap::<_, Vec<_>>::new();
        for Plain(Destination { address, port }) in map.keys().flatten() {
            held.entry(port).or_default().push(address.to_ip(port.version));
        }
        Self { by_port: held }
    }

    pub fn count(&self) -> usize {
        self.by_port.values().map(Vec::len).sum()
    }

    /// Gives a port these addresses and no others.
    pub fn set(&mut self, map: &mut DestinationMap, port: Port, addresses: &[IpAddr]) -> anyhow::Result<()> {
        let key = |ip: IpAddr| Plain(Destination { address: ip.into(), port });
        let held = self.by_port.entry(port).or_default();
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
            self.by_port.remove(&port);
        }
        Ok(())
    }
}
