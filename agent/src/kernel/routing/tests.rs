use rtnetlink::packet_route::rule::RulePortRange;

use super::*;

const OTHER_TABLE: u32 = 100;

fn range(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn route(table: u32, to: &str, link: u32) -> RouteMessage {
    let to: ipnet::Ipv4Net = to.parse().unwrap();
    let mut message = RouteMessage::default();
    message.header.kind = RouteType::Unicast;
    message.header.destination_prefix_length = to.prefix_len();
    message.attributes = vec![
        RouteAttribute::Table(table),
        RouteAttribute::Destination(RouteAddress::Inet(to.addr())),
        RouteAttribute::Oif(link),
    ];
    message
}

fn rule(priority: u32, table: u32, selectors: Vec<RuleAttribute>) -> RuleMessage {
    let mut message = RuleMessage::default();
    message.header.action = RuleAction::ToTable;
    message.attributes = vec![RuleAttribute::Priority(priority), RuleAttribute::Table(table)];
    message.attributes.extend(selectors);
    message
}

fn routing(rules: &[RuleMessage], routes: &[RouteMessage]) -> Routing {
    let mut routing = Routing::from_rules(IpVersion::V4, rules);
    for route in routes {
        routing.add_route(route, false);
    }
    routing
}

/// One rule in front of the main table. The default route is by interface 2 there, and by 3 in [`OTHER_TABLE`].
fn with_rule(first: RuleMessage) -> Routing {
    let routes = [route(MAIN_TABLE, "0.0.0.0/0", 2), route(OTHER_TABLE, "0.0.0.0/0", 3)];
    routing(&[first, rule(32766, MAIN_TABLE, Vec::new())], &routes)
}

fn exit_to(routing: &Routing, to: &str) -> Exit {
    routing.exit(range("0.0.0.0/0"), range(to))
}

#[test]
fn the_longest_prefix_wins_and_then_the_lowest_metric() {
    let mut costly = route(MAIN_TABLE, "10.0.0.0/8", 4);
    costly.attributes.push(RouteAttribute::Priority(100));
    let routing = routing(&[], &[route(MAIN_TABLE, "0.0.0.0/0", 2), costly, route(MAIN_TABLE, "10.0.0.0/8", 3)]);
    assert_eq!(exit_to(&routing, "10.1.0.0/16").link, 3);
    assert_eq!(exit_to(&routing, "192.0.2.0/24").link, 2);
    assert_eq!(routing.destinations(), BTreeSet::from([range("0.0.0.0/0"), range("10.0.0.0/8")]));
}

#[test]
fn an_exit_has_its_routes_mtu_and_says_whether_there_is_a_gateway() {
    let mut far = route(MAIN_TABLE, "0.0.0.0/0", 2);
    far.attributes.push(RouteAttribute::Gateway(RouteAddress::Inet([10, 0, 0, 1].into())));
    far.attributes.push(RouteAttribute::Metrics(vec![RouteMetric::Mtu(1400)]));
    let routing = routing(&[], &[far, route(MAIN_TABLE, "10.0.0.0/8", 2)]);
    assert_eq!(exit_to(&routing, "0.0.0.0/0"), Exit { link: 2, mtu: 1400, on_link: 0 });
    assert_eq!(exit_to(&routing, "10.0.0.0/8"), Exit { link: 2, mtu: u16::MAX, on_link: 1 });
}

#[test]
fn a_blackhole_closes_the_way_and_a_throw_goes_on_to_the_next_rule() {
    for (kind, link) in [(RouteType::BlackHole, Exit::CLOSED.link), (RouteType::Throw, 2)] {
        let mut special = route(OTHER_TABLE, "10.0.0.0/8", 4);
        special.header.kind = kind;
        let mut routing = with_rule(rule(1, OTHER_TABLE, Vec::new()));
        routing.add_route(&special, false);
        assert_eq!(exit_to(&routing, "10.0.0.0/8").link, link, "{kind:?}");
    }
}

#[test]
fn a_rule_for_some_sources_applies_to_them_alone() {
    let mut first = rule(1, OTHER_TABLE, vec![RuleAttribute::Source(IpAddr::from([10, 0, 0, 0]))]);
    first.header.src_len = 8;
    let routing = with_rule(first);
    assert_eq!(routing.sources(), BTreeSet::from([range("0.0.0.0/0"), range("10.0.0.0/8")]));
    assert_eq!(routing.exit(range("10.0.0.0/8"), range("0.0.0.0/0")).link, 3);
    assert_eq!(exit_to(&routing, "0.0.0.0/0").link, 2);
}

#[test]
fn a_rule_for_marked_packets_applies_only_if_it_is_inverted() {
    let mut first = rule(1, OTHER_TABLE, vec![RuleAttribute::FwMark(1)]);
    assert_eq!(exit_to(&with_rule(first.clone()), "0.0.0.0/0").link, 2);
    first.header.flags = RuleFlags::Invert;
    assert_eq!(exit_to(&with_rule(first), "0.0.0.0/0").link, 3);
}

#[test]
fn a_suppressed_default_route_is_passed_over() {
    let routing = with_rule(rule(1, OTHER_TABLE, vec![RuleAttribute::SuppressPrefixLen(0)]));
    assert_eq!(exit_to(&routing, "0.0.0.0/0").link, 2);
    let routing = with_rule(rule(1, OTHER_TABLE, vec![RuleAttribute::SuppressPrefixLen(u32::MAX)]));
    assert_eq!(exit_to(&routing, "0.0.0.0/0").link, 3);
}

#[test]
fn an_exit_that_depends_on_ports_is_left_to_the_stack() {
    let ports = || vec![RuleAttribute::SourcePortRange(RulePortRange { start: 30000, end: 32767 })];
    assert_eq!(exit_to(&with_rule(rule(1, OTHER_TABLE, ports())), "0.0.0.0/0"), Exit::CLOSED);
    assert_eq!(exit_to(&with_rule(rule(1, MAIN_TABLE, ports())), "0.0.0.0/0").link, 2);
}
