//! Where health ports are answered, and when their number is another Service's too.

use std::net::IpAddr;

use super::{action::PortAction, claim::WhyLeft, conflict::Conflict, *};

fn ips(list: &str) -> Vec<IpAddr> {
    list.split_whitespace().map(|ip| ip.parse().unwrap()).collect()
}

/// A card with these addresses, on a node to which the `routed` ones are delivered too.
fn network(addresses: &str, routed: &str) -> Network {
    let link = Link {
        index: 2,
        name: "eth0".into(),
        kind: LinkKind::Nic,
        ethernet: true,
        enslaved: false,
        virtio: false,
        addresses: ips(addresses).into_iter().map(Into::into).collect(),
    };
    Network {
        links: vec![link],
        local_routes: [ips(addresses), ips(routed)].concat().into_iter().map(Into::into).collect(),
    }
}

const ADDRESSES: &str = "192.0.2.1 192.0.2.2 2001:db8::1";

/// A node whose Node names its second address, with this `--node-port-addresses`.
fn narrowed(rules: &str) -> World {
    let mut world = World::new(Mode::Standalone);
    world.state.settings.node_port_addresses = rules.split_whitespace().map(|rule| rule.parse().unwrap()).collect();
    world.apply(Input::Network(network(ADDRESSES, "")));
    world.sync(1, "");
    world.set_node(Node { addresses: ips("192.0.2.2"), ..node(&[]) });
    world
}

#[test]
fn node_port_addresses_narrows_only_the_families_that_it_mentions() {
    let nodes_own_first = "192.0.2.2 192.0.2.1 2001:db8::1";
    for (rules, served, listened) in [
        ("", nodes_own_first, [None, None]),
        ("all 192.0.2.1/32", nodes_own_first, [None, None]),
        ("192.0.2.1/32", "192.0.2.1 2001:db8::1", [Some("192.0.2.1"), None]),
        ("primary", "192.0.2.2 2001:db8::1", [Some("192.0.2.2"), None]),
        ("localhost 192.0.2.1/32", "192.0.2.1", [Some("192.0.2.1 127.0.0.1"), Some("::1")]),
    ] {
        let state = narrowed(rules).state;
        assert_eq!(state.addresses.served().unwrap()[..], ips(served), "{rules}");
        assert_eq!(
            Family::ALL.map(|family| state.listen_addresses(family)),
            listened.map(|list| list.map(ips)),
            "{rules}"
        );
    }
}

#[test]
fn the_primary_address_is_not_guessed() {
    let mut world = World::new(Mode::Standalone);
    world.state.settings.node_port_addresses = vec![NodePortAddresses::Primary];
    world.apply(Input::Network(network(ADDRESSES, "")));
    assert_eq!(world.state.addresses.served(), None, "the Node is yet to be read");
    world.sync(1, "");
    assert_eq!(world.state.addresses.served().unwrap()[..], ips(""), "the Node names no address");
}

#[test]
fn the_proxy_is_asked_at_the_nodes_own_address_first_and_at_four_at_most() {
    let mut world = narrowed("");
    assert_eq!(world.state.proxy_addresses(Family::V4), ips("192.0.2.2 192.0.2.1"));
    assert_eq!(world.state.proxy_addresses(Family::V6), ips("2001:db8::1"));
    world.apply(Input::Network(network("10.0.1.1 10.0.1.2 10.0.1.3 10.0.1.4 10.0.1.5", "")));
    assert_eq!(world.state.proxy_addresses(Family::V4), ips("10.0.1.1 10.0.1.2 10.0.1.3 10.0.1.4"));
}

#[test]
fn a_load_balancers_ip_is_answered_only_if_it_is_routed_here_and_is_not_the_nodes_own() {
    let mut world = World::new(Mode::Standalone);
    world.apply(Input::Network(network(ADDRESSES, "198.51.100.1 127.0.0.1 2001:db8::9")));
    let ingress = ips("198.51.100.1 198.51.100.2 192.0.2.1 127.0.0.1 2001:db8::9");
    assert_eq!(world.state.routed_here(&ingress, Family::V4), ips("198.51.100.1"));
}

#[test]
fn a_pods_link_touches_nothing_and_an_address_or_a_local_route_touches_all() {
    let mut world = narrowed("");
    let mut touches = |network| world.state.update([Input::Network(network)], world.now).plans;
    let mut with_pod = network(ADDRESSES, "");
    with_pod.links.push(Link { kind: LinkKind::Virtual, addresses: Vec::new(), ..with_pod.links[0].clone() });
    assert!(!touches(with_pod));
    assert!(touches(network(ADDRESSES, "198.51.100.1")));
    assert!(touches(network("192.0.2.1 192.0.2.2", "2001:db8::1 198.51.100.1")));
}

/// `web`, with the health port 30000 and the load-balancer IP 198.51.100.1, beside another Service.
fn beside(mode: Mode, name: &str, spec: &str) -> World {
    let local = "type: LoadBalancer, externalTrafficPolicy: Local";
    let text = format!(
        "kind: Service\nmetadata: {{name: web}}\nspec: {{{local}, healthCheckNodePort: 30000}}\n\
         status: {{loadBalancer: {{ingress: [{{ip: 198.51.100.1}}]}}}}\n---\n\
         kind: Service\nmetadata: {{name: {name}}}\nspec: {{{local}, {spec}}}"
    );
    let mut world = World::new(mode);
    world.apply(Input::Network(network(ADDRESSES, "")));
    world.apply(Input::ProxyHealth(Ok(true)));
    world.apply(Input::Synced(manifests::parse(text.as_bytes(), "here").unwrap()));
    world
}

#[test]
fn a_number_that_carries_other_traffic_is_never_captured() {
    let key = || "default/a".parse::<Key>().unwrap();
    for (spec, conflict, message) in [
        ("ports: [{port: 80, nodePort: 30000}]", Conflict::NodePort(key()), "a nodePort of default/a"),
        ("ports: [{port: 30000}], externalIPs: [192.0.2.1]", Conflict::Port(key()), "at the same address"),
        ("ports: [{port: 30000}], externalIPs: [198.51.100.1]", Conflict::Port(key()), "at the same address"),
        ("healthCheckNodePort: 30000", Conflict::HealthPort(key()), "the health port of default/a"),
    ] {
        let world = beside(Mode::BesideProxy, "a", spec);
        assert_eq!(world.assess().action, PortAction::LeaveToProxy(WhyLeft::Conflict(conflict.clone())), "{spec}");
        assert!(world.decide().problems[0].message.ends_with(message), "{spec}");

        let world = beside(Mode::Standalone, "a", spec);
        let listens = matches!(world.assess().action, PortAction::Listen(_));
        assert_eq!(listens, !matches!(conflict, Conflict::HealthPort(_)), "{spec}");
        assert_eq!((world.assess().action.lease(), world.problems()), (None, vec!["PortConflict"]), "{spec}");
    }
}

#[test]
fn the_same_number_elsewhere_is_no_conflict() {
    for (name, spec) in [
        ("a", "ports: [{port: 30000}], externalIPs: [203.0.113.1]"),
        ("a", "ports: [{port: 80, nodePort: 30000, protocol: UDP}]"),
        ("z", "healthCheckNodePort: 30000"),
    ] {
        let world = beside(Mode::BesideProxy, name, spec);
        assert_eq!((world.offered(), world.problems()), (Some((503, 0)), vec![]), "{name}: {spec}");
    }
}
