//! Interfaces and addresses are followed as they come and go.

use std::net::SocketAddr;

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Lab, Node,
    client::{CLOUD, OPTIONS, VERBOSE},
    eventually,
    objects::{Edit, node, ready, service},
};
use serde_json::{Value, json};

use crate::{PORT, WITHOUT_PROXY, web, web_node};

/// The interfaces, as `status` lists them.
fn attached(node: &Node) -> Value {
    serde_json::from_str::<Value>(&node.cli_text("status -o json")).unwrap()["interfaces"].take()
}

fn assert_answers(node: &Node) {
    for to in [node.v4(PORT), node.v6(PORT)] {
        eventually("a health check is answered", Ok((200, 2)), || node.lb.health_check(to));
        for request in [CLOUD, OPTIONS, VERBOSE] {
            assert_eq!(node.lb.send(to, &[request]).unwrap().summary(), (200, 2));
        }
    }
}

#[test]
fn answers_return_after_a_flap_a_new_interface_and_a_new_address() {
    let (lab, node) = web_node();
    let agent = node.agent(&format!("{WITHOUT_PROXY} --datapath xdp"));

    node.host.sh("ip link set eth0 down");
    eventually("the IPv6 address is gone", 1.0, || agent.metric("map_entries", &["destinations"]));
    node.configure(&node.far_end(), "eth0");
    assert_answers(&node);

    node.host.sh("ip link del eth0");
    eventually("the agent misses its uplink", true, || agent.readiness().contains("no Ethernet uplink"));
    node.plug();
    let agent = agent.ready();
    assert_answers(&node);
    assert_eq!(std::fs::read_dir(node.pin_dir.join("links")).unwrap().count(), 2, "the old links are unpinned");

    node.host.sh("ip address add 198.18.1.9/32 dev eth0");
    eventually("the new address is answered", Ok((200, 2)), || lab.lb.health_check(([198, 18, 1, 9], PORT).into()));
    node.host.sh("ip address del 198.18.1.9/32 dev eth0");
    eventually("it is let go", 2.0, || agent.metric("map_entries", &["destinations"]));
    assert!(agent.log().lines().count() < 15, "{}", agent.log());
}

#[test]
fn only_uplinks_get_programs_and_a_veth_gets_no_xdp() {
    let (_lab, node) = web_node();
    let _pod = node.pod();
    for command in ["link add cni0 up type bridge", "address add 198.19.200.1/24 dev cni0"] {
        node.host.sh(&format!("ip {command}"));
    }
    let agent = node.agent(WITHOUT_PROXY);
    let why = "on a virtual link its replies can vanish without an error";
    assert_eq!(attached(&node), json!([{ "interface": "eth0", "tc": "tcx", "xdp": false, "whyNoXdp": why }]));

    drop(agent);
    let agent = node.start_agent(&format!("{} {WITHOUT_PROXY} --interface cni0,lo", node.manifests_flag()));
    eventually("lo is refused", true, || agent.readiness().contains("no Ethernet interface named \"lo\""));
    assert_eq!(attached(&node).as_array().unwrap().iter().map(|link| &link["interface"]).collect::<Vec<_>>(), ["cni0"]);
}

/// Runs `test` with the guest's two cards as the link between the load balancer and a node.
fn with_virtio(test: impl FnOnce(&Node)) {
    let lab = Lab::new();
    let node = lab.unplugged_node();
    node.set_manifests(&web(2));
    let guest = nodepulse_lab::Host::current();
    let home = |card: &str| format!("ip link set {card} netns 1");
    guest.sh(&format!("ip link set eth0 netns {}", node.host.path()));
    guest.sh(&format!("ip link set eth1 netns {}", lab.lb.path()));
    test(&node);
    node.host.sh(&home("eth0"));
    lab.lb.sh(&home("eth1"));
}

#[test]
#[ignore = "needs virtio cards: `old_kernels` runs it in its guests"]
fn auto_takes_native_xdp_on_virtio_until_a_cni_may_want_it() {
    with_virtio(|node| {
        node.configure("eth1", "eth0");
        let _agent = node.agent(WITHOUT_PROXY);
        assert_answers(node);
        assert!(node.count(Hook::Xdp, Outcome::Healthy) >= 6);
        assert_eq!(node.count(Hook::Tc, Outcome::Healthy), 0);

        node.host.sh("ip link add cilium_host type veth peer name cilium_net");
        eventually("XDP is given up", json!("Cilium may want the hook"), || attached(node)[0]["whyNoXdp"].take());
        eventually("the hook is free", false, || node.host.sh("ip link show eth0").contains("xdp"));
        assert_answers(node);
    });
}

#[test]
#[ignore = "needs a virtio card with offloads: `old_kernels` runs it in its guests"]
fn auto_leaves_a_virtio_card_its_receive_offloads() {
    let lab = Lab::new();
    let node = lab.unplugged_node();
    node.set_manifests(&web(2));
    nodepulse_lab::Host::current().sh(&format!("ip link set eth2 netns {}", node.host.path()));
    node.host.sh("ip link set eth2 up");
    let has_xdp = || node.host.sh("ip link show eth2").contains("xdp");

    // This leaves the link that `auto` once made.
    drop(node.agent(&format!("{WITHOUT_PROXY} --datapath xdp")));
    assert!(has_xdp());
    let _agent = node.agent(WITHOUT_PROXY);
    eventually("the hook is free", false, has_xdp);
    assert_eq!(attached(&node)[0]["whyNoXdp"], "it would turn off the card's receive offloads");
    node.host.sh("ip link set eth2 netns 1");
}

#[test]
#[ignore = "needs virtio cards and VLANs: `old_kernels` runs it in its guests"]
fn a_vlan_is_answered() {
    with_virtio(|node| {
        for (host, card) in [(&node.lb, "eth1"), (&node.host, "eth0")] {
            host.sh(&format!("ip link set {card} up"));
            host.sh(&format!("ip link add vlan5 link {card} type vlan id 5"));
        }
        node.configure("vlan5", "vlan5");
        let _agent = node.agent(WITHOUT_PROXY);
        assert_answers(node);
    });
}

#[test]
#[ignore = "needs virtio cards and bonds: `old_kernels` runs it in its guests"]
fn a_bond_is_answered() {
    with_virtio(|node| {
        node.host.sh("ip link add bond1 type bond mode active-backup");
        node.host.sh("ip link set eth0 master bond1");
        node.configure("eth1", "bond1");
        let _agent = node.agent(WITHOUT_PROXY);
        assert_answers(node);
        assert_eq!(
            attached(node).as_array().unwrap().iter().map(|link| &link["interface"]).collect::<Vec<_>>(),
            ["bond1"]
        );
    });
}

#[test]
fn among_more_addresses_than_the_map_takes_the_nodes_own_is_answered_and_changes_are_followed() {
    let (lab, node) = web_node();
    let batch = |link: &str, second: u32, count: u32| {
        let lines: String =
            (0..count).map(|n| format!("address add 10.{second}.{}.{}/32 dev {link}\n", n / 250, n % 250)).collect();
        node.host.sh(&format!("ip link add {link} type bridge"));
        node.host.sh(&format!("ip -batch {}", lab.file("batch", lines).display()));
    };
    batch("kube-ipvs0", 96, 1000);
    // These sort before the node's own.
    for second in 0..17 {
        batch(&format!("many{second}"), second, 1000);
    }
    let balancer = SocketAddr::from(([198, 18, 50, 1], PORT));
    let web = service("web", PORT).with("status.loadBalancer.ingress", json!([{ "ip": balancer.ip() }]));
    node.set_manifests(&[web, ready("web", 2), self::node(&node)]);
    let agent = node.agent(&format!("{WITHOUT_PROXY} --interface eth0"));
    let answer = |at| lab.lb.health_check(at);
    assert_eq!(answer(node.v4(PORT)), Ok((200, 2)));
    agent.await_log("some of the node's addresses are not answered at");

    node.host.sh("ip link del many0");
    lab.lb.sh(&format!("ip route add {} via {}", balancer.ip(), node.v4(0).ip()));
    node.host.sh(&format!("ip address add {}/32 dev kube-ipvs0", balancer.ip()));
    eventually("a Service's new address", Ok((200, 2)), || answer(balancer));
    let held = agent.metric("map_entries", &[]);
    node.host.sh(&format!("ip address del {}/32 dev kube-ipvs0", balancer.ip()));
    eventually("it goes again", held - 1.0, || agent.metric("map_entries", &[]));
}
