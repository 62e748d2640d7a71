//! A copy of the node's network. In IPVS mode that has an address and a route for every Service, so it is dumped once and
//! then kept up to date by the kernel's notices.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, Ipv6Addr},
};

use futures_util::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::{
    Handle, RouteMessageBuilder,
    packet_route::{
        RouteNetlinkMessage::{self, DelAddress, DelLink, DelRoute, NewAddress, NewLink, NewRoute},
        route::{RouteProtocol, RouteType},
    },
};

use super::messages::{self, LOCAL_TABLE};
use crate::model::{IPVS_LINK, Link, Network};

#[derive(Default)]
pub struct Inventory {
    /// Without their addresses.
    links: Vec<Link>,
    /// By the index of their link, in the kernel's order.
    addresses: BTreeMap<u32, Vec<IpNet>>,
    /// Each with the index of its link.
    local_routes: BTreeSet<(IpNet, u32)>,
}

/// What must be dumped again. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outdated {
    Nothing,
    Links,
    All,
}

impl Inventory {
    pub fn network(&self) -> Network {
        let with_addresses = |link: &Link| Link {
            addresses: self.addresses.get(&link.index).cloned().unwrap_or_default(),
            ..link.clone()
        };
        let mut local_routes: Vec<_> = self.local_routes.iter().map(|(destination, _)| *destination).collect();
        local_routes.dedup();
        Network { links: self.links.iter().map(with_addresses).collect(), local_routes }
    }

    /// Applies a notice, and says what that leaves unknown.
    pub fn apply(&mut self, notice: &RouteNetlinkMessage) -> Outdated {
        match notice {
            // Elsewhere a route may be there twice, or go with an address and without a notice.
            DelRoute(route) if messages::local_route(route).is_some_and(|(_, link)| !self.is_of_ipvs(link)) => {
                return Outdated::All;
            }
            NewAddress(message) | DelAddress(message) => {
                let is_there = matches!(notice, NewAddress(_)) && messages::is_usable_and_global(message);
                if let Some(address) = messages::address(message) {
                    self.set_address(message.header.index, address, is_there);
                }
            }
            NewRoute(route) => self.local_routes.extend(messages::local_route(route)),
            DelRoute(route) => drop(messages::local_route(route).map(|route| self.local_routes.remove(&route))),
            // A link that goes down can lose its routes without a notice.
            NewLink(link) | DelLink(link) if self.local_routes.iter().any(|(_, index)| *index == link.header.index) => {
                return Outdated::All;
            }
            _ => return Outdated::Links,
        }
        Outdated::Nothing
    }

    fn is_of_ipvs(&self, link: u32) -> bool {
        self.links.iter().any(|own| own.index == link && own.name == IPVS_LINK)
    }

    fn set_address(&mut self, link: u32, address: IpNet, is_there: bool) {
        let addresses = self.addresses.entry(link).or_default();
        if !is_there {
            addresses.retain(|other| *other != address);
        } else if !addresses.contains(&address) {
            addresses.push(address);
        }
        if addresses.is_empty() {
            self.addresses.remove(&link);
        }
    }

    pub async fn refresh(&mut self, outdated: Outdated) -> anyhow::Result<()> {
        if outdated == Outdated::Nothing {
            return Ok(());
        }
        // Strict checking makes the kernel leave out the routes of other tables.
        let (connection, handle, _) = rtnetlink::new_connection_with_strict_check()?;
        tokio::select! {
            dumped = self.dump(&handle, outdated) => dumped,
            () = connection => anyhow::bail!("netlink has closed"),
        }
    }

    async fn dump(&mut self, handle: &Handle, outdated: Outdated) -> anyhow::Result<()> {
        self.links = handle.link().get().execute().map_ok(messages::link).try_collect().await?;
        if outdated == Outdated::Links {
            return Ok(());
        }

        self.addresses.clear();
        let mut dumped = handle.address().get().execute();
        while let Some(message) = dumped.try_next().await? {
            if messages::is_usable_and_global(&message) {
                self.addresses.entry(message.header.index).or_default().extend(messages::address(&message));
            }
        }

        self.local_routes.clear();
        let v4 = RouteMessageBuilder::<Ipv4Addr>::new().table_id(LOCAL_TABLE.into()).build();
        let v6 = RouteMessageBuilder::<Ipv6Addr>::new().table_id(LOCAL_TABLE.into()).build();
        for mut filter in [v4, v6] {
            filter.header.kind = RouteType::Local;
            filter.header.protocol = RouteProtocol::Unspec;
            let mut dumped = handle.route().get(filter).execute();
            // Errors are skipped: the kernel gives one for an IP family that the node lacks.
            while let Some(route) = dumped.next().await {
                self.local_routes.extend(route.ok().as_ref().and_then(messages::local_route));
            }
        }
        Ok(())
    }
}
