//! Reading netlink's messages about links, addresses and routes.

use std::net::IpAddr;

use ipnet::IpNet;
use rtnetlink::packet_route::{
    address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope},
    link::{InfoKind, InfoPortKind, LinkAttribute, LinkInfo, LinkLayerType, LinkMessage},
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteType},
};

use crate::model::{Link, LinkKind};

pub const LOCAL_TABLE: u8 = 255;

/// Without its addresses.
pub fn link(message: LinkMessage) -> Link {
    let mut link = Link {
        index: message.header.index,
        name: String::new(),
        kind: LinkKind::Nic,
        ethernet: message.header.link_layer_type == LinkLayerType::Ether,
        enslaved: false,
        virtio: false,
        addresses: Vec::new(),
    };
    let mut in_vrf = false;
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Controller(_) => link.enslaved = true,
            LinkAttribute::ParentDevBusName(bus) => link.virtio = bus == "virtio",
            LinkAttribute::LinkInfo(infos) => {
                for info in infos {
                    match info {
                        LinkInfo::Kind(InfoKind::Bond | InfoKind::Team | InfoKind::Vlan) => {
                            link.kind = LinkKind::Stacked;
                        }
                        LinkInfo::Kind(InfoKind::Veth | InfoKind::MacVlan | InfoKind::IpVlan) => {
                            link.kind = LinkKind::Virtual;
                        }
                        LinkInfo::Kind(_) => link.kind = LinkKind::Other,
                        LinkInfo::PortKind(InfoPortKind::Vrf) => in_vrf = true,
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    // A VRF only routes for its links, which still receive their own packets.
    link.enslaved &= !in_vrf;
    link
}

pub fn is_usable_and_global(AddressMessage { header, .. }: &AddressMessage) -> bool {
    let is_usable = !header.flags.intersects(AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed);
    is_usable && matches!(header.scope, AddressScope::Universe | AddressScope::Site)
}

pub fn address(message: &AddressMessage) -> Option<IpNet> {
    let mut local = None;
    let mut local_or_peer = None;
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(ip) => local = Some(*ip),
            // On a point-to-point link this is the peer's address.
            AddressAttribute::Address(ip) => local_or_peer = Some(*ip),
            _ => {}
        }
    }
    IpNet::new(local.or(local_or_peer)?, message.header.prefix_len).ok()
}

/// A local route's destination, and the index of its link. `None` for any other route, and for a link-local one.
pub fn local_route(route: &RouteMessage) -> Option<(IpNet, u32)> {
    if route.header.kind != RouteType::Local || route.header.table != LOCAL_TABLE {
        return None;
    }
    let link = route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Oif(index) => Some(*index),
        _ => None,
    });
    let destination = route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(RouteAddress::Inet(ip)) => Some(IpAddr::from(*ip)),
        RouteAttribute::Destination(RouteAddress::Inet6(ip)) if !ip.is_unicast_link_local() => Some((*ip).into()),
        _ => None,
    });
    Some((IpNet::new(destination?, route.header.destination_prefix_length).ok()?, link.unwrap_or(0)))
}
