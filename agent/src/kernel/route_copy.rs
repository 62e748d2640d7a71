//! Keeping the programs' copy of the node's routing current.
//!
//! It holds only what they cannot ask the kernel: the routes of a family that the node does not forward, and which
//! addresses are in a VRF. On most Kubernetes nodes it is therefore empty.

use std::{collections::HashMap, fs, hash::Hash, io};

use anyhow::{Context, ensure};
use aya::maps::{LpmTrie, Map};
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use nodepulse_common::{
    layout::{IpVersion, Source},
    route::{Exit, MAX_ROUTES, Origin, Peer},
};
use tracing::warn;

use super::{
    Programs,
    plain::Plain,
    routing::Routing,
    trie::{TrieKey, peer_key, source_key},
};

/// The netlink groups for all that can change a route. A link that goes down, for one, loses its IPv4 routes with no
/// notification about them.
const GROUPS: [u32; 9] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV4_NETCONF,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_IPV6_NETCONF,
    libc::RTNLGRP_NEXTHOP,
];
/// Bytes of notifications that the kernel queues for us. Only whether there are any matters, and an overflow says that
/// too.
const BACKLOG: libc::c_int = 4096;

/// The entries of a trie.
type Entries<K, V> = HashMap<TrieKey<K>, V>;

/// Follows the node's routing, and writes it to the two tries that [`nodepulse_common::route`] describes.
pub(super) struct RouteCopy {
    notifications: Socket,
    is_current: bool,
    warned: bool,
    origins: Entries<Source, Origin>,
    exits: Entries<Peer, Exit>,
}

impl RouteCopy {
    pub fn new() -> io::Result<Self> {
        let mut notifications = Socket::new(NETLINK_ROUTE)?;
        notifications.bind_auto()?;
        notifications.set_non_blocking(true)?;
        notifications.set_rx_buf_sz(BACKLOG)?;
        GROUPS.into_iter().try_for_each(|group| notifications.add_membership(group))?;
        Ok(Self { notifications, is_current: false, warned: false, origins: Entries::new(), exits: Entries::new() })
    }

    /// Copies the routing again if it has changed. After a failure the next call tries again.
    pub fn refresh(&mut self, programs: &mut Programs) {
        // More notifications than this means that they keep coming, and the rest can wait.
        for _ in 0..BACKLOG {
            match self.notifications.recv_from_full() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                _ => self.is_current = false,
            }
        }
        if self.is_current {
            return;
        }
        let result = self.copy(programs);
        self.is_current = result.is_ok();
        if let Err(error) = result {
            self.warn_once(&error);
        }
    }

    fn copy(&mut self, programs: &mut Programs) -> anyhow::Result<()> {
        let mut origins = Entries::new();
        let mut exits = Entries::new();
        for version in [IpVersion::V4, IpVersion::V6] {
            let forwards = forwards(version);
            let routing = Routing::read(version, !forwards).context("cannot list the rules and routes")?;
            if !forwards && let Err(error) = add_views(&routing, version, &mut origins, &mut exits) {
                self.warn_once(&error);
            }
            for &(address, vrf_link) in &routing.vrf_addresses {
                origins.insert(source_key(address), Origin { view: 0, vrf_link });
            }
        }
        write(programs.map("np_exits")?, &mut self.exits, exits)?;
        write(programs.map("np_origins")?, &mut self.origins, origins)
    }

    fn warn_once(&mut self, error: &anyhow::Error) {
        if !self.warned {
            self.warned = true;
            warn!(
                "replies may leave by the interface that their health check came in on, whatever the routes say: {error:#}"
            );
        }
    }
}

/// Whether the kernel gives the programs this family's routes. They ask in the name of the loopback interface.
fn forwards(version: IpVersion) -> bool {
    let family = if version == IpVersion::V4 { "ipv4" } else { "ipv6" };
    fs::read_to_string(format!("/proc/sys/net/{family}/conf/lo/forwarding")).is_ok_and(|value| value.trim() != "0")
}

/// Adds a view for each range of sources: a number in `origins`, and under that number the exit for every destination.
fn add_views(
    routing: &Routing,
    version: IpVersion,
    origins: &mut Entries<Source, Origin>,
    exits: &mut Entries<Peer, Exit>,
) -> anyhow::Result<()> {
    let sources = routing.sources();
    let destinations = routing.destinations();
    // Each family has half of the room, and the old entries stay until the new ones are in.
    let room = MAX_ROUTES as usize / 4;
    ensure!(sources.len() * destinations.len() <= room, "forwarding is off, and there are over {room} routes to copy");
    // Odd numbers for one family and even ones for the other, so that a change in one leaves the other alone.
    let first_view: u32 = if version == IpVersion::V4 { 1 } else { 2 };
    let views = (first_view..).step_by(2);
    for (view, from) in views.zip(sources) {
        origins.insert(source_key(from), Origin { view, vrf_link: 0 });
        for to in &destinations {
            exits.insert(peer_key(view, *to), routing.exit(from, *to));
        }
    }
    Ok(())
}

/// Changes a trie from what it has `held` to what is `wanted`.
fn write<K, V>(map: &mut Map, held: &mut Entries<K, V>, wanted: Entries<K, V>) -> anyhow::Result<()>
where
    K: bytemuck::Pod + Eq + Hash,
    V: bytemuck::Pod + Eq,
{
    let mut trie = LpmTrie::<_, Plain<K>, Plain<V>>::try_from(map)?;
    for (key, value) in &wanted {
        if held.get(key) != Some(value) {
            trie.insert(&key.to_aya(), Plain(*value), 0)?;
            held.insert(*key, *value);
        }
    }
    for (key, _) in held.extract_if(|key, _| !wanted.contains_key(key)) {
        trie.remove(&key.to_aya())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_families_have_views_of_their_own_and_neither_has_view_zero() {
        let mut origins = Entries::new();
        let mut exits = Entries::new();
        for (version, everywhere, view) in [(IpVersion::V4, "0.0.0.0/0", 1), (IpVersion::V6, "::/0", 2)] {
            add_views(&Routing::from_rules(version, &[]), version, &mut origins, &mut exits).unwrap();
            let everywhere: ipnet::IpNet = everywhere.parse().unwrap();
            assert_eq!(origins[&source_key(everywhere)], Origin { view, vrf_link: 0 });
            assert_eq!(exits[&peer_key(view, everywhere)], Exit::CLOSED);
        }
        assert_eq!(origins.len(), 2);
        assert_eq!(exits.len(), 2);
    }
}
