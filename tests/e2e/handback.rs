//! A frozen answer is worse than a live proxy's, so ports go back to kube-proxy unless they need the agent.

use std::{thread::sleep, time::Duration};

use nix::sys::signal::Signal;
use nodepulse::kernel::Maps;
use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Agent, Cluster, HealthChecker, Lab, Node,
    client::{self, GET, PROXY_V1, VERBOSE},
    eventually, nginx,
    objects::*,
    throughout,
};

use crate::{PORT, REFUSED, await_event, proxy::beside_kube_proxy, web_node};

const SHORT_LEASE: Duration = Duration::from_secs(5);

/// Whether a plain health check is answered by the kernel, rather than by kube-proxy, which keeps its connections open.
fn is_ours(node: &Node, port: u16) -> bool {
    let mut connection = node.lb.run(|| client::Connection::open(node.v4(port)));
    connection.ask(&[b"GET / HTTP/1.1\r\nHost: node\r\n\r\n"]).header("connection") == Some("close")
}

#[track_caller]
fn await_ours(node: &Node, ports: &[u16]) {
    eventually("the kernel answers", true, || ports.iter().all(|port| is_ours(node, *port)));
}

#[test]
fn only_ports_that_need_the_agent_outlast_it_by_more_than_five_seconds() {
    let (lab, node, cluster, _proxy) = beside_kube_proxy("iptables");
    let plain = PORT;
    let weighted = PORT + 1;
    let proxied = PORT + 2;
    cluster.apply(&[service("weighted", weighted).annotated("weight-per-endpoint", "10"), ready("weighted", 1)]);
    cluster.apply(&[service("proxied", proxied), ready("proxied", 1)]);
    eventually("kube-proxy has both ports", [Ok((200, 1)); 2], || {
        [weighted, proxied].map(|port| lab.lb.health_check(node.v4(port)))
    });
    let with_header = || lab.lb.send(node.v4(proxied), &[PROXY_V1, GET]).unwrap().summary();

    let stop = |agent: &mut Agent| {
        agent.signal(Signal::SIGTERM);
        assert!(agent.wait().success());
    };
    let kill = |agent: &mut Agent| {
        agent.kill();
        sleep(SHORT_LEASE);
    };
    let freeze = |agent: &mut Agent| {
        agent.freeze();
        sleep(SHORT_LEASE);
    };
    let checker = HealthChecker::start(&lab.lb, node.v4(plain), &[GET]);
    for end in [stop, kill, freeze] {
        let mut agent = node.agent_in(&cluster, "");
        await_ours(&node, &[plain, weighted, proxied]);
        assert_eq!(with_header(), (200, 1));
        end(&mut agent);
        assert!(!is_ours(&node, plain));
        assert_eq!((lab.lb.health_check(node.v4(weighted)), with_header()), (Ok((200, 10)), (200, 1)));
        agent.kill();
        assert!(node.cli_text("status").contains(&format!("{plain} (passed)")));
    }
    assert_eq!(checker.finish(), ["200 weight 2"]);

    let mut agent = node.agent_in(&cluster, "--lease 5m");
    await_ours(&node, &[plain]);
    stop(&mut agent);
    assert!(is_ours(&node, plain), "a lease that was given holds for all ports");
}

#[test]
fn ignore_on_the_node_hands_every_port_back_and_resets_no_connection() {
    let (lab, node, cluster, _proxy) = beside_kube_proxy("iptables");
    let agent = node.agent_in(&cluster, "");
    let checkers = [GET, VERBOSE].map(|request| HealthChecker::start(&lab.lb, node.v4(PORT), &[request]));
    let ignoring = [
        (self::node(&node).annotated("ignore", "true").annotated("drain", "true"), self::node(&node)),
        (service("web", PORT).annotated("ignore", "true"), service("web", PORT)),
    ];
    for (ignored, plain) in ignoring {
        cluster.apply(&[ignored]);
        eventually("kube-proxy answers", false, || is_ours(&node, PORT));
        eventually("the port is removed", 0.0, || agent.metric("map_entries", &["answers"]));
        assert_eq!(agent.readiness(), "ok\n");
        cluster.apply(&[plain]);
        await_ours(&node, &[PORT]);
    }
    assert_eq!(checkers.map(HealthChecker::finish), [["200 weight 2"], ["200 weight 2"]]);
    assert!(node.count(Hook::Tc, Outcome::HandedBack) > 0);
}

#[test]
fn standalone_neither_ignore_nor_a_tenants_port_leaves_a_health_port_unanswered() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    let agent = node.agent_in(&cluster, "--mode standalone");
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);

    cluster.apply(&[self::node(&node).annotated("ignore", "true"), service("web", PORT).annotated("ignore", "true")]);
    await_event(&cluster, "IneffectiveIgnore", &node.name);
    await_event(&cluster, "IneffectiveIgnore", "web");

    let external = serde_json::json!([node.v4(0).ip()]);
    cluster.apply(&[cluster_ip("tenant").with("spec.externalIPs", external).with("spec.ports.0.port", PORT)]);
    await_event(&cluster, "PortConflict", "web");
    eventually("the kernel lets go", 0.0, || agent.metric("map_entries", &["answers"]));
    assert_eq!(checker.finish(), ["200 weight 2"]);
}

#[test]
fn while_kube_proxy_is_down_a_new_pod_does_not_count_and_a_restart_renews_no_grace() {
    let (lab, node, cluster, mut proxy) = beside_kube_proxy("iptables");
    let answer = || lab.lb.health_check(node.v4(PORT));
    let mut agent = node.agent_in(&cluster, "--proxy-grace 10m");
    proxy.kill();
    eventually("the agent notices", true, || agent.admin("/readyz?verbose").body.contains("now unreachable"));

    cluster.apply(&[ready("web", 3)]);
    throughout(Duration::from_secs(2), "only the old pods count", Ok((200, 2)), answer);
    agent.kill();
    agent = node.agent_in(&cluster, "--proxy-grace 10m");
    throughout(Duration::from_secs(3), "the next agent knows which those are", Ok((200, 2)), answer);
    cluster.apply(&[ready("web", 1)]);
    eventually("the rules would lead half of the requests nowhere", REFUSED, answer);

    // An agent with a grace that began now would say that the proxy was "last seen healthy".
    agent.kill();
    agent = node.start_agent(&format!("{} --proxy-grace 3s", cluster.agent_flag()));
    let mut readiness = String::new();
    eventually("the next agent has tried the proxy", true, || {
        readiness = agent.readiness();
        readiness.contains("[+] proxy: last seen")
            || readiness.contains("[-] proxy: the service proxy is unreachable (http")
    });
    assert!(readiness.contains("[-] proxy"), "{readiness}");
    eventually("the lease ends", true, || Maps::open(&node.pin_dir).unwrap().lease_left().is_zero());
}

#[test]
fn a_drain_holds_for_a_service_that_kube_proxy_has_not_heard_of() {
    let (lab, node, cluster, proxy) = beside_kube_proxy("iptables");
    cluster.apply(&[self::node(&node).annotated("drain", "true")]);
    let _agent = node.agent_in(&cluster, "");
    proxy.freeze();
    cluster.apply(&[ready("new", 1), service("new", PORT + 1)]);
    eventually("the new port is drained", Ok((503, 0)), || lab.lb.health_check(node.v4(PORT + 1)));
    await_event(&cluster, "LastNodeDrained", "new");
}

#[test]
fn a_proxy_with_only_healthz_is_followed_and_one_that_has_not_started_fails_the_node() {
    let (lab, node) = web_node();
    let flags = "--node-health-port 10256 --proxy-health-url http://127.0.0.1:9879/livez";
    let agent = node.start_agent(&format!("{} {flags}", node.manifests_flag()));
    let healthz = || lab.lb.get(node.v4(10256), "/healthz").ok().map(|reply| reply.status);
    eventually("nothing routes yet", Some(503), healthz);

    // As Cilium does while the API server is away.
    let strict = "if ($http_require_k8s_connectivity != false) { return 503; } return 200;";
    let _proxy = nginx(
        &node.host,
        &format!("server {{ listen 9879; location = /healthz {{ {strict} }} location / {{ return 404; }} }}"),
    );
    let _agent = agent.ready();
    assert_eq!((healthz(), lab.lb.health_check(node.v4(PORT))), (Some(200), Ok((200, 2))));
}
