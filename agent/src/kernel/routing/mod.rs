//! The node's policy rules and routes, and where they send a reply: unmarked TCP, sent by the node itself as root.

mod dump;

use std::{
    collections::{BTreeSet, HashMap},
    io,
    iter::successors,
    net::IpAddr,
};

use ipnet::IpNet;
use nodepulse_common::{layout::IpVersion, route::Exit};
use rtnetlink::packet_route::{
    AddressFamily, IpProtocol,
    route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteMetric, RouteNextHopFlags, RouteType},
    rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage},
};

const ALL_TABLES: u32 = 0;
const MAIN_TABLE: u32 = 254;
/// Holds the node's own addresses, which no load balancer has.
const LOCAL_TABLE: u32 = 255;
const LOOPBACK: u32 = 1;

/// A policy rule, as `ip rule` lists them.
struct Rule {
    priority: u32,
    from: IpNet,
    to: IpNet,
    /// Whether its selectors other than addresses and ports match a reply.
    matches_reply: bool,
    selects_ports: bool,
    inverted: bool,
    /// It is the `l3mdev` rule, which the kernel adds with the first VRF.
    for_vrfs: bool,
    action: Action,
}

enum Action {
    /// Routes with a prefix shorter than `min_prefix_len` are not taken.
    Lookup {
        table: u32,
        min_prefix_len: u32,
    },
    Goto(u32),
    Nothing,
    Refuse,
}

struct Route {
    /// IPv6 routes can be for some sources only.
    from: IpNet,
    metric: u32,
    /// `None` sends the search on to the next rule.
    exit: Option<Exit>,
}

/// The routing of one IP family.
pub(super) struct Routing {
    /// The range of all the family's addresses.
    everywhere: IpNet,
    rules: Vec<Rule>,
    /// By table and destination.
    routes: HashMap<(u32, IpNet), Vec<Route>>,
    /// The addresses in VRFs, each with its interface's index.
    pub vrf_addresses: Vec<(IpNet, u32)>,
}

impl Routing {
    /// Reads the rules. The routes, which can be very many, are read only if `with_routes` is set or there is a VRF.
    pub fn read(version: IpVersion, with_routes: bool) -> io::Result<Self> {
        let family = if version == IpVersion::V4 { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let mut routing = Self::from_rules(version, &dump::rules(family)?);

        let has_vrfs = routing.rules.iter().any(|rule| rule.for_vrfs);
        // The `l3mdev` rule names no table.
        let tables = match (has_vrfs, with_routes) {
            (true, _) => BTreeSet::from([ALL_TABLES]),
            (false, true) => routing.tables(),
            (false, false) => BTreeSet::new(),
        };
        for table in tables {
            dump::routes(family, table)?.iter().for_each(|route| routing.add_route(route, has_vrfs));
        }
        Ok(routing)
    }

    /// A routing with these rules and no routes yet. Without any rule, the main table is used for everything.
    pub fn from_rules(version: IpVersion, messages: &[RuleMessage]) -> Self {
        let everywhere =
            if version == IpVersion::V4 { IpNet::V4(Default::default()) } else { IpNet::V6(Default::default()) };
        let mut rules: Vec<_> = messages.iter().map(|message| Rule::parse(message, everywhere)).collect();
        if rules.is_empty() {
            rules.push(Rule::lookup(MAIN_TABLE, everywhere));
        }
        Self { everywhere, rules, routes: HashMap::new(), vrf_addresses: Vec::new() }
    }

    /// The tables that a reply may be looked up in. In IPVS mode the local one has a route for every Service.
    fn tables(&self) -> BTreeSet<u32> {
        let named = self.rules.iter().filter_map(|rule| match rule.action {
            Action::Lookup { table, .. } => Some(table),
            _ => None,
        });
        named.filter(|table| *table != LOCAL_TABLE).collect()
    }

    /// The ranges of sources that the routing tells apart. An address is routed as the narrowest that holds it is.
    pub fn sources(&self) -> BTreeSet<IpNet> {
        let of_routes = self.routes.values().flatten().map(|route| route.from);
        self.rules.iter().map(|rule| rule.from).chain(of_routes).chain([self.everywhere]).collect()
    }

    /// The ranges of destinations that the routing tells apart.
    pub fn destinations(&self) -> BTreeSet<IpNet> {
        let of_routes = self.routes.keys().map(|(_, to)| *to);
        self.rules.iter().map(|rule| rule.to).chain(of_routes).chain([self.everywhere]).collect()
    }

    /// Where replies leave that go from one of the [`Routing::sources`] to one of the [`Routing::destinations`]. Where
    /// that depends on their ports, it is left to the stack.
    pub fn exit(&self, from: IpNet, to: IpNet) -> Exit {
        let [if_ports_match, otherwise] = [true, false].map(|ports_match| self.follow_rules(from, to, ports_match));
        if if_ports_match == otherwise { otherwise } else { Exit::CLOSED }
    }

    fn follow_rules(&self, from: IpNet, to: IpNet, ports_match: bool) -> Exit {
        let mut min_priority = 0;
        for rule in &self.rules {
            let others_match = rule.matches_reply && (ports_match || !rule.selects_ports);
            let selected = others_match && rule.from.contains(&from) && rule.to.contains(&to);
            if rule.priority < min_priority || selected == rule.inverted {
                continue;
            }
            match rule.action {
                Action::Lookup { table, min_prefix_len } => match self.best_route(table, from, to) {
                    Some((len, exit)) if u32::from(len) >= min_prefix_len => return exit,
                    _ => {}
                },
                Action::Goto(priority) => min_priority = priority,
                Action::Nothing => {}
                Action::Refuse => break,
            }
        }
        Exit::CLOSED
    }

    /// The prefix length and the exit of a table's best route.
    fn best_route(&self, table: u32, from: IpNet, to: IpNet) -> Option<(u8, Exit)> {
        let (len, best) = successors(Some(to), IpNet::supernet).find_map(|prefix| {
            let usable = self.routes.get(&(table, prefix))?.iter().filter(|route| route.from.contains(&from));
            let best = usable.min_by_key(|route| (std::cmp::Reverse(route.from.prefix_len()), route.metric))?;
            Some((prefix.prefix_len(), best))
        })?;
        Some((len, best.exit?))
    }

    /// Adds a route from a dump, unless no reply can take it.
    fn add_route(&mut self, message: &RouteMessage, has_vrfs: bool) {
        let header = &message.header;
        let mut table = u32::from(header.table);
        let mut from = self.everywhere;
        let mut to = self.everywhere;
        let mut metric = 0;
        let mut exit = Exit { link: 0, mtu: u16::MAX, on_link: 1 };
        let mut is_plain = header.kind == RouteType::Unicast;
        let range = |address: &RouteAddress, len| match address {
            RouteAddress::Inet(ip) => IpNet::new((*ip).into(), len).ok(),
            RouteAddress::Inet6(ip) => IpNet::new((*ip).into(), len).ok(),
            _ => None,
        };
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Table(id) => table = *id,
                RouteAttribute::Source(ip) => from = range(ip, header.source_prefix_length).unwrap_or(from),
                RouteAttribute::Destination(ip) => to = range(ip, header.destination_prefix_length).unwrap_or(to),
                RouteAttribute::Priority(priority) => metric = *priority,
                RouteAttribute::Oif(index) => exit.link = *index,
                RouteAttribute::Gateway(_) | RouteAttribute::Via(_) => exit.on_link = 0,
                // Each of the paths is as good as any other.
                RouteAttribute::MultiPath(hops) => {
                    let alive = hops.iter().find(|hop| !hop.flags.contains(RouteNextHopFlags::Dead));
                    exit.link = alive.map_or(0, |hop| hop.interface_index);
                    exit.on_link = 0;
                }
                RouteAttribute::Metrics(metrics) => {
                    for metric in metrics {
                        if let RouteMetric::Mtu(mtu) = metric {
                            exit.mtu = u16::try_from(*mtu).unwrap_or(u16::MAX);
                        }
                    }
                }
                RouteAttribute::EncapType(_) => is_plain = false,
                _ => {}
            }
        }

        // A VRF keeps its own addresses in its own table.
        if has_vrfs && header.kind == RouteType::Local && table != LOCAL_TABLE && exit.link != LOOPBACK {
            self.vrf_addresses.push((to, exit.link));
        }
        if table != LOCAL_TABLE && header.tos == 0 && !header.flags.intersects(RouteFlags::Dead | RouteFlags::Cloned) {
            let exit = if header.kind == RouteType::Throw {
                None
            } else if is_plain {
                Some(exit)
            } else {
                Some(Exit::CLOSED)
            };
            self.routes.entry((table, to.trunc())).or_default().push(Route { from: from.trunc(), metric, exit });
        }
    }
}

impl Rule {
    /// A rule that sends everything to one table.
    fn lookup(table: u32, everywhere: IpNet) -> Self {
        Self {
            priority: 0,
            from: everywhere,
            to: everywhere,
            matches_reply: true,
            selects_ports: false,
            inverted: false,
            for_vrfs: false,
            action: Action::Lookup { table, min_prefix_len: 0 },
        }
    }

    fn parse(message: &RuleMessage, everywhere: IpNet) -> Self {
        let header = &message.header;
        let mut table = u32::from(header.table);
        let mut min_prefix_len = 0;
        let mut goto = 0;
        let mut mark = 0;
        let mut mask = u32::MAX;
        let mut rule = Self::lookup(table, everywhere);
        let range = |ip: &IpAddr, len| IpNet::new(*ip, len).map_or(everywhere, |range| range.trunc());
        for attribute in &message.attributes {
            match attribute {
                RuleAttribute::Priority(priority) => rule.priority = *priority,
                RuleAttribute::Source(ip) => rule.from = range(ip, header.src_len),
                RuleAttribute::Destination(ip) => rule.to = range(ip, header.dst_len),
                RuleAttribute::Table(id) => table = *id,
                RuleAttribute::Goto(priority) => goto = *priority,
                // "None" is written as -1.
                RuleAttribute::SuppressPrefixLen(len) => min_prefix_len = len.wrapping_add(1),
                RuleAttribute::FwMark(value) => mark = *value,
                RuleAttribute::FwMask(value) => mask = *value,
                RuleAttribute::Iifname(name) => rule.matches_reply &= name == "lo",
                RuleAttribute::IpProtocol(protocol) => rule.matches_reply &= *protocol == IpProtocol::Tcp,
                RuleAttribute::UidRange(users) => rule.matches_reply &= users.start == 0,
                RuleAttribute::Oifname(_) | RuleAttribute::TunId(_) => rule.matches_reply = false,
                RuleAttribute::L3MDev(for_vrfs) => rule.for_vrfs = *for_vrfs,
                RuleAttribute::SourcePortRange(_) | RuleAttribute::DestinationPortRange(_) => rule.selects_ports = true,
                _ => {}
            }
        }
        rule.matches_reply &= mark & mask == 0 && header.tos == 0 && !rule.for_vrfs;
        rule.inverted = header.flags.contains(RuleFlags::Invert);
        rule.action = match header.action {
            RuleAction::ToTable => Action::Lookup { table, min_prefix_len },
            RuleAction::Goto if !header.flags.contains(RuleFlags::Unresolved) => Action::Goto(goto),
            RuleAction::Goto | RuleAction::Nop => Action::Nothing,
            _ => Action::Refuse,
        };
        rule
    }
}

#[cfg(test)]
mod tests;
