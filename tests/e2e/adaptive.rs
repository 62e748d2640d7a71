//! Weights that follow how pods perform.

use std::{
    io::{Read, Write},
    net::SocketAddr,
    thread::{self, sleep},
    time::Duration,
};

use nodepulse_lab::{
    Agent, Cluster, HealthChecker, Host, Lab, Node, Pod, Process,
    client::{Connection, GET},
    eventually, eventually_within,
    fake_fleet::{FakeFleet, FakeNode},
    nginx,
    objects::*,
    throughout, tls_directives,
};
use serde_json::Value;

use crate::{PORT, assert_has, await_event, cgroup_links, fleet, weights::agent_check};

const ADAPTIVE: &str = "--enable-adaptive-weights";
/// Enough requests for one estimate.
const BATCH: usize = 20;

/// A node with one pod of `web`, which runs the workload.
struct Site {
    _workload: Process,
    pod: Pod,
    node: Node,
}

fn adaptive() -> Value {
    service("web", PORT).annotated("weight-per-endpoint", "100").annotated("adaptive-weight", "true")
}

impl Site {
    fn new(lab: &Lab) -> Self {
        let node = lab.node();
        let pod = node.pod();
        Self { _workload: pod.workload(""), pod, node }
    }

    fn objects(&self, web: Value) -> Vec<Value> {
        [vec![web], backing("web", &self.pod)].concat()
    }

    /// Starts an agent that meters this port of the pod.
    fn agent(&self, web: Value, port: u16, flags: &str) -> Agent {
        let mut objects = self.objects(web);
        objects[2]["ports"][0]["port"] = port.into();
        self.node.set_manifests(&objects);
        let agent = self.node.agent(&format!("{ADAPTIVE} {flags}"));
        eventually("the meter's links", 2, || cgroup_links(&agent));
        agent
    }

    fn address(&self) -> SocketAddr {
        (self.pod.v4, 8080).into()
    }

    /// Sends a batch of requests at once.
    fn send(&self, from: &Host, path: &str) {
        let to = self.address();
        at_once(BATCH, || drop(from.get(to, path).unwrap()));
    }

    fn answer(&self) -> (u16, u32) {
        self.node.lb.health_check(self.node.v4(PORT)).unwrap()
    }

    fn fail_until_the_floor(&self) {
        eventually("the answer", (200, 5), || {
            self.send(&self.node.lb, "/status/503");
            self.answer()
        });
    }

    /// The weight reaches its floor a little before the factor does, since it is rounded.
    fn fail_past_the_floor(&self, agent: &Agent) {
        eventually("nearly all fail", true, || {
            self.send(&self.node.lb, "/status/503");
            measured(agent)["failureShare"].as_f64() > Some(0.9)
        });
    }

    fn explain(&self) -> String {
        self.node.cli_text("explain default/web")
    }
}

fn at_once(count: usize, work: impl Fn() + Sync) {
    thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(&work))));
}

/// What the agent says of its first metered port.
fn measured(agent: &Agent) -> Value {
    agent.admin("/v1/services/default/web").json()["performance"]["endpoints"][0].clone()
}

/// Repeats `traffic` until the agent has a latency, and gives that in seconds.
fn latency_of(agent: &Agent, mut traffic: impl FnMut()) -> f64 {
    let mut latency = None;
    eventually("there is a latency", true, || {
        traffic();
        latency = measured(agent)["latencySeconds"].as_f64();
        latency.is_some()
    });
    latency.unwrap()
}

#[test]
fn the_meter_loads_and_counts() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    let agent = site.agent(adaptive(), 8080, "");
    assert!(latency_of(&agent, || site.send(&lab.lb, "/sleep/100")) >= 0.09);
    site.fail_until_the_floor();
}

#[test]
fn only_clients_5xx_lower_the_weight_and_it_returns_by_itself() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    let agent = site.agent(adaptive(), 8080, "--agent-check-addr :10292");
    throughout(Duration::from_secs(3), "the answer", (200, 100), || {
        site.send(&lab.lb, "/status/404");
        site.send(&site.node.host, "/status/500");
        site.answer()
    });
    eventually("exchanges are counted", true, || agent.metric("adaptive_exchanges_per_second", &[]) > 0.0);
    assert_eq!(agent.metric("adaptive_failure_ratio", &[]), 0.0);

    site.fail_past_the_floor(&agent);
    site.fail_until_the_floor();
    assert_eq!(agent_check(&lab.lb, site.node.v4(10292), "default/web\n"), "up 5%\n");
    assert_has(
        &site.explain(),
        &["(pod web)", "% fail", "HTTP/1: latency and failures", "raised to 0.05", "× 0.050 for"],
    );
    assert_eq!(agent.metric("adaptive_factor", &["service=\"web\""]), 0.05);

    eventually("the weight returns", true, || {
        site.send(&lab.lb, "/");
        site.answer().1 > 20
    });
    site.node.set_manifests(&site.objects(adaptive().annotated("adaptive-weight", "false")));
    eventually("without the annotation", ((200, 100), 0), || (site.answer(), cgroup_links(&agent)));
}

#[test]
fn a_restart_keeps_the_weight_and_an_absent_api_server_does_not_freeze_it() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    let mut cluster = Cluster::start(&lab, &site.node);
    cluster.apply(&site.objects(adaptive()));
    let flags = format!("{ADAPTIVE} --mode standalone");
    let agent = site.node.agent_in(&cluster, &flags);
    site.fail_until_the_floor();
    await_event(&cluster, "EndpointDegraded", "web");

    site.fail_past_the_floor(&agent);
    let checker = HealthChecker::start(&lab.lb, site.node.v4(PORT), &[GET]);
    drop(agent);
    let agent = site.node.agent_in(&cluster, &flags);
    eventually("the meter's links", 2, || cgroup_links(&agent));
    checker.await_checks(300);
    assert_eq!(checker.finish(), ["200 weight 5"]);

    cluster.kill_api();
    eventually("the weight returns", true, || {
        site.send(&lab.lb, "/");
        site.answer().1 > 20
    });
    assert!(agent.metric("watch_stale_seconds", &[]) > 0.0);
    site.fail_until_the_floor();
}

#[test]
fn tls_and_http2_have_a_latency_that_lowers_the_weight() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    let to_workload = "location / { proxy_pass http://127.0.0.1:8080; }";
    let tls = format!("ssl_protocols TLSv1.2 TLSv1.3; {}", tls_directives(&site.pod.host));
    let _nginx = nginx(&site.pod.host, &format!("server {{ listen 8443 ssl http2; {tls} {to_workload} }}"));
    let cases = [
        ("https", 8443, "--http1.1 --tlsv1.3", 1, "TLS: latency; failures cannot be seen"),
        ("https", 8443, "--http1.1 --tlsv1.3", 5, "TLS: latency"),
        ("https", 8443, "--http1.1 --tls-max 1.2", 1, "TLS: latency"),
        ("https", 8443, "--http2", 5, "TLS: latency"),
        ("http", 8080, "--http2-prior-knowledge", 1, "HTTP/2: latency"),
    ];
    for (scheme, port, options, requests, signals) in cases {
        let agent = site.agent(adaptive().annotated("latency-target", "1ms"), port, "");
        let urls = format!(" {scheme}://{}:{port}/sleep/300", site.pod.v4).repeat(requests);
        let curl = || drop(lab.lb.sh(&format!("curl --silent --fail --insecure --noproxy * {options}{urls}")));
        println!("{options}, {requests} on a connection");
        let latency = latency_of(&agent, || at_once(5, curl));
        assert!(latency >= 0.26, "{latency} s");
        assert!(measured(&agent)["failureShare"].is_null());
        assert_has(&site.explain(), &[signals, "min(1, target 1.0 ms ÷ smoothed"]);
        eventually("the weight falls", true, || {
            at_once(5, curl);
            site.answer().1 < 90
        });
        // The next agent must measure anew.
        drop(agent);
        site.node.cli_text("cleanup");
    }
}

#[test]
fn long_polls_streams_and_uploads_are_not_slowness() {
    const SLOW: Duration = Duration::from_secs(2);
    let lab = Lab::new();
    let site = Site::new(&lab);
    let file = lab.file("stream", [b'x'; 3000]);
    let streams = format!("server {{ listen 8081; limit_rate 1000; location = /a {{ alias {}; }} }}", file.display());
    let _nginx = nginx(&site.pod.host, &streams);
    let to = site.address();
    lab.lb.enter();
    let upload = || {
        let mut connection = Connection::open(to);
        connection.stream.write_all(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nx").unwrap();
        sleep(SLOW);
        assert_eq!(connection.ask(&[b"x"]).body, "2");
    };
    let stream = || {
        let mut stream = Connection::open((site.pod.v4, 8081).into()).stream;
        stream.write_all(b"GET /a HTTP/1.0\r\n\r\n").unwrap();
        assert!(stream.read_to_end(&mut Vec::new()).unwrap() > 3000);
    };
    // A poll, and then the two requests that its news brings about.
    let long_poll = || ["/sleep/2000", "/", "/"].into_iter().for_each(|path| drop(lab.lb.get(to, path).unwrap()));
    for (port, traffic) in [(8080, &upload as &(dyn Fn() + Sync)), (8081, &stream), (8080, &long_poll)] {
        let agent = site.agent(adaptive().annotated("latency-target", "1s"), port, "");
        latency_of(&agent, || at_once(BATCH, traffic));
        // A reading can fall between the polls' responses and the requests that follow them.
        eventually_within(
            Duration::from_secs(10),
            "a short latency, and the full weight",
            (Some(true), (200, 100)),
            || (measured(&agent)["latencySeconds"].as_f64().map(|latency| latency < 1.0), site.answer()),
        );
        drop(agent);
        site.node.cli_text("cleanup");
    }
}

#[test]
fn a_slice_cannot_aim_the_meter_at_another_namespaces_pod() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    let agent = site.agent(adaptive(), 8080, "");
    site.fail_until_the_floor();
    let mut objects = site.objects(adaptive());
    objects[1]["metadata"]["namespace"] = "other".into();
    site.node.set_manifests(&objects);
    eventually("the pod is left alone", ((200, 100), 0), || (site.answer(), cgroup_links(&agent)));
    assert_eq!(measured(&agent), Value::Null);
    assert_has(&site.explain(), &["not measured"]);
}

#[test]
fn a_port_beyond_the_limit_is_explained_and_the_others_are_measured() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    site.node.set_manifests(&with_many_ports(adaptive(), &site.pod, 1025));
    let _agent = site.node.agent(ADAPTIVE);
    eventually("the ports that are measured, and those that are not", [1024, 1], || {
        let tree = site.explain();
        ["connections a second", "the node has too many such ports"].map(|words| tree.matches(words).count())
    });
}

#[test]
fn top_lists_the_pods_of_all_nodes_with_the_worst_first() {
    let lab = Lab::new();
    let [well, failing, slow, off] = [(); 4].map(|()| Site::new(&lab));
    let agents = [&well, &failing, &slow].map(|site| site.agent(adaptive(), 8080, ""));
    off.node.set_manifests(&off.objects(adaptive()));
    let _agent = off.node.agent("");
    failing.fail_until_the_floor();
    latency_of(&agents[0], || well.send(&lab.lb, "/"));
    latency_of(&agents[2], || slow.send(&lab.lb, "/sleep/2000"));

    let nodes = [&well, &failing, &slow, &off].map(|site| FakeNode::Agent(site.node.host.clone()));
    let fleet = FakeFleet::start(&lab, nodes.into_iter().chain([FakeNode::NoAgent]).collect());
    let report = fleet::json_of(&fleet, "top svc/web");
    let order: Vec<_> = report["endpoints"].as_array().unwrap().iter().map(|endpoint| &endpoint["node"]).collect();
    assert_eq!(order, ["node-001", "node-002", "node-000"]);
    let worst = format!("POD NODE ADDRESS EXCHANGES/S FAILURES LATENCY FACTOR\nweb node-001 {} ", failing.address());
    let pieces = [&worst, "% - 0.05\n", "without --enable-adaptive-weights): node-003", "No agent on 1 node: node-004"];
    assert_has(&fleet::text_of(&fleet, "top web"), &pieces);
}

#[test]
fn top_says_why_a_pod_is_not_in_its_table() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    let mut objects = site.objects(adaptive());
    objects[1]["metadata"]["namespace"] = "other".into();
    site.node.set_manifests(&objects);
    let _agent = site.node.agent(ADAPTIVE);
    let fleet = FakeFleet::start(&lab, vec![FakeNode::Agent(site.node.host.clone())]);
    let line = format!("{} on node-000 is not measured: no Pod of the Service's namespace", site.address());
    eventually(&line, true, || fleet::text_of(&fleet, "top web").contains(&line));
}

#[test]
fn a_meter_that_cannot_start_is_tried_again_and_measures_the_cluster_policy_too() {
    let lab = Lab::new();
    let site = Site::new(&lab);
    site.node.set_manifests(&site.objects(cluster_ip("web").annotated("adaptive-weight", "true")));
    let root = lab.folder("cgroups");
    let agent = site.node.agent(&format!("{ADAPTIVE} --cgroup-root {}", root.display()));
    eventually("the fault is shown", true, || site.explain().contains("[fail] adaptive weight: "));
    std::os::unix::fs::symlink(site.node.cgroup(), root.join("unified")).unwrap();
    eventually("the factor", Some(0.05), || {
        site.send(&lab.lb, "/status/500");
        agent.find_metric("adaptive_factor", &[])
    });
}
