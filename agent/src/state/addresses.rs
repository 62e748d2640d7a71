//! The addresses at which probes are answered, and at which the service proxy is asked.

use std::net::IpAddr;

use super::State;
use crate::model::{Family, NodePortAddresses, Service};

impl State {
    pub fn node_addresses(&self) -> &[IpAddr] {
        self.node.as_ref().map_or(&[], |node| &node.addresses)
    }

    /// Whether `--node-port-addresses` lets health ports be answered at `ip`.
    fn allows(&self, ip: IpAddr) -> bool {
        let rules = &self.settings.node_port_addresses;
        let primary = self.node_addresses().iter().find(|address| Family::of(**address) == Family::of(ip));
        rules.is_empty()
            || rules.iter().any(|rule| match rule {
                NodePortAddresses::Primary => primary == Some(&ip),
                NodePortAddresses::Within(range) => range.contains(&ip),
            })
    }

    pub(super) fn addresses_to_serve(&self) -> Option<Vec<IpAddr>> {
        if !self.synced && self.settings.node_port_addresses.contains(&NodePortAddresses::Primary) {
            return None;
        }
        let mut addresses: Vec<_> = self.network.as_ref()?.addresses().filter(|ip| self.allows(*ip)).collect();
        addresses.sort();
        addresses.dedup();
        Some(addresses)
    }

    /// A Service's load-balancer IPs that are routed to this node itself. Google Cloud probes those.
    pub fn local_ingress(&self, service: &Service, family: Family) -> Vec<IpAddr> {
        let Some(network) = &self.network else { return Vec::new() };
        // Naming one of the node's own addresses does not lift `--node-port-addresses`.
        let is_extra =
            |ip: &IpAddr| network.is_local(*ip) && !ip.is_loopback() && !network.addresses().any(|own| own == *ip);
        service.exposure.ingress.iter().copied().filter(|ip| Family::of(*ip) == family).filter(is_extra).collect()
    }

    /// Where the service proxy may listen, likeliest first. In nftables mode that is the Node's address alone.
    pub fn proxy_addresses(&self, family: Family) -> Vec<IpAddr> {
        const MAX: usize = 4;
        let Some(network) = &self.network else { return Vec::new() };
        let named = self.node_addresses();
        let on_uplinks = network.links.iter().filter(|link| link.is_uplink(named)).flat_map(|link| &link.addresses);
        let mut addresses = Vec::new();
        for ip in named.iter().copied().chain(on_uplinks.map(|net| net.addr())) {
            if Family::of(ip) == family && network.is_local(ip) && !addresses.contains(&ip) && addresses.len() < MAX {
                addresses.push(ip);
            }
        }
        addresses
    }
}
