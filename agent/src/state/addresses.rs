//! The addresses at which health checks are answered, and at which the service proxy is asked.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::IpNet;

use super::{State, Touched};
use crate::model::{Family, Network, NodePortAddresses};

#[derive(Clone, Default)]
pub(crate) struct Addresses {
    network: Option<Arc<Network>>,
    served: Option<Arc<[IpAddr]>>,
    local: Arc<[IpAddr]>,
    /// [`Network::addresses`], sorted.
    own: Arc<[IpAddr]>,
    /// The local routes to one address, sorted, and those to a range. In IPVS mode each Service has one of the first.
    routed: Arc<[IpAddr]>,
    routed_ranges: Arc<[IpNet]>,
}

impl Addresses {
    /// The node's interfaces and local routes, once they have been read.
    pub fn network(&self) -> Option<&Arc<Network>> {
        self.network.as_ref()
    }

    /// The node's addresses that health ports are answered at, once they are known.
    pub fn served(&self) -> Option<&Arc<[IpAddr]>> {
        self.served.as_ref()
    }

    /// The addresses that the node-level port is answered at. As with kube-proxy, `--node-port-addresses` does not
    /// narrow them.
    pub fn local(&self) -> &[IpAddr] {
        &self.local
    }

    /// Whether packets to `ip` are delivered to the node itself.
    pub fn is_routed_here(&self, ip: IpAddr) -> bool {
        self.routed.binary_search(&ip).is_ok() || self.routed_ranges.iter().any(|range| range.contains(&ip))
    }

    fn set_network(&mut self, network: Network) {
        let sorted = |mut addresses: Vec<IpAddr>| {
            addresses.sort();
            addresses.into()
        };
        let is_single = |route: &IpNet| route.prefix_len() == route.max_prefix_len();
        let (single, ranges): (Vec<_>, Vec<_>) = network.local_routes.iter().copied().partition(is_single);
        (self.routed, self.routed_ranges) = (sorted(single.iter().map(IpNet::addr).collect()), ranges.into());
        self.own = sorted(network.addresses().collect());
        self.local = network.reachable_addresses().into();
        self.network = Some(network.into());
    }

    pub fn has_any(&self, family: Family) -> bool {
        self.local.iter().any(|ip| Family::of(*ip) == family)
    }
}

impl State {
    pub(super) fn apply_network(&mut self, network: Network) -> Touched {
        let old = self.addresses.clone();
        self.addresses.set_network(network);
        let new = &self.addresses;
        // Links come and go with every pod, and matter to no verdict. The node's addresses matter to all.
        let mut touched = if old.network.is_none() || old.own != new.own || old.local != new.local {
            Touched::every_health_port().and_plans()
        } else if old.routed != new.routed || old.routed_ranges != new.routed_ranges {
            let has_changed = |ip: &IpAddr| old.is_routed_here(*ip) != new.is_routed_here(*ip);
            let services = self.histories.keys().filter_map(|key| self.objects.service(key));
            let affected = services.filter(|service| service.exposure.ingress.iter().any(has_changed));
            Touched::services(affected.map(|service| service.key.clone())).and_plans()
        } else {
            Touched::nothing()
        };
        touched |= self.update_served_addresses();
        touched
    }

    pub(super) fn update_served_addresses(&mut self) -> Touched {
        let served = self.addresses_to_serve();
        if served == self.addresses.served {
            return Touched::nothing();
        }
        self.addresses.served = served;
        Touched::every_health_port()
    }

    /// `None` while too little is known.
    fn addresses_to_serve(&self) -> Option<Arc<[IpAddr]>> {
        let needs_node = self.settings.node_port_addresses.contains(&NodePortAddresses::Primary);
        if needs_node && !self.freshness.has_synced() {
            return None;
        }
        let mut addresses: Vec<_> = self.addresses.network()?.addresses().filter(|ip| self.allows(*ip)).collect();
        // If the kernel's map has no room for all, it gets the first.
        addresses.sort_by_key(|ip| (!self.node_addresses().contains(ip), *ip));
        addresses.dedup();
        Some(addresses.into())
    }

    fn primary_address(&self, family: Family) -> Option<IpAddr> {
        self.node_addresses().iter().copied().find(|address| Family::of(*address) == family)
    }

    /// Whether `--node-port-addresses` narrows a family down. As with kube-proxy, a family that the flag does not
    /// mention keeps all of its addresses.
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

    /// The node's addresses that a standalone agent listens at, or `None` for all that a family has.
    pub(crate) fn listen_addresses(&self, family: Family) -> Option<Vec<IpAddr>> {
        if !self.is_narrowed(family) {
            return None;
        }
        let served = self.addresses.served().into_iter().flat_map(|served| served.iter().copied());
        let loopback =
            [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into_iter().filter(|ip| self.allows(*ip));
        Some(served.chain(loopback).filter(|ip| Family::of(*ip) == family).collect())
    }

    /// Those of a Service's load-balancer IPs that are routed to this node itself. Google Cloud sends its health
    /// checks to them.
    pub(crate) fn routed_here(&self, ingress: &[IpAddr], family: Family) -> Vec<IpAddr> {
        let addresses = &self.addresses;
        // Naming one of the node's own addresses does not lift `--node-port-addresses`.
        let is_extra = |ip: &IpAddr| {
            addresses.is_routed_here(*ip) && !ip.is_loopback() && addresses.own.binary_search(ip).is_err()
        };
        ingress.iter().copied().filter(|ip| Family::of(*ip) == family).filter(is_extra).collect()
    }

    /// Where the service proxy may listen, likeliest first. In nftables mode that is the Node's address alone.
    pub fn proxy_addresses(&self, family: Family) -> Vec<IpAddr> {
        const MAX: usize = 4;
        let Some(network) = self.addresses.network() else { return Vec::new() };
        let named = self.node_addresses();
        let on_uplinks = network.links.iter().filter(|link| link.is_uplink(named)).flat_map(|link| &link.addresses);
        let mut addresses = Vec::new();
        for ip in named.iter().copied().chain(on_uplinks.map(|net| net.addr())) {
            if Family::of(ip) == family
                && self.addresses.is_routed_here(ip)
                && !addresses.contains(&ip)
                && addresses.len() < MAX
            {
                addresses.push(ip);
            }
        }
        addresses
    }
}
