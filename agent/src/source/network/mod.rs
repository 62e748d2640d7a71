//! The node's links, addresses and local routes, followed over netlink.

mod messages;

mod inventory;

use std::{convert::Infallible, time::Duration};

use anyhow::Context;
use futures_util::{FutureExt, StreamExt};
use inventory::{Inventory, Outdated};
use rtnetlink::{
    MulticastGroup,
    packet_core::NetlinkPayload,
    packet_route::{RouteNetlinkMessage, route::RouteType},
};
use tokio::time::sleep;
use tracing::debug;

use super::Inputs;
use crate::model::{Input, Network};

/// Changes come in bursts, and one report after each burst is enough.
const DEBOUNCE: Duration = Duration::from_millis(50);

/// Sends the node's network at once, and again after every change. It fails if the first dump does.
pub async fn watch(inputs: Inputs) -> anyhow::Result<Infallible> {
    use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Link};
    let groups = [Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route];
    let (connection, _handle, events) = rtnetlink::new_multicast_connection(&groups).context("cannot open netlink")?;
    tokio::spawn(connection);
    // A node may have thousands of routes to pods, which are ignored.
    let mut events = events.filter(|(message, _)| {
        std::future::ready(match &message.payload {
            NetlinkPayload::InnerMessage(
                RouteNetlinkMessage::NewRoute(route) | RouteNetlinkMessage::DelRoute(route),
            ) => route.header.kind == RouteType::Local,
            _ => true,
        })
    });

    let (mut inventory, mut outdated, mut reported) = (Inventory::default(), Outdated::All, None);
    loop {
        if let Err(error) = inventory.refresh(outdated).await {
            if reported.is_none() {
                return Err(error.context("cannot list the node's interfaces"));
            }
            debug!(%error, "listing the node's interfaces again");
            sleep(Duration::from_secs(1)).await;
            continue;
        }
        let network = inventory.network();
        if reported.as_ref() != Some(&network) {
            inputs.send(Input::Network(reported.insert(network).clone())).await;
        }

        let first = events.next().await.context("netlink has closed")?;
        sleep(DEBOUNCE).await;
        let burst = [first].into_iter().chain(std::iter::from_fn(|| events.next().now_or_never().flatten()));
        outdated = burst.fold(Outdated::Nothing, |outdated, (message, _)| match &message.payload {
            NetlinkPayload::InnerMessage(notice) if outdated < Outdated::All => outdated.max(inventory.apply(notice)),
            // Such as the notice that messages were lost.
            _ => Outdated::All,
        });
    }
}

/// Dumps the node's network once.
pub async fn read() -> anyhow::Result<Network> {
    let mut inventory = Inventory::default();
    inventory.refresh(Outdated::All).await?;
    Ok(inventory.network())
}
