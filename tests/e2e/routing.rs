//! Replies follow the node's routing, and fit the path.

use std::net::SocketAddr;

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Host, Lab, Node,
    client::{CLOUD, GET, PROXY_V1, VERBOSE},
    eventually,
    objects::Edit,
    rig::{Rig, Segment},
};

use crate::{PORT, WITHOUT_PROXY, web_node};

/// Runs `test` at each hook, on a node that forwards and on one that does not. It is given the agent's flags.
fn on_each_kind_of_node(test: impl Fn(&Lab, &Node, &str)) {
    for (forwarding, datapath) in [("0", "tc"), ("1", "tc"), ("0", "xdp"), ("1", "xdp")] {
        println!("forwarding {forwarding}, datapath {datapath}");
        let (lab, node) = web_node();
        set_forwarding(&node.host, forwarding);
        accept_any_source(&lab.lb);
        accept_any_source(&node.host);
        test(&lab, &node, &format!("{WITHOUT_PROXY} --lease 5m --datapath {datapath}"));
    }
}

fn set_forwarding(host: &Host, value: &str) {
    host.sysctl("ipv4/ip_forward", value);
    host.sysctl("ipv6/conf/all/forwarding", value);
}

/// Turns off the reverse-path filter, which a namespace inherits from the machine.
fn accept_any_source(host: &Host) {
    for link in host.run(|| std::fs::read_dir("/proc/sys/net/ipv4/conf").unwrap().collect::<Vec<_>>()) {
        host.sysctl(&format!("ipv4/conf/{}/rp_filter", link.unwrap().file_name().display()), "0");
    }
}

fn ip(host: &Host, commands: &[&str]) {
    for command in commands {
        host.sh(&format!("ip {command}"));
    }
}

/// Joins two hosts by a veth named `name` at both ends, with the addresses 1 and 2 of a subnet in each family.
fn join(one: &Host, other: &Host, name: &str, subnet: u8) {
    one.sh(&format!("ip link add {name} type veth peer name {name} netns {}", other.path()));
    for (host, last) in [(one, 1), (other, 2)] {
        host.sh(&format!("ip address add 198.18.{subnet}.{last}/24 dev {name}"));
        host.sh(&format!("ip address add fd18:{subnet}::{last}/64 dev {name} nodad"));
        host.sh(&format!("ip link set {name} up"));
    }
}

/// A router on the node's link, by which the health checks then come, from 198.18.9.1 and fd18:9::1.
fn detour(lab: &Lab) -> Host {
    let router = lab.unplugged_node().host;
    accept_any_source(&router);
    set_forwarding(&router, "1");
    join(&lab.lb, &router, "detour", 9);
    lab.lb.sh(&format!("ip link add link node1 name eth0 netns {} type macvlan mode bridge", router.path()));
    ip(&router, &["address add 198.18.1.3/24 dev eth0", "address add fd18:1::3/64 dev eth0 nodad", "link set eth0 up"]);
    ip(&lab.lb, &["route add 198.18.1.2 via 198.18.9.2", "route add fd18:1::2 via fd18:9::2"]);
    router
}

fn drop_tcp_from(host: &Host, link: &str) {
    let rule = format!("iifname {link} meta l4proto tcp drop");
    host.nft(&format!("table inet one_way {{ chain in {{ type filter hook prerouting priority 0; {rule}; }}; }}"));
}

/// Checks that each kind of request is answered. Nothing listens, so every answer is the kernel's or a handoff's.
#[track_caller]
fn assert_answers(node: &Node) {
    for to in [node.v4(PORT), node.v6(PORT)] {
        for pieces in [&[CLOUD][..], &[PROXY_V1, GET], &[&GET[..9], &GET[9..]], &[VERBOSE]] {
            assert_eq!(node.lb.send(to, pieces).unwrap_or_else(|error| panic!("{to}: {error}")).summary(), (200, 2));
        }
    }
}

#[test]
fn a_health_check_that_came_by_a_one_way_router_is_answered_by_way_of_the_gateway() {
    on_each_kind_of_node(|lab, node, flags| {
        let router = detour(lab);
        drop_tcp_from(&router, "eth0");
        let _agent = node.agent(flags);
        assert_answers(node);

        // A load balancer on the node's own subnet needs no gateway, whichever way it came.
        lab.lb.sh("ip route replace 198.18.1.2 via 198.18.9.2 src 198.18.1.1");
        lab.lb.sh("ip route replace fd18:1::2 via fd18:9::2 src fd18:1::1");
        node.host.sh("ip neighbour flush all");
        assert_answers(node);
    });
}

#[test]
fn replies_leave_by_the_interface_that_a_policy_rule_picks() {
    on_each_kind_of_node(|lab, node, flags| {
        join(&lab.lb, &node.host, "back", 8);
        for (family, own, gateway) in [("-4", "198.18.1.2", "198.18.8.1"), ("-6", "fd18:1::2", "fd18:8::1")] {
            node.host.sh(&format!("ip {family} route add default via {gateway} table 100"));
            node.host.sh(&format!("ip {family} rule add priority 30 from {own} lookup 100"));
            // None of these is for a reply.
            for selector in ["fwmark 7", "ipproto 17"] {
                node.host.sh(&format!("ip {family} rule add priority 20 {selector} prohibit"));
            }
            node.host.sh(&format!("ip {family} rule add priority 20 iif eth0 lookup main"));
        }
        drop_tcp_from(&lab.lb, "node1");
        let _agent = node.agent(flags);
        assert_answers(node);

        // As VPNs do: the main table comes first, but for its default route.
        lab.lb.sh("nft flush ruleset");
        drop_tcp_from(&lab.lb, "back");
        for family in ["-4", "-6"] {
            node.host.sh(&format!("ip {family} rule add priority 25 lookup main suppress_prefixlength 0"));
        }
        assert_answers(node);
    });
}

#[test]
fn a_load_balancer_without_a_route_is_left_to_the_stack_and_counted() {
    on_each_kind_of_node(|lab, node, flags| {
        let remote = lab.remote();
        node.host.sh("ip route del default");
        let _agent = node.agent(flags);
        let counted = |outcome| Hook::ALL.map(|hook| node.count(hook, outcome)).iter().sum::<u64>();
        std::thread::scope(|scope| {
            let remote = &remote;
            let to = node.v4(PORT);
            let check = scope.spawn(move || remote.health_check(to));
            eventually("the SYN is passed", true, || counted(Outcome::NoRoute) > 0);
            assert_eq!(counted(Outcome::SynAck), 0);
            node.host.sh("ip route add default via 198.18.1.1");
            // The stack may be the first to know of the route, and refuse.
            let _ = check.join().unwrap();
        });
        eventually("the route is used", Ok((200, 2)), || remote.health_check(node.v4(PORT)));
    });
}

#[test]
fn the_kernel_alone_answers_new_load_balancers_with_a_cold_neighbour_cache() {
    on_each_kind_of_node(|lab, node, flags| {
        let remote = lab.remote();
        ip(&node.host, &["route add local 198.18.50.1 dev eth0"]);
        ip(&lab.lb, &["route add 198.18.50.1 via 198.18.1.2"]);
        let [service, v4, v6] = crate::web(2);
        let ingress = serde_json::json!([{ "ip": "198.18.50.1" }]);
        node.set_manifests(&[service.with("status.loadBalancer.ingress", ingress), v4, v6]);
        let agent = node.agent(flags);
        agent.freeze();
        let balancer = SocketAddr::from(([198, 18, 50, 1], PORT));
        for (from, to) in
            [(&lab.lb, node.v4(PORT)), (&lab.lb, node.v6(PORT)), (&remote, node.v4(PORT)), (&remote, balancer)]
        {
            for _ in 0..3 {
                node.host.sh("ip neighbour flush all");
                assert_eq!(from.send(to, &[PROXY_V1, GET]).unwrap().summary(), (200, 2), "{to}");
            }
        }
    });
}

#[test]
#[ignore = "needs VRFs: `old_kernels` runs it in a guest"]
fn a_vrfs_replies_follow_its_own_table() {
    let (lab, node) = web_node();
    let remote = lab.remote();
    ip(&node.host, &["link add red up type vrf table 10", "link set eth0 master red"]);
    node.host.sh("ip route add default via 198.18.1.1 table 10");
    for forwarding in ["1", "0"] {
        set_forwarding(&node.host, forwarding);
        let _agent = node.agent(WITHOUT_PROXY);
        for from in [&lab.lb, &remote] {
            assert_eq!(from.health_check(node.v4(PORT)), Ok((200, 2)), "forwarding {forwarding}");
        }
    }
}

#[test]
#[ignore = "needs IP-in-IP tunnels: `old_kernels` runs it in a guest"]
fn a_reply_leaves_by_a_tunnel_that_has_no_ethernet_header() {
    let (lab, node) = web_node();
    let remote = lab.remote();
    for (host, own, other) in [(&lab.lb, 1, 2), (&node.host, 2, 1)] {
        host.sh(&format!("ip link add back up type ipip local 198.18.1.{own} remote 198.18.1.{other}"));
    }
    node.host.sh("ip route add 198.18.100.0/24 dev back");
    // What comes back by the Ethernet link goes no further.
    lab.lb.sysctl("ipv4/conf/node1/forwarding", "0");
    for forwarding in ["1", "0"] {
        set_forwarding(&node.host, forwarding);
        let _agent = node.agent(WITHOUT_PROXY);
        assert_eq!(remote.health_check(node.v4(PORT)), Ok((200, 2)), "forwarding {forwarding}");
    }
}

#[test]
fn a_link_with_an_mtu_of_296_at_either_end_is_answered() {
    for (at_balancer, at_node) in [(true, true), (true, false), (false, true)] {
        on_each_kind_of_node(|lab, node, flags| {
            let _agent = if at_balancer && at_node {
                lab.lb.sh("ip link set node1 mtu 296");
                node.host.sh("ip link set eth0 mtu 296");
                node.agent(flags)
            } else {
                // The MTU is set on a route, so that only this end knows it. The other end drops what is larger.
                let (narrow, link, to) = if at_node { (&node.host, "eth0", 1) } else { (&lab.lb, "node1", 2) };
                narrow.sh(&format!("ip route add 198.18.1.{to} dev {link} mtu lock 296"));
                lab.lb
                    .nft("table ip narrow { chain in { type filter hook input priority 0; ip length > 296 drop; }; }");
                // Segments must arrive as they would on a wire, and not as one large packet.
                lab.lb.sh("ethtool -K node1 gro off");
                node.host.sh("ethtool -K eth0 tso off gso off");
                node.agent(WITHOUT_PROXY)
            };
            for request in [GET, VERBOSE] {
                assert_eq!(lab.lb.send(node.v4(PORT), &[request]).unwrap().summary(), (200, 2));
            }
            assert!(Hook::ALL.iter().any(|hook| node.count(*hook, Outcome::HandoffSmallMss) > 0));
        });
    }
}

#[test]
fn a_narrow_hop_that_neither_end_knows_of_is_crossed() {
    let (lab, node) = web_node();
    let remote = lab.remote();
    lab.lb.sh("ip route add 198.18.100.2 dev remote mtu lock 296");
    let _agent = node.agent(WITHOUT_PROXY);
    for request in [GET, VERBOSE] {
        assert_eq!(remote.send(node.v4(PORT), &[request]).unwrap().summary(), (200, 2));
    }
}

#[test]
fn the_peers_mss_decides_who_answers() {
    Rig::each(|rig| {
        for before in [&[][..], &[1, 1, 1, 1], &[8, 10, 2, 4, 5, 180, 0, 0, 0, 0, 4, 2]] {
            let syn = |rig: &mut Rig, mss: u16| Segment {
                options: [before, &[2, 4], &mss.to_be_bytes()].concat(),
                ..rig.syn()
            };
            let tiny = syn(rig, 87);
            rig.expect(&tiny, Outcome::TinyMss);
            for (mss, fits) in [(88, false), (256, false), (511, false), (512, true), (1460, true), (0, true)] {
                let syn = syn(rig, mss);
                let reply = rig.reply(&syn);
                let ack = Segment { seq: reply.ack, ack: reply.seq.wrapping_add(1), options: Vec::new(), ..syn };
                if fits {
                    assert_eq!(rig.reply(&ack.then("PA", GET)).flags, "FPA");
                } else {
                    rig.expect(&ack.then("PA", GET), Outcome::HandoffSmallMss);
                }
            }
        }
    });
}
