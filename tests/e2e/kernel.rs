//! The kernel answers without the agent's process, and only at the addresses and for the sources that it is told to.

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Cluster, KubeProxy, Lab,
    client::{self, CLOUD, GET, OPTIONS, VERBOSE},
    eventually,
    objects::*,
};
use serde_json::json;

use crate::{PORT, REFUSED, WITHOUT_PROXY, web, web_node};

#[test]
fn a_stopped_agent_answers_ten_thousand_health_checks_and_leaves_no_conntrack_entry() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    let proxy = KubeProxy::start(&node, &cluster, "iptables", KubeProxy::EAGER);
    let entries = || node.host.sh(&format!("conntrack -L -p tcp --orig-src {}", node.lb_v4(0).ip())).lines().count();
    eventually("kube-proxy answers", Ok((200, 2)), || lab.lb.health_check(node.v4(PORT)));
    let expected = lab.lb.send(node.v4(PORT), &[GET]).unwrap().comparable();
    assert!(entries() > 0, "kube-proxy's own answers are tracked");

    let agent = node.agent_in(&cluster, "--lease 5m");
    eventually("the proxy confirms the endpoints", true, || agent.admin("/health/default/web").status == 200);
    agent.freeze();
    proxy.freeze();
    node.host.sh("conntrack -F");
    lab.lb.run(|| {
        for _ in 0..10_000 {
            assert_eq!(client::send(node.v4(PORT), &[GET]).unwrap().comparable(), expected);
        }
    });
    assert!(node.count(Hook::Tc, Outcome::Healthy) >= 10_000);
    assert_eq!(entries(), 0);
}

#[test]
fn xdp_itself_answers_a_cloud_load_balancers_request() {
    let (lab, node) = web_node();
    let agent = node.agent(&format!("{WITHOUT_PROXY} --datapath xdp --lease 5m"));
    agent.freeze();
    for (to, request) in [(node.v4(PORT), CLOUD), (node.v6(PORT), CLOUD), (node.v4(PORT), OPTIONS)] {
        lab.lb.run(|| (0..200).for_each(|_| assert_eq!(client::send(to, &[request]).unwrap().summary(), (200, 2))));
        if request == CLOUD {
            assert_eq!(node.count(Hook::Tc, Outcome::Healthy), 0);
        }
    }
    // What XDP has no room for, TC answers.
    assert_eq!(node.count(Hook::Xdp, Outcome::NoRoom), node.count(Hook::Tc, Outcome::Healthy));
    assert!(node.count(Hook::Xdp, Outcome::Healthy) >= 400);
}

#[test]
fn checksums_are_right_with_offload_on_and_off() {
    for datapath in ["tc", "xdp"] {
        let (lab, node) = web_node();
        let _agent = node.agent(&format!("{WITHOUT_PROXY} --datapath {datapath}"));
        // With the far end's receive offload off, it verifies every checksum itself.
        for (theirs, ours) in [("on", "on"), ("on", "off"), ("off", "on"), ("off", "off")] {
            lab.lb.sh(&format!("ethtool -K {} tx {theirs} rx off", node.far_end()));
            node.host.sh(&format!("ethtool -K eth0 tx {ours}"));
            for (to, request) in [(node.v4(PORT), GET), (node.v6(PORT), GET), (node.v4(PORT), VERBOSE)] {
                assert_eq!(lab.lb.send(to, &[request]).unwrap().summary(), (200, 2), "{datapath}, {theirs}, {ours}");
            }
        }
        assert_eq!(lab.lb.counter("Tcp", "InCsumErrors"), 0);
    }
}

#[test]
fn a_load_balancers_ip_is_answered_while_it_has_a_local_route() {
    let (lab, node) = web_node();
    let [service, v4, v6] = web(2);
    let ingress = json!([{ "ip": "198.18.50.1" }, { "ip": "fd18:50::1" }]);
    node.set_manifests(&[
        service.with("status.loadBalancer.ingress", ingress),
        v4,
        v6,
        self::service("other", PORT + 1),
    ]);
    let agent = node.agent(WITHOUT_PROXY);

    for (ip, via) in [("198.18.50.1", node.v4(0).ip()), ("fd18:50::1", node.v6(0).ip())] {
        let at = |port| std::net::SocketAddr::new(ip.parse().unwrap(), port);
        let destinations = || agent.metric("map_entries", &["destinations"]);
        let before = destinations();
        lab.lb.sh(&format!("ip route add {ip} via {via}"));
        node.host.sh(&format!("ip route add local {ip} dev eth0"));
        eventually("the route is noticed", before + 1.0, destinations);
        for request in [CLOUD, VERBOSE] {
            assert_eq!(lab.lb.send(at(PORT), &[request]).unwrap().summary(), (200, 2));
        }
        assert_eq!(lab.lb.health_check(at(PORT + 1)), REFUSED, "it is not the other Service's address");
        node.host.sh(&format!("ip route del local {ip} dev eth0"));
        eventually("the route's end is noticed", before, destinations);
    }
}

#[test]
fn addresses_that_the_operator_excluded_are_silent() {
    for (flags, rule) in
        [(WITHOUT_PROXY, "198.18.1.2/32"), ("--mode standalone", "primary"), ("--datapath userspace", "198.18.1.2/32")]
    {
        let (lab, node) = web_node();
        node.set_manifests(&[web(2).as_slice(), &[self::node(&node)]].concat());
        node.host.sh("ip address add 198.18.1.3/24 dev eth0");
        let _agent = node.agent(&format!("{flags} --node-port-addresses {rule}"));
        assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
        assert_eq!(lab.lb.health_check(([198, 18, 1, 3], PORT).into()), REFUSED, "{flags}");
    }
}

#[test]
fn sources_that_are_not_listed_meet_the_hosts_firewall() {
    let (lab, node) = web_node();
    let stranger = lab.remote();
    node.host.nft(&format!("table inet wall {{ chain in {{ type filter hook input priority 0; tcp dport {PORT} reject with tcp reset; }}; }}"));
    let _agent = node.agent("--probe-sources 198.18.1.0/24");
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    assert_eq!(stranger.health_check(node.v4(PORT)), REFUSED);
    assert_eq!(node.count(Hook::Tc, Outcome::OtherSource), 1);
}
