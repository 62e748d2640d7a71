//! Keeping the programs' copy of the node's routing current.
//!
//! It holds only what they cannot ask the kernel: the routes of a family that the node does not forward, and which
//! addresses are in a VRF. On most Kubernetes nodes it is therefore empty.

use std::{collections::HashMap, fs, hash::Hash, io};

use anyhow::{Context, ensure};
use aya::maps::{LpmTrie, Map, lpm_trie::Key};
use ipnet::IpNet;
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use nodepulse_common::{
    layout::{IpVersion, Source},
    route::{Exit, MAX_ROUTES, Origin, Peer},
};
use tracing::warn;

use super::{Programs, maps::Record, routing::Routing};

/// All that can change a route. A link that goes down, for one, takes its IPv4 routes along without a word on them.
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
/// Bytes of news that the kernel keeps for us. Only whether there is any matters, and an overflow says that too.
const BACKLOG: libc::c_int = 4096;

/// The entries of a trie, by prefix length and data.
type Entries<K, V> = HashMap<(u32, K), V>;

pub(super) struct RouteCopy {
    news: Socket,
    is_current: bool,
    complained: bool,
    origins: Entries<Source, Origin>,
    exits: Entries<Peer, Exit>,
}

impl RouteCopy {
    pub fn new() -> io::Result<Self> {
        let mut news = Socket::new(NETLINK_ROUTE)?;
        news.bind_auto()?;
        news.set_non_blocking(true)?;
        news.set_rx_buf_sz(BACKLOG)?;
        GROUPS.into_iter().try_for_each(|group| news.add_membership(group))?;
        Ok(Self { news, is_current: false, complained: false, origins: Entries::new(), exits: Entries::new() })
    }

    /// Copies the routing again if it has changed. After a failure the next call tries again.
    pub fn refresh(&mut self, programs: &mut Programs) {
        // More news than this means that it keeps coming, and the rest can wait.
        for _ in 0..BACKLOG {
            match self.news.recv_from_full() {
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
            self.complain(&error);
        }
    }

    fn copy(&mut self, programs: &mut Programs) -> anyhow::Result<()> {
        let (mut origins, mut exits) = (Entries::new(), Entries::new());
        for version in [IpVersion::V4, IpVersion::V6] {
            let forwards = forwards(version);
            let routing = Routing::read(version, !forwards).context("cannot list the rules and routes")?;
            if !forwards && let Err(error) = add_views(&routing, version, &mut origins, &mut exits) {
                self.complain(&error);
            }
            let in_vrf = |&(address, vrf_link): &(IpNet, u32)| (origin_key(address), Origin { view: 0, vrf_link });
            origins.extend(routing.vrf_addresses.iter().map(in_vrf));
        }
        write(programs.map("np_exits")?, &mut self.exits, exits)?;
        write(programs.map("np_origins")?, &mut self.origins, origins)
    }

    fn complain(&mut self, error: &anyhow::Error) {
        if !std::mem::replace(&mut self.complained, true) {
            warn!("replies may leave by the interface that their probe came in on, whatever the routes say: {error:#}");
        }
    }
}

/// Whether the kernel gives the programs this family's routes. They ask in the name of the loopback interface.
fn forwards(version: IpVersion) -> bool {
    let family = if version == IpVersion::V4 { "ipv4" } else { "ipv6" };
    fs::read_to_string(format!("/proc/sys/net/{family}/conf/lo/forwarding")).is_ok_and(|value| value.trim() != "0")
}

/// Adds the exit for every destination, as each range of sources sees it.
fn add_views(
    routing: &Routing,
    version: IpVersion,
    origins: &mut Entries<Source, Origin>,
    exits: &mut Entries<Peer, Exit>,
) -> anyhow::Result<()> {
    let (sources, destinations) = (routing.sources(), routing.destinations());
    // Each family has half of the room, and the old entries stay until the new ones are in.
    let room = MAX_ROUTES as usize / 4;
    ensure!(sources.len() * destinations.len() <= room, "forwarding is off, and there are over {room} routes to copy");
    // Odd numbers for one family and even ones for the other, so that a change in one leaves the other alone.
    let views = (if version == IpVersion::V4 { 1 } else { 2 }..).step_by(2);
    for (view, from) in views.zip(sources) {
        origins.insert(origin_key(from), Origin { view, vrf_link: 0 });
        for to in &destinations {
            let key = (Peer::VIEW_BITS + u32::from(to.prefix_len()), Peer { view, address: to.network().into() });
            exits.insert(key, routing.exit(from, *to));
        }
    }
    Ok(())
}

fn origin_key(range: IpNet) -> (u32, Source) {
    let source = Source::new(IpVersion::of(range.addr()), range.network().into());
    (Source::FAMILY_BITS + u32::from(range.prefix_len()), source)
}

/// Changes a trie from what it has `held` to what is `wanted`.
fn write<K, V>(map: &mut Map, held: &mut Entries<K, V>, wanted: Entries<K, V>) -> anyhow::Result<()>
where
    K: bytemuck::Pod + Eq + Hash,
    V: bytemuck::Pod + Eq,
{
    let mut trie = LpmTrie::<_, Record<K>, Record<V>>::try_from(map)?;
    for (&(len, data), value) in &wanted {
        if held.get(&(len, data)) != Some(value) {
            trie.insert(&Key::new(len, Record(data)), Record(*value), 0)?;
            held.insert((len, data), *value);
        }
    }
    for ((len, data), _) in held.extract_if(|key, _| !wanted.contains_key(key)) {
        trie.remove(&Key::new(len, Record(data)))?;
    }
    Ok(())
}
