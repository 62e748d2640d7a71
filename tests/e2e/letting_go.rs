//! `/released` and `nodepulse wait`, with real health checks and connections.

use std::{
    net::SocketAddr,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use aya::maps::{Array, Map, MapData};
use nix::sys::signal::Signal;
use nodepulse_lab::{
    Agent, Artefact, Cluster, HealthChecker, Lab, Node, Process,
    client::{self, GET, VERBOSE},
    eventually,
    objects::{self, *},
    throughout,
};
use serde_json::{Value, json};

use crate::{PORT, REFUSED, await_event, proxy::beside_kube_proxy};

const NODE_PORT: u16 = 31000;
const POD: &str = "/released/default/web-0";
const SECOND: Duration = Duration::from_secs(1);
const QUICK: &str = "--quiet-period 500ms";

fn web() -> Value {
    service("web", PORT).with("spec.ports.0.nodePort", NODE_PORT)
}

/// The slice of the pods `web-0` and so on, of which each is ready or terminating.
fn pods(ready: &[bool]) -> Value {
    let pod = |(index, ready): (usize, &bool)| {
        endpoint(format!("198.19.100.{}", index + 1))
            .with("targetRef", json!({ "kind": "Pod", "name": format!("web-{index}") }))
            .with("conditions", json!({ "ready": ready, "terminating": !ready }))
    };
    slice("web", "web", &ready.iter().enumerate().map(pod).collect::<Vec<_>>())
}

/// A node with the one ready pod `web-0`, and its agent.
fn serving(flags: &str) -> (Lab, Node, Agent) {
    let lab = Lab::new();
    let node = lab.node();
    node.set_manifests(&[web(), pods(&[true])]);
    let quick = format!("{QUICK} {flags}");
    let agent = node.agent(if flags.contains("--quiet-period") { flags } else { &quick });
    (lab, node, agent)
}

#[track_caller]
fn await_body(agent: &Agent, path: &str, expected: &str) {
    eventually(path, format!("{expected}\n"), || agent.admin(path).body);
}

/// `nodepulse ARGUMENTS` on the node, in the background.
fn start(node: &Node, arguments: &str) -> Process {
    node.host.spawn("wait", &mut node.nodepulse_with(&Artefact::Agent.path(), None, arguments))
}

/// Sends one round of a load balancer's health check, far enough from the last one to be a round of its own.
fn check(lab: &Lab, to: SocketAddr, request: &[u8]) -> u16 {
    sleep(3 * SECOND);
    lab.lb.send(to, &[request]).unwrap().status
}

/// Checks a port for so long that the agent knows the prober's interval, and that there is no other prober.
fn become_regular(lab: &Lab, to: SocketAddr, request: &[u8]) {
    assert_eq!([(); 4].map(|()| check(lab, to, request)), [200; 4]);
}

fn is_watching_connections(node: &Node) -> bool {
    let map = Map::from_map_data(MapData::from_pin(node.pin_dir.join("v1/np_watch_until")).unwrap()).unwrap();
    Array::<_, u64>::try_from(map).unwrap().get(&0, 0).unwrap() != 0
}

#[test]
fn a_last_pod_is_released_once_each_regular_prober_has_been_told_three_times() {
    thread::scope(|scope| {
        for (flags, request) in [("", GET), ("--datapath userspace", GET), ("", VERBOSE)] {
            scope.spawn(move || is_released_after_three_checks(flags, request));
        }
    });
}

fn is_released_after_three_checks(flags: &str, request: &[u8]) {
    let (lab, node, agent) = serving(flags);
    become_regular(&lab, node.v4(PORT), request);
    let mut wait = start(&node, "wait default/web-0 --fallback 0s");
    wait.await_log("an EndpointSlice still calls the pod ready");

    node.set_manifests(&[web(), pods(&[false])]);
    // Somebody looks once, from another host.
    lab.remote().health_check(node.v4(PORT)).unwrap();
    for told in 0..3 {
        let awaited = format!("default/web: 198.18.1.1 has been told {told} of 3 times");
        await_body(&agent, POD, &format!("waiting\n{awaited}"));
        assert!(String::from_utf8_lossy(&node.cli("explain default/web").stdout).contains(&awaited));
        assert_eq!((wait.exited(), check(&lab, node.v4(PORT), request)), (None, 503));
    }
    assert!(wait.wait().success() && wait.log().contains("pod default/web-0 is released, after"));
    assert_eq!(agent.admin(POD).status, 200);
}

#[test]
fn new_connections_hold_a_pod_and_are_watched_only_while_somebody_waits() {
    let (lab, node, mut agent) = serving("--datapath xdp");
    let balanced = dual_stack(web()).with("status.loadBalancer.ingress", json!([{ "ip": "198.18.1.9" }]));
    let _checkers = [node.v4(PORT), node.v6(PORT)].map(|port| HealthChecker::start(&lab.lb, port, &[GET]));
    node.host.sh("ip address add 198.18.1.9/24 dev eth0");
    node.set_manifests(&[balanced, pods(&[false])]);
    eventually("the pod is terminating", 503, || agent.admin("/health/default/web").status);
    assert!(!is_watching_connections(&node));

    let at_balancer = SocketAddr::from(([198, 18, 1, 9], 80));
    for (entrance, name) in [
        (node.v4(NODE_PORT), "node port 31000"),
        (node.v6(NODE_PORT), "node port 31000"),
        (at_balancer, "198.18.1.9:80"),
    ] {
        // Nothing listens, and the refusal shows that the SYN has passed.
        let connect = || assert_eq!(lab.lb.health_check(entrance), REFUSED);
        eventually(name, format!("waiting\ndefault/web: new connections still come to {name}\n"), || {
            connect();
            agent.admin(POD).body
        });
        let _elsewhere = HealthChecker::start(&lab.lb, node.v4(80), &[GET]);
        assert_eq!(agent.admin(&format!("{POD}?wait=15s")).body, "released\n");
    }

    agent.kill();
    eventually("the program ends the watch of an agent that has gone", false, || {
        let _ = lab.lb.run(|| client::connect(node.v4(NODE_PORT)));
        is_watching_connections(&node)
    });
}

/// The kernel's whole part, in a test that is cheap enough for an emulated machine.
#[test]
fn new_connections_to_a_node_port_are_seen_beside_its_probers() {
    let (lab, node, agent) = serving("--unhealthy-threshold 1000 --quiet-period 1m");
    node.set_manifests(&[web(), pods(&[false])]);
    eventually("both are awaited", true, || {
        let _ = [PORT, NODE_PORT].map(|port| lab.lb.health_check(node.v4(port)));
        let awaited = agent.admin(POD).body;
        awaited.contains("198.18.1.1 has been told") && awaited.contains("node port 31000")
    });
}

#[test]
fn a_reply_is_held_for_as_long_as_asked_and_the_monitor_port_gives_no_reasons() {
    let (lab, node, agent) = serving("--monitor-addr :10291");
    let asked = Instant::now();
    // This is longer than a client may stall.
    let reply = lab.lb.get(node.v4(10291), &format!("{POD}?wait=11s")).unwrap();
    assert!(asked.elapsed() >= 11 * SECOND);
    assert_eq!(
        (reply.status, reply.header("x-nodepulse-release"), reply.body.as_str()),
        (503, Some("serving"), "serving\n")
    );

    // With a second pod there, no load balancer has anything to learn. The first is known though it is listed no more.
    let _busy = HealthChecker::start(&lab.lb, node.v4(NODE_PORT), &[GET]);
    let mut only_the_second = pods(&[true, true]);
    only_the_second["endpoints"].as_array_mut().unwrap().remove(0);
    thread::scope(|scope| {
        let (lb, monitor) = (&lab.lb, node.v4(10291));
        let held = scope.spawn(move || lb.get(monitor, &format!("{POD}?wait=2m")).unwrap().status);
        node.set_manifests(&[web(), only_the_second]);
        assert_eq!(held.join().unwrap(), 200);
    });
    for path in [
        "/released?wait=soon",
        "/released?wait=3m",
        "/released?wait=18446744073709551615s1000ms",
        "/released?wait",
        "/released/default/Web",
    ] {
        assert_eq!(agent.admin(path).status, 400, "{path}");
    }
}

#[test]
fn where_the_agent_cannot_tell_wait_takes_its_fallback_and_never_passes_its_timeout() {
    let (_lab, node, mut agent) = serving("");
    let falls_back = |arguments: &str, cause: &str| {
        let started = Instant::now();
        let text = node.cli_text(&format!("wait {arguments} --fallback 2s"));
        assert!(started.elapsed() >= 2 * SECOND, "{text}");
        assert!(text.contains(cause) && text.contains("falling back to a fixed 2s"), "{text}");
    };
    let times_out =
        |arguments: &str| assert_eq!(start(&node, &format!("wait {arguments} --timeout 1s")).wait().code(), Some(3));
    falls_back("default/other", "no EndpointSlice has a pod of that name");
    times_out("default/web-0 --fallback 0s");
    times_out("--fallback 0s");
    agent.freeze();
    falls_back("default/web-0", "no agent answers");
    times_out("default/web-0 --fallback 1h");
    agent.kill();
    falls_back("default/web-0", "no agent answers");
    times_out("--fallback 1h");
}

#[test]
fn a_restart_of_the_agent_ends_no_wait_early_and_the_next_agent_knows_the_probers() {
    let (lab, node, mut agent) = serving("");
    become_regular(&lab, node.v4(PORT), GET);
    node.set_manifests(&[web().annotated("unhealthy-threshold", "1"), pods(&[false])]);
    let mut wait = start(&node, "wait default/web-0 --fallback 80s");
    wait.await_log("told 0 of 1 times");

    agent.kill();
    wait.await_log("no agent answers");
    let agent = node.agent(QUICK);
    await_body(&agent, POD, "waiting\ndefault/web: 198.18.1.1 has been told 0 of 1 times");
    assert_eq!((wait.exited(), check(&lab, node.v4(PORT), GET)), (None, 503));
    assert!(wait.wait().success() && wait.log().contains("default/web-0 is released, after"));
}

#[test]
fn a_pod_waits_for_a_kube_proxy_that_lags() {
    let (_lab, node, cluster, proxy) = beside_kube_proxy("iptables");
    cluster.apply(&[web(), pods(&[true, true])]);
    let agent = node.agent_in(&cluster, QUICK);
    eventually("kube-proxy's count", Ok((200, 2)), || node.host.health_check(node.v4(PORT)));
    proxy.break_rules(true);
    cluster.apply(&[pods(&[false, true])]);
    let is_behind = || agent.admin(POD).body.contains("default/web: the service proxy has not caught up");
    eventually("the proxy is behind", true, is_behind);
    throughout(2 * SECOND, "the proxy is behind", true, is_behind);
    proxy.break_rules(false);
    await_body(&agent, POD, "released");
}

#[test]
fn a_drained_node_is_held_for_the_probers_of_every_port_and_gets_events() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&[web(), pods(&[true])]);
    let agent =
        node.agent_in(&cluster, &format!("{QUICK} --mode standalone --node-health-port 10256 --unhealthy-threshold 1"));
    let hold = || {
        let holder = start(&node, "hold --fallback 0s");
        holder.await_log("idle");
        holder.signal(Signal::SIGTERM);
        holder
    };
    let mut needless = hold();
    assert!(needless.wait().success() && needless.log().contains("nothing to wait for"));

    let _checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);
    become_regular(&lab, node.v4(10256), GET);
    cluster.apply(&[objects::node(&node).annotated("drain", "true")]);
    await_body(&agent, "/released", "waiting\nthe node-level port: 198.18.1.1 has been told 0 of 1 times");
    let mut holder = hold();
    holder.await_log("has been told 0 of 1 times");
    assert_eq!((holder.exited(), check(&lab, node.v4(10256), GET)), (None, 503));
    assert!(holder.wait().success() && holder.log().contains("the node is released, after"));

    cluster.apply(&[objects::node(&node)]);
    await_body(&agent, "/released", "serving\nthe node is not drained");
    for reason in ["Drained", "Undrained"] {
        await_event(&cluster, reason, &node.name);
    }
}
