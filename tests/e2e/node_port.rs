//! The node-level port, by which load balancers check nodes for Services with the Cluster policy.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use nix::sys::signal::Signal;
use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Agent, Artefact, Cluster, HealthChecker, Host, KubeProxy, Lab, Node, Reply,
    client::{CLOUD, GET, HEAD, POST, PROXY_V1, VERBOSE, proxy_v2},
    eventually, haproxy, nginx,
    objects::*,
    throughout,
};
use serde_json::{Value, json};

use crate::{PORT, await_event, proxy::beside_kube_proxy, web, web_node, weights::haproxy_column};

const NODE_PORT: u16 = 10256;
const FLAG: &str = "--node-health-port 10256";
const LIVEZ: &[u8] = b"GET /livez HTTP/1.1\r\nHost: node\r\nConnection: close\r\n\r\n";
const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The statuses of `/healthz` and `/livez`.
fn statuses(from: &Host, to: SocketAddr) -> [Option<u16>; 2] {
    [GET, LIVEZ].map(|request| from.send(to, &[request]).ok().map(|reply| reply.status))
}

fn port_status(agent: &Agent) -> Value {
    agent.admin("/v1/status").json()["nodeHealthPort"].take()
}

#[track_caller]
fn await_kernel(agent: &Agent) {
    eventually("why the kernel does not answer", Value::Null, || port_status(agent)["whyNotInKernel"].take());
}

/// A Service with the Cluster policy and this node port.
fn cluster_service(name: &str, node_port: u16) -> Value {
    let ports = json!([{ "name": "http", "port": 80, "targetPort": 8080, "nodePort": node_port }]);
    cluster_ip(name).with("spec", json!({ "type": "NodePort", "ports": ports }))
}

/// A reply with every time in its body blanked, once that is seen to be a time.
fn without_times(reply: Reply) -> (u16, BTreeMap<String, String>, Value) {
    fn blank(value: &mut Value) {
        match value {
            Value::String(time) => assert!(humantime::parse_rfc3339(&std::mem::take(time)).is_ok()),
            Value::Object(fields) => fields.values_mut().for_each(blank),
            _ => {}
        }
    }
    let mut body = reply.json();
    blank(&mut body);
    let Reply { status, mut headers, .. } = reply.comparable();
    // Go leaves the zeros at the end of a time's fraction out.
    assert!(headers.remove("content-length").is_some());
    (status, headers, body)
}

#[test]
fn the_kernel_answers_both_paths_and_hyper_any_other() {
    let (lab, node) = web_node();
    let agent = node.agent(&format!("--mode standalone {FLAG} --lease 5m"));
    node.set_manifests(&[web(2).as_slice(), &[self::node(&node).annotated("drain", "true")]].concat());
    eventually("the drain", [Some(503), Some(200)], || statuses(&lab.lb, node.v4(NODE_PORT)));

    for to in [node.v4(NODE_PORT), node.v6(NODE_PORT)] {
        for path in ["/", "/healthz/", "/healthzz", "/live", "/livez/x"] {
            assert_eq!(lab.lb.get(to, path).unwrap().status, 404, "{path}");
        }
        let from_kernel = without_times(lab.lb.send(to, &[GET]).unwrap());
        for pieces in [&[VERBOSE][..], &[&GET[..9], &GET[9..]]] {
            assert_eq!(without_times(lab.lb.send(to, pieces).unwrap()), from_kernel);
        }
        assert_eq!(lab.lb.send(to, &[POST]).unwrap().status, 404);
    }

    agent.freeze();
    let header = proxy_v2();
    for to in [node.v4(NODE_PORT), node.v6(NODE_PORT)] {
        let requests: [(&[&[u8]], u16); 7] = [
            (&[CLOUD], 503),
            (&[HEAD], 503),
            (&[PROXY_V1, GET], 503),
            (&[LIVEZ], 200),
            (&[&header, LIVEZ], 200),
            (&[b"HEAD /livez?a=b HTTP/1.0\r\n\r\n"], 200),
            (&[b"OPTIONS /livez HTTP/1.0\r\n\r\n"], 200),
        ];
        for (pieces, status) in requests {
            assert_eq!(lab.lb.send(to, pieces).unwrap().status, status, "{}", pieces.concat().escape_ascii());
        }
    }
    assert_eq!(lab.lb.get(node.v4(PORT), "/livez").unwrap().summary(), (503, 0), "a Service's port has one answer");

    drop(agent);
    let status = node.cli_text("status");
    assert!(status.contains("Node-level port 10256: /healthz 503, /livez 200\n  node drained"), "{status}");
}

#[test]
fn both_paths_say_what_kube_proxy_says_through_taints_faults_and_deletion() {
    let (lab, node, cluster, proxy) = beside_kube_proxy("iptables");
    let agent = node.agent_in(&cluster, FLAG);
    // A client on the node itself does not come past the responder.
    let assert_parity = |what: &str, expected: [u16; 2]| {
        eventually(what, expected.map(Some), || statuses(&node.host, node.v4(NODE_PORT)));
        await_kernel(&agent);
        for (to, request) in [(node.v4(NODE_PORT), GET), (node.v6(NODE_PORT), GET), (node.v4(NODE_PORT), LIVEZ)] {
            eventually(what, None, || {
                let answered = || [Outcome::Healthy, Outcome::Unhealthy].map(|status| node.count(Hook::Tc, status));
                let before = answered();
                let [ours, theirs] =
                    [&lab.lb, &node.host].map(|from| without_times(from.send(to, &[request]).unwrap()));
                (ours != theirs || answered() == before).then_some((ours, theirs))
            });
        }
    };
    let tainted = |key: &str| self::node(&node).with("spec.taints", json!([{ "key": key, "effect": "NoSchedule" }]));

    assert_parity("at the start", [200, 200]);
    cluster.apply(&[tainted("ToBeDeletedByClusterAutoscaler")]);
    assert_parity("the autoscaler's taint", [503, 200]);
    cluster.apply(&[tainted("node.kubernetes.io/unschedulable")]);
    assert_parity("another taint", [200, 200]);

    proxy.break_rules(true);
    cluster.apply(&[ready("web", 3)]);
    eventually("a proxy that cannot write its rules", [Some(503); 2], || statuses(&lab.lb, node.v4(NODE_PORT)));
    proxy.break_rules(false);
    assert_parity("the proxy has recovered", [200, 200]);

    cluster.apply(&[self::node(&node).with("metadata.finalizers", json!(["example.com/hold"]))]);
    cluster.delete(&self::node(&node));
    assert_parity("a Node that is being deleted", [503, 200]);
}

#[test]
fn twenty_crashes_and_a_restart_of_kube_proxy_fail_no_check() {
    let (lab, node, cluster, mut proxy) = beside_kube_proxy("iptables");
    let flags = format!("{} {FLAG} --datapath xdp", cluster.agent_flag());
    let mut agent = node.start_agent(&flags).ready();
    await_kernel(&agent);
    // kube-proxy fails a health check with a PROXY header, so it cannot hide a gap.
    let checkers = [GET, LIVEZ].map(|request| HealthChecker::start(&lab.lb, node.v4(NODE_PORT), &[PROXY_V1, request]));

    let mut random = fastrand::Rng::with_seed(13);
    for round in 0..20 {
        agent.kill();
        checkers[0].await_checks(5);
        agent = node.start_agent(&flags);
        if round % 2 == 0 {
            agent = agent.ready();
        } else {
            // The next crash comes in the middle of this start.
            sleep(Duration::from_millis(random.u64(..400)));
        }
    }
    let _agent = agent.ready();

    proxy.kill();
    checkers[0].await_checks(500);
    let _proxy = KubeProxy::start(&node, &cluster, "iptables", KubeProxy::EAGER);
    checkers[0].await_checks(300);
    assert_eq!(checkers.map(HealthChecker::finish), [["200"]; 2]);
}

#[test]
fn standalone_crashes_an_upgrade_and_a_rollback_leave_the_port_answered() {
    let (lab, node) = web_node();
    let flags = format!("{} {FLAG}", node.manifests_flag());
    let mut agent = node.start_build(&Artefact::ReleasedAgent.path(), None, &flags).ready();
    agent.kill();
    agent = node.start_agent(&flags).ready();
    let checker = HealthChecker::start(&lab.lb, node.v6(NODE_PORT), &[GET]);
    for _ in 0..5 {
        agent.kill();
        checker.await_checks(20);
        agent = node.start_agent(&flags).ready();
    }
    assert_eq!(checker.finish(), ["200"]);

    // The first release has only its listener, and must not find our frozen answer in front of that.
    agent.kill();
    node.set_manifests(&[web(2).as_slice(), &[self::node(&node).annotated("drain", "true")]].concat());
    let _agent = node.start_build(&Artefact::ReleasedAgent.path(), None, &flags).ready();
    assert_eq!(statuses(&lab.lb, node.v4(NODE_PORT)), [Some(503), Some(200)]);
}

#[test]
fn the_port_goes_back_to_the_proxy_whenever_that_knows_better() {
    let (lab, node, cluster, mut proxy) = beside_kube_proxy("iptables");
    let on_other_node = |address: &str| slice("shop", "shop", &[endpoint(address).with("nodeName", "worker-2")]);
    cluster.apply(&[cluster_service("shop", 31080), on_other_node("198.19.9.1")]);
    let mut agent = node.agent_in(&cluster, FLAG);
    // Only the kernel closes a connection that is to be kept alive.
    let is_ours = || {
        let mut connection = lab.lb.run(|| nodepulse_lab::client::Connection::open(node.v4(NODE_PORT)));
        connection.ask(&[CLOUD]).header("connection").is_some()
    };
    eventually("the kernel answers", true, is_ours);

    cluster.apply(&[self::node(&node).annotated("ignore", "true")]);
    eventually("the Node is ignored", false, is_ours);
    cluster.apply(&[self::node(&node)]);
    eventually("it is ours again", true, is_ours);

    let tenant =
        cluster_ip("tenant").with("spec.externalIPs", json!([node.v6(0).ip()])).with("spec.ports.0.port", NODE_PORT);
    cluster.apply(std::slice::from_ref(&tenant));
    eventually("a Service uses the number", false, is_ours);
    await_event(&cluster, "PortConflict", &node.name);
    cluster.delete(&tenant);
    eventually("it is ours again", true, is_ours);

    agent.signal(Signal::SIGTERM);
    assert!(agent.wait().success());
    assert!(!is_ours(), "no answer outlives a stopped agent");
    agent = node.agent_in(&cluster, FLAG);
    eventually("it is ours again", true, is_ours);
    throughout(Duration::from_secs(5), "the proxy has long had the rules", true, is_ours);

    proxy.kill();
    let seen = || statuses(&lab.lb, node.v4(NODE_PORT));
    throughout(Duration::from_secs(3), "the proxy's rules still hold", [Some(200); 2], seen);
    cluster.apply(&[on_other_node("198.19.9.2")]);
    eventually("they lead to an endpoint that has gone", [None; 2], seen);
    assert!(port_status(&agent)["whyNotInKernel"].as_str().unwrap().contains("out of date"));
}

#[test]
fn a_service_with_the_same_health_port_has_it_until_it_is_deleted() {
    let (lab, node) = web_node();
    let _agent = node.agent(&format!("--mode standalone {FLAG}"));
    let seen = || statuses(&lab.lb, node.v4(NODE_PORT));
    for _ in 0..2 {
        node.set_manifests(&[service("web", NODE_PORT)]);
        eventually("the Service, which has no endpoint", [Some(503); 2], seen);
        node.set_manifests(&web(2));
        eventually("the node", [Some(200); 2], seen);
    }
}

#[test]
fn a_load_balancers_ip_and_every_address_of_the_node_are_answered() {
    let (lab, node) = web_node();
    node.host.sh("ip address add 198.18.1.3/24 dev eth0");
    node.host.sh("ip route add local 198.18.50.1 dev eth0");
    lab.lb.sh(&format!("ip route add 198.18.50.1 via {}", node.v4(0).ip()));
    let _agent = node.agent(&format!("--mode standalone {FLAG} --node-port-addresses 198.18.1.2/32"));
    let at = |ip: [u8; 4]| statuses(&lab.lb, (ip, NODE_PORT).into());
    assert_eq!([[198, 18, 1, 2], [198, 18, 1, 3], [198, 18, 50, 1]].map(at), [[Some(200); 2]; 3]);

    node.host.sh("ip route del local 198.18.50.1 dev eth0");
    node.host.sh("ip route add prohibit 198.18.50.1");
    node.host.sysctl("ipv4/ip_forward", "1");
    eventually("an address that has gone", [None; 2], || at([198, 18, 50, 1]));
}

/// Two nodes with kube-proxy and the agent, and one pod of the Cluster Service `shop` on each.
struct TwoNodes {
    nodes: [Node; 2],
    cluster: Cluster,
    _processes: Vec<Box<dyn std::any::Any>>,
    lab: Lab,
}

impl TwoNodes {
    const SHOP_PORT: u16 = 31080;

    fn new(flags: &str) -> Self {
        let lab = Lab::new();
        let mut nodes = [lab.node(), lab.node()];
        nodes[1].name = "worker-2".into();
        lab.lb.sysctl("ipv4/ip_forward", "1");
        let cluster = Cluster::start(&lab, &nodes[0]);
        let pods = nodes.each_ref().map(Node::pod);
        let endpoints = [0, 1].map(|at| endpoint(pods[at].v4).with("nodeName", nodes[at].name.as_str()));
        cluster.apply(&[node(&nodes[1]), cluster_service("shop", Self::SHOP_PORT), slice("shop", "shop", &endpoints)]);

        let mut processes: Vec<Box<dyn std::any::Any>> = Vec::new();
        for (node, pod) in nodes.iter().zip(pods) {
            let proxy = KubeProxy::start(node, &cluster, "iptables", KubeProxy::EAGER);
            let agent = node.agent_in(&cluster, &format!("{FLAG} {flags}"));
            await_kernel(&agent);
            processes.push(Box::new((agent, proxy, nginx(&pod.host, "server { listen 8080; return 200; }"), pod)));
            eventually("the node port", Some(200), || {
                lab.lb.get(node.v4(Self::SHOP_PORT), "/").ok().map(|reply| reply.status)
            });
        }
        Self { nodes, cluster, _processes: processes, lab }
    }

    fn healthz(&self) -> [Option<u16>; 2] {
        self.nodes.each_ref().map(|node| statuses(&self.lab.lb, node.v4(NODE_PORT))[0])
    }
}

#[test]
fn a_drained_node_leaves_haproxy_for_a_cluster_service_with_no_failed_request() {
    let setup = TwoNodes::new(&format!("--drain-on-label {EXCLUDE_LABEL}"));
    let TwoNodes { lab, nodes, cluster, .. } = &setup;
    let servers =
        nodes.each_ref().map(|node| format!(" server {} {}\n", node.name, node.v4(TwoNodes::SHOP_PORT))).concat();
    let config = format!(
        "defaults\n mode tcp\n retries 0\n timeout connect 5s\n timeout client 10s\n timeout server 10s\n\
         listen stats\n mode http\n bind 127.0.0.1:8404\n stats enable\n stats uri /\n\
         listen nodes\n bind 127.0.0.1:8000\n balance roundrobin\n option httpchk GET /healthz\n\
         default-server check port {NODE_PORT} check-send-proxy inter 1s fall 2 rise 1\n{servers}"
    );
    let _haproxy = haproxy(&lab.lb, &config);
    let column = |name| haproxy_column(&lab.lb, name);
    eventually("both nodes pass", ["200", "200"].map(String::from).to_vec(), || column("check_code"));

    let is_done = AtomicBool::new(false);
    let balancer = &lab.lb;
    let outcomes = thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut outcomes = BTreeMap::<_, u32>::new();
            for _ in (0..20_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let outcome = balancer.get(([127, 0, 0, 1], 8000).into(), "/");
                *outcomes.entry(outcome.map(|reply| reply.status).map_err(|error| error.kind())).or_default() += 1;
                sleep(Duration::from_millis(5));
            }
            outcomes
        });
        let sessions = |at: usize| column("stot")[at].parse::<u32>().unwrap();
        eventually("both nodes get requests", true, || sessions(0) > 50 && sessions(1) > 50);

        cluster.apply(&[node(&nodes[0]).labelled(EXCLUDE_LABEL, "")]);
        eventually("the node has left", ["DOWN", "UP"].map(String::from).to_vec(), || column("status"));
        eventually("its last requests have ended", "0".to_owned(), || column("scur").remove(0));
        // The node now goes away for whoever still sends to it. A reply that it forwards may have the same port.
        nodes[0].host.nft(&format!(
            "table ip gone {{ chain in {{ type filter hook prerouting priority -200; \
             ip daddr {} tcp dport {} reject with tcp reset; }}; }}",
            nodes[0].v4(0).ip(),
            TwoNodes::SHOP_PORT
        ));
        let before = [0, 1].map(sessions);
        eventually("the other node gets them all", true, || sessions(1) > before[1] + 200);
        assert_eq!(sessions(0), before[0]);
        is_done.store(true, Ordering::Relaxed);
        client.join().unwrap()
    });
    assert_eq!(outcomes.keys().collect::<Vec<_>>(), [&Ok(200)], "{outcomes:?}");
    assert_eq!(statuses(&lab.lb, nodes[0].v4(NODE_PORT)), [Some(503), Some(200)], "a drain fails /healthz alone");
}

#[test]
fn a_taint_or_a_label_on_every_node_takes_none_out() {
    let setup = TwoNodes::new("--drain-on-taint karpenter.sh/disrupted:NoSchedule --drain-on-label pool=old");
    let [first, second] = setup.nodes.each_ref().map(node);
    let taint = json!([{ "key": "karpenter.sh/disrupted", "effect": "NoSchedule" }]);

    setup.cluster.apply(&[first.with("spec.taints", taint), second.clone().labelled("pool", "new")]);
    eventually("one node is drained", [Some(503), Some(200)], || setup.healthz());
    setup.cluster.apply(&[second.clone().labelled("pool", "old")]);
    eventually("both drains wait", [Some(200); 2], || setup.healthz());
    throughout(Duration::from_secs(2), "both drains wait", [Some(200); 2], || setup.healthz());
    assert!(setup.nodes[1].cli_text("status").contains("the drain waits"));

    setup.cluster.apply(&[second.labelled("pool", "old").annotated("drain", "true")]);
    eventually("the annotation is an order", [Some(200), Some(503)], || setup.healthz());
}
