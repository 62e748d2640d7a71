//! The node's interfaces and addresses.

use std::{
    collections::{BTreeSet, HashSet},
    net::IpAddr,
    str::FromStr,
};

use ipnet::IpNet;

/// The dummy link on which kube-proxy in IPVS mode puts every Service's addresses.
pub(crate) const IPVS_LINK: &str = "kube-ipvs0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// A network card, real or emulated.
    Nic,
    /// A bond, team or VLAN on top of other links.
    Stacked,
    /// A veth, macvlan or ipvlan: the uplink of a node in a container, or a pod's link.
    Virtual,
    /// Bridges, tunnels and the rest.
    Other,
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub kind: LinkKind,
    pub ethernet: bool,
    /// Whether it is part of a bond or a bridge, which receives its packets.
    pub enslaved: bool,
    /// Whether it is a card on the virtio bus, which the virtio_net driver runs.
    pub virtio: bool,
    /// Addresses of global scope.
    pub addresses: Vec<IpNet>,
}

impl Link {
    /// Whether load balancers can be expected on this link.
    pub fn is_uplink(&self, node_addresses: &[IpAddr]) -> bool {
        let holds_node_address = self.addresses.iter().any(|net| node_addresses.contains(&net.addr()));
        // A pod's link has no address on the node's side, or a lone one.
        let has_subnet = self.addresses.iter().any(|net| net.prefix_len() < net.max_prefix_len());
        let likely = match self.kind {
            LinkKind::Nic | LinkKind::Stacked => true,
            LinkKind::Virtual => has_subnet,
            LinkKind::Other => false,
        };
        self.ethernet && !self.enslaved && (likely || holds_node_address)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub links: Vec<Link>,
    /// The destinations of routes of type `local`.
    pub local_routes: Vec<IpNet>,
}

impl Network {
    /// The node's own addresses, without those of Services.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.links.iter().filter(|link| link.name != IPVS_LINK).flat_map(|link| &link.addresses).map(IpNet::addr)
    }

    /// The addresses at which a listener on the wildcard address is reached from other machines: the node's own, and
    /// those of load balancers that are routed here. Of a range, that is the first.
    pub(crate) fn reachable_addresses(&self) -> Vec<IpAddr> {
        let on_dummy = self.links.iter().filter(|link| link.name == IPVS_LINK).flat_map(|link| &link.addresses);
        let of_services: HashSet<_> = on_dummy.map(IpNet::addr).collect();
        let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let is_reachable = |ip: &IpAddr| !ip.is_loopback() && !ip.is_unspecified() && !is_link_local(ip);
        let routed =
            self.local_routes.iter().map(IpNet::addr).filter(|ip| is_reachable(ip) && !of_services.contains(ip));
        BTreeSet::from_iter(self.addresses().chain(routed)).into_iter().collect()
    }

    /// Whether packets to `ip` are delivered to the node itself.
    pub fn is_local(&self, ip: IpAddr) -> bool {
        self.local_routes.iter().any(|route| route.contains(&ip))
    }

    /// A CNI on this node that can be set to use XDP, known by the links that it makes.
    pub fn xdp_capable_cni(&self) -> Option<&'static str> {
        self.links.iter().find_map(|Link { name, .. }| {
            if name.starts_with("cilium_") {
                Some("Cilium")
            } else if name.starts_with("cali") || name.ends_with(".cali") || name.ends_with(".calico") {
                Some("Calico")
            } else {
                None
            }
        })
    }
}

/// One value of `--node-port-addresses`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodePortAddresses {
    /// The Node object's first address in each family.
    Primary,
    Within(IpNet),
    /// The loopback addresses, which only a listener can answer at.
    #[doc(hidden)]
    Localhost,
    #[doc(hidden)]
    All,
}

impl FromStr for NodePortAddresses {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            "primary" => Ok(Self::Primary),
            "localhost" => Ok(Self::Localhost),
            "all" => Ok(Self::All),
            range => {
                let expected = "expected `all`, `localhost`, `primary` or a range such as 10.0.0.0/8";
                range.parse().map(Self::Within).or(Err(expected))
            }
        }
    }
}
