//! The node's links, addresses and local routes, followed over netlink.

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::Context;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::{
    Handle, MulticastGroup, RouteMessageBuilder,
    packet_core::NetlinkPayload,
    packet_route::{
        RouteNetlinkMessage,
        address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope},
        link::{InfoKind, InfoPortKind, LinkAttribute, LinkInfo, LinkLayerType, LinkMessage},
        route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteType},
    },
};
use tokio::time::sleep;
use tracing::debug;

use super::Inputs;
use crate::model::{Input, Link, LinkKind, Network};

/// Changes come in bursts, and one dump after each burst is enough.
const DEBOUNCE: Duration = Duration::from_millis(50);
const LOCAL_TABLE: u32 = 255;

/// Sends the node's network at once, and again after every change. It fails if the first dump does.
pub async fn watch(inputs: Inputs) -> anyhow::Result<Infallible> {
    use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Link};
    let groups = [Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route];
    let (connection, _handle, events) = rtnetlink::new_multicast_connection(&groups).context("cannot open netlink")?;
    tokio::spawn(connection);
    // A node may have thousands of routes to pods, which are ignored. Anything else leads to a dump, above all the
    // notice that messages were lost.
    let mut events = events.filter(|(message, _)| {
        std::future::ready(match &message.payload {
            NetlinkPayload::InnerMessage(
                RouteNetlinkMessage::NewRoute(route) | RouteNetlinkMessage::DelRoute(route),
            ) => route.header.kind == RouteType::Local,
            _ => true,
        })
    });

    let mut reported = None;
    loop {
        match read().await {
            Ok(network) if reported.as_ref() == Some(&network) => {}
            Ok(network) => {
                reported = Some(network.clone());
                inputs.send(Input::Network(network)).await;
            }
            Err(error) => {
                if reported.is_none() {
                    return Err(error.context("cannot list the node's interfaces"));
                }
                debug!(%error, "listing the node's interfaces again");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        }
        events.next().await.context("netlink has closed")?;
        sleep(DEBOUNCE).await;
        // The next dump covers the events that are waiting.
        while let Some(Some(_)) = events.next().now_or_never() {}
    }
}

/// Dumps the node's network once.
pub async fn read() -> anyhow::Result<Network> {
    // Strict checking makes the kernel leave out the routes of other tables.
    let (connection, handle, _) = rtnetlink::new_connection_with_strict_check()?;
    tokio::select! {
        network = dump(&handle) => network,
        () = connection => anyhow::bail!("netlink has closed"),
    }
}

async fn dump(handle: &Handle) -> anyhow::Result<Network> {
    let mut links: Vec<_> = handle.link().get().execute().map_ok(parse_link).try_collect().await?;
    for message in handle.address().get().execute().try_collect::<Vec<_>>().await? {
        if let Some(link) = links.iter_mut().find(|link| link.index == message.header.index) {
            link.addresses.extend(usable_global_address(&message));
        }
    }

    let mut local_routes = Vec::new();
    let v4 = RouteMessageBuilder::<Ipv4Addr>::new().table_id(LOCAL_TABLE).build();
    let v6 = RouteMessageBuilder::<Ipv6Addr>::new().table_id(LOCAL_TABLE).build();
    for mut filter in [v4, v6] {
        filter.header.kind = RouteType::Local;
        filter.header.protocol = RouteProtocol::Unspec;
        // Errors are skipped: the kernel gives one for an IP family that the node lacks.
        let routes = handle.route().get(filter).execute().filter_map(|route| std::future::ready(route.ok()));
        local_routes.extend(routes.collect::<Vec<_>>().await.iter().filter_map(route_destination));
    }
    local_routes.sort();
    local_routes.dedup();
    Ok(Network { links, local_routes })
}

fn parse_link(message: LinkMessage) -> Link {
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

fn usable_global_address(message: &AddressMessage) -> Option<IpNet> {
    let header = &message.header;
    let is_usable = !header.flags.intersects(AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed);
    let is_global = matches!(header.scope, AddressScope::Universe | AddressScope::Site);
    if !is_usable || !is_global {
        return None;
    }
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
    IpNet::new(local.or(local_or_peer)?, header.prefix_len).ok()
}

/// `None` for a link-local destination.
fn route_destination(route: &RouteMessage) -> Option<IpNet> {
    let destination = route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(RouteAddress::Inet(ip)) => Some(IpAddr::from(*ip)),
        RouteAttribute::Destination(RouteAddress::Inet6(ip)) if !ip.is_unicast_link_local() => Some((*ip).into()),
        _ => None,
    });
    IpNet::new(destination?, route.header.destination_prefix_length).ok()
}
