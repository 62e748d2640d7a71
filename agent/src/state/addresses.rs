//! The addresses at which probes are answered, and at which the service proxy is asked.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use super::State;
use crate::model::{Family, NodePortAddresses, Service};

impl State {
    pub fn node_addresses(&self) -> &[IpAddr] {
        self.node.as_ref().map_or(&[], |node| &node.addresses)
    }

    fn primary_address(&self, family: Family) -> Option<IpAddr> {
        self.node_addresses().iter().copied().find(|address| Family::of(*address) == family)
    }

    /// Whether `--node-port-addresses` narrows a family down. As with kube-proxy, one that it does not mention keeps
    /// all of its addresses.
    fn is_narrowed(&self, family: Family) -> bool {
        let rules = &self.settings.node_port_addresses;
        let mentions = |rule: &NodePortAddresses| match rule {
            NodePortAddresses::Primary => self.primary_address(family).is_some() || self.node_addresses().is_empty(),
            NodePortAddresses::Within(range) => Family::of(range.addr()) == family,
            NodePortAddresses::Localhost | NodePortAddresses::All => true,
        };
        rules.iter().any(mentions) && !rules.contains(&NodePortAddresses::All)
    }

    /// Whether `--node-port-addresses` lets health ports be answered at `ip`.
    fn allows(&self, ip: IpAddr) -> bool {
        let covers = |rule: &NodePortAddresses| match rule {
            NodePortAddresses::Primary => self.primary_address(Family::of(ip)) == Some(ip),
            NodePortAddresses::Within(range) => range.contains(&ip),
            NodePortAddresses::Localhost => ip.is_loopback(),
            NodePortAddresses::All => true,
        };
        !self.is_narrowed(Family::of(ip)) || self.settings.node_port_addresses.iter().any(covers)
    }

    pub(super) fn addresses_to_serve(&self) -> Option<Arc<[IpAddr]>> {
        if !self.synced && self.settings.node_port_addresses.contains(&NodePortAddresses::Primary) {
            return None;
        }
        let mut addresses: Vec<_> = self.network.as_ref()?.addresses().filter(|ip| self.allows(*ip)).collect();
        addresses.sort();
        addresses.dedup();
        Some(addresses.into())
    }

    /// The node's addresses that a standalone agent listens at, or `None` for all that a family has.
    pub(crate) fn listen_addresses(&self, family: Family) -> Option<Vec<IpAddr>> {
        let loopback =
            [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into_iter().filter(|ip| self.allows(*ip));
        let served = self.served.iter().flat_map(|served| served.iter().copied());
        self.is_narrowed(family).then(|| served.chain(loopback).filter(|ip| Family::of(*ip) == family).collect())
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
