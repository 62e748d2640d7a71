//! Weights, drains and HAProxy's agent check.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use nodepulse_lab::{
    Agent, Artefact, HealthChecker, Host, Lab, Node, Process,
    client::{self, GET},
    eventually, haproxy, keepalived, nginx,
    objects::*,
    throughout,
};
use serde_json::{Value, json};

use crate::{PORT, WITHOUT_PROXY, web, web_node};

/// One column of HAProxy's statistics, for each server of the backend `nodes`.
pub fn haproxy_column(host: &Host, name: &str) -> Vec<String> {
    let Ok(reply) = host.get(([127, 0, 0, 1], 8404).into(), "/;csv") else { return Vec::new() };
    let column = reply.body.split(',').position(|title| title == name).unwrap();
    let servers = reply.body.lines().filter(|line| line.starts_with("nodes,") && !line.contains("END,"));
    servers.map(|line| line.split(',').nth(column).unwrap().into()).collect()
}

#[test]
fn annotations_change_the_weight_and_leave_the_count() {
    let (lab, node) = web_node();
    let _agent =
        node.agent(&format!("{WITHOUT_PROXY} --drain-on-taint example.com/spot,a=yes,b:NoSchedule,c=yes:NoExecute"));
    let elsewhere = slice("elsewhere", "web", &[endpoint("198.19.9.1").with("nodeName", "worker-2")]);
    let weighted = service("web", PORT).annotated("weight-per-endpoint", "10");
    let own = || self::node(&node);
    let tainted = |key: &str| own().with("spec.taints", json!([{ "key": key, "effect": "NoSchedule" }]));
    let with_value = |key, value: &str, effect: &str| {
        tainted(key).with("spec.taints.0.value", value).with("spec.taints.0.effect", effect)
    };
    for (node_object, expected) in [
        (own(), (200, 30)),
        (own().annotated("weight-factor", "1.5"), (200, 45)),
        (own().annotated("weight-factor", "0.001"), (200, 1)),
        (own().annotated("weight-factor", "100"), (200, 1000)),
        (own().annotated("weight-factor", "NaN"), (200, 30)),
        (own().annotated("drain", "true"), (503, 0)),
        (tainted("example.com/other"), (200, 30)),
        (tainted("example.com/spot"), (503, 0)),
        (with_value("a", "no", "NoSchedule"), (200, 30)),
        (with_value("a", "yes", "NoSchedule"), (503, 0)),
        (with_value("b", "any", "NoExecute"), (200, 30)),
        (with_value("b", "any", "NoSchedule"), (503, 0)),
        (with_value("c", "yes", "NoSchedule"), (200, 30)),
        (with_value("c", "yes", "NoExecute"), (503, 0)),
    ] {
        node.set_manifests(&[weighted.clone(), ready("web", 3), elsewhere.clone(), node_object.clone()]);
        eventually(&node_object.to_string(), Ok(expected), || lab.lb.health_check(node.v4(PORT)));
        assert_eq!(lab.lb.send(node.v4(PORT), &[GET]).unwrap().json()["localEndpoints"], 3);
    }
}

#[test]
fn a_new_endpoint_ramps_up_and_a_restart_leaves_warm_ones_warm() {
    let (lab, node) = web_node();
    let with = |ramp: &str, count| {
        node.set_manifests(&[
            service("web", PORT).annotated("weight-per-endpoint", "100").annotated("slow-start", ramp),
            ready("web", count),
        ]);
    };
    let weight = || lab.lb.health_check(node.v4(PORT)).unwrap().1;
    with("8s", 1);
    let agent = node.agent(WITHOUT_PROXY);
    assert_eq!(weight(), 100);

    with("8s", 2);
    let mut seen = Vec::new();
    eventually("the ramp ends", 200, || {
        let current = weight();
        seen.push(current);
        current
    });
    seen.dedup();
    assert!(seen.is_sorted() && seen.len() > 5, "{seen:?}");

    drop(agent);
    with("1h", 2);
    let _agent = node.agent(WITHOUT_PROXY);
    assert_eq!(weight(), 200);
}

/// Sends a line of HAProxy's agent-check protocol, and gives the reply.
pub fn agent_check(from: &Host, to: SocketAddr, line: &str) -> String {
    let mut stream = from.run(|| client::connect(to)).unwrap();
    let mut reply = String::new();
    stream.write_all(line.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).unwrap();
    reply
}

#[test]
fn the_agent_check_gives_a_weight_and_never_takes_a_node_out() {
    let (lab, node) = web_node();
    node.set_manifests(&[
        dual_stack(service("web", PORT)),
        ready("web", 2),
        ready_v6("web", 5),
        service("idle", PORT + 1),
        service("ignored", PORT + 2).annotated("ignore", "true").annotated("weight-per-endpoint", "10"),
        ready("ignored", 3),
    ]);
    let _agent = node.agent(&format!("{WITHOUT_PROXY} --agent-check-addr [::]:10292"));
    for (to, line, reply) in [
        (node.v4(10292), "default/web\n", "up 2%\n"),
        (node.v6(10292), "default/web\r\n", "up 5%\n"),
        (node.v4(10292), "default/idle\n", "up 1%\n"),
        (node.v4(10292), "default/web 1;", "up 200%\n"),
        (node.v4(10292), "default/web 3;", "up 67%\n"),
        (node.v4(10292), "default/idle 1;", "up 100%\n"),
        (node.v4(10292), "default/ignored 1;", "up 3000%\n"),
        (node.v4(10292), "default/absent\n", "up 100% #no such health port\n"),
        (node.v4(10292), "down 0%\n", "up 100% #expected namespace/name, and perhaps the server's weight\n"),
    ] {
        assert_eq!(agent_check(&lab.lb, to, line), reply);
    }
}

/// A node whose port 80 leads to its own pods in turn, as the Local policy has it. Each pod answers with its address.
struct Backend {
    node: Node,
    objects: Vec<Value>,
    _running: (Agent, Vec<Process>, Vec<nodepulse_lab::Pod>),
}

impl Backend {
    fn new(lab: &Lab, pods: usize) -> Self {
        let node = lab.node();
        let pods: Vec<_> = (0..pods).map(|_| node.pod()).collect();
        let servers =
            pods.iter().map(|pod| nginx(&pod.host, "server { listen 8080; return 200 $server_addr; }")).collect();
        let turns: Vec<_> = pods.iter().enumerate().map(|(turn, pod)| format!("{turn} : {}", pod.v4)).collect();
        let rule = format!("tcp dport 80 dnat to numgen inc mod {} map {{ {} }} : 8080", pods.len(), turns.join(", "));
        node.host
            .nft(&format!("table ip service {{ chain in {{ type nat hook prerouting priority dstnat; {rule}; }}; }}"));
        let endpoints: Vec<_> = pods.iter().map(|pod| endpoint(pod.v4)).collect();
        let objects = vec![service("web", PORT), slice("web", "web", &endpoints)];
        node.set_manifests(&objects);
        let agent = node.agent("--agent-check-addr :10292");
        Self { node, objects, _running: (agent, servers, pods) }
    }
}

#[test]
fn haproxy_gives_each_pod_an_equal_share_and_a_drain_loses_no_request() {
    let lab = Lab::new();
    let backends = [1, 2, 5].map(|pods| Backend::new(&lab, pods));
    let servers = |options: &str| {
        backends
            .each_ref()
            .map(|backend| format!(" server n{} {} {options}\n", backend.node.index, backend.node.v4(80)))
            .concat()
    };
    let checks = format!("check port {PORT} inter 1s");
    let _haproxy = haproxy(
        &lab.lb,
        &format!(
            "defaults\n mode tcp\n retries 0\n timeout connect 5s\n timeout client 20s\n timeout server 20s\n timeout check 5s\n\
         listen stats\n mode http\n bind 127.0.0.1:8404\n stats enable\n stats uri /\n\
         listen plain\n bind 127.0.0.1:8001\n balance roundrobin\n option httpchk\n{}\
         listen nodes\n bind 127.0.0.1:8002\n balance roundrobin\n option httpchk\n{}",
            servers(&checks),
            servers(&format!(
                "{checks} weight 1 agent-check agent-port 10292 agent-inter 100ms agent-send \"default/web 1;\""
            )),
        ),
    );
    let weights = || haproxy_column(&lab.lb, "weight").join(" ");
    eventually("HAProxy has the weights", "1 2 5".into(), weights);

    let shares = |port: u16, requests: u32| {
        let mut shares = BTreeMap::<String, u32>::new();
        for _ in 0..requests {
            *shares.entry(lab.lb.get(([127, 0, 0, 1], port).into(), "/").unwrap().body).or_default() += 1;
        }
        shares.into_values().collect::<Vec<_>>()
    };
    assert_eq!(shares(8001, 2400), [800, 400, 400, 160, 160, 160, 160, 160]);
    let weighted = shares(8002, 2400);
    assert!(weighted.len() == 8 && weighted.iter().all(|share| share.abs_diff(300) <= 30), "{weighted:?}");

    let load = HealthChecker::start(&lab.lb, ([127, 0, 0, 1], 8002).into(), &[GET]);
    load.await_checks(100);
    let Backend { node: largest, objects, .. } = &backends[2];
    largest.set_manifests(&[objects.as_slice(), &[node(largest).annotated("drain", "true")]].concat());
    eventually("HAProxy takes the node out", "UP UP DOWN".into(), || haproxy_column(&lab.lb, "status").join(" "));
    load.await_checks(100);
    assert!(matches!(&load.finish()[..], [outcome] if outcome.starts_with("200")));
    assert_eq!(shares(8002, 300).len(), 3);

    // A quarter of each weight, for nodes whose weights pass HAProxy's 256.
    drop(_haproxy);
    for Backend { node, objects, .. } in &backends {
        node.set_manifests(&[objects[0].clone().annotated("weight-per-endpoint", "200"), objects[1].clone()]);
    }
    let _haproxy = haproxy(
        &lab.lb,
        &format!(
            "defaults\n timeout connect 5s\n timeout client 5s\n timeout server 5s\n\
         listen stats\n mode http\n bind 127.0.0.1:8404\n stats enable\n stats uri /\nbackend nodes\n{}",
            servers("weight 25 agent-check agent-port 10292 agent-inter 100ms agent-send \"default/web\\n\""),
        ),
    );
    eventually("the ratios are kept", "50 100 250".into(), weights);
}

/// nginx stands in for kube-proxy, which says 200 on all nodes but the last.
#[test]
fn what_haproxy_keeps_of_an_agent_check_is_harmless_on_a_mixed_fleet() {
    let lab = Lab::new();
    let [current, without, released, empty] = [(); 4].map(|()| lab.node());
    let proxy = |node: &Node| nginx(&node.host, &format!("server {{ listen {PORT}; return 200; }}"));
    let flags = |node: &Node, count| {
        node.set_manifests(&web(count));
        format!("{} {WITHOUT_PROXY} --agent-check-addr :10292", node.manifests_flag())
    };
    let _running = (current.start_agent(&flags(&current, 2)).ready(), proxy(&without));
    let _released = released.start_build(&Artefact::ReleasedAgent.path(), None, &flags(&released, 2)).ready();
    let leaving = empty.start_agent(&flags(&empty, 0)).ready();
    let servers =
        [&current, &without, &released, &empty].map(|node| format!(" server n{} {}\n", node.index, node.v4(80)));
    let _haproxy = haproxy(
        &lab.lb,
        &format!(
            "defaults\n timeout connect 5s\n timeout client 5s\n timeout server 5s\n timeout check 5s\n\
             listen stats\n mode http\n bind 127.0.0.1:8404\n stats enable\n stats uri /\nbackend nodes\n option httpchk\n \
             default-server check port {PORT} inter 200ms weight 1 agent-check agent-port 10292 agent-inter 500ms \
             agent-send \"default/web 1;\"\n{}",
            servers.concat()
        ),
    );
    let seen = || ["status", "weight"].map(|column| haproxy_column(&lab.lb, column).join(" "));
    let expected = |status: &str| [status.to_owned(), "2 1 1 1".into()];
    eventually("a node without a word from us counts as one pod", expected("UP UP UP DOWN"), seen);
    throughout(Duration::from_secs(3), "the first release says nothing", "2 1 1 1".into(), || seen()[1].clone());

    drop(leaving);
    empty.cli_text("cleanup");
    let _proxy = proxy(&empty);
    eventually("a pod arrives after the agent has gone", expected("UP UP UP UP"), seen);
}

#[test]
#[ignore = "needs IPVS: `old_kernels` runs it in a guest"]
fn keepalived_takes_the_weight_from_the_script() {
    let (lab, node) = web_node();
    let _agent = node.agent(WITHOUT_PROXY);
    let script = lab.file("check.sh", include_str!("../../examples/keepalived-check.sh"));
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let command = format!("{} {}", script.display(), node.v4(PORT));
    let check = format!("misc_path \"{command}\"\n misc_dynamic\n misc_timeout 20\n warmup 0");
    let _keepalived = keepalived(
        &lab.lb,
        &format!(
            "global_defs {{\n script_user root\n}}\nvirtual_server 198.18.50.1 80 {{\n delay_loop 1\n lb_algo wrr\n \
             lb_kind NAT\n protocol TCP\n real_server {} 80 {{\n MISC_CHECK {{\n {check}\n }}\n }}\n}}\n",
            node.v4(0).ip()
        ),
    );
    let weight = || {
        let table = lab.lb.sh("busybox cat /proc/net/ip_vs");
        Some(table.split_once(" Masq ")?.1.split_whitespace().next()?.to_owned())
    };
    for (endpoints, expected) in [(2, Some("40")), (20, Some("253")), (0, None), (1, Some("20"))] {
        node.set_manifests(&[service("web", PORT).annotated("weight-per-endpoint", "20"), ready("web", endpoints)]);
        eventually("the weight in IPVS", expected.map(String::from), weight);
    }
}
