//! The admin API: verdicts as status codes, the tree, the metrics, logs and Events.

use std::{fs::File, process::Command};

use nodepulse_lab::{
    Agent, Cluster, Lab,
    client::{GET, VERBOSE},
    eventually,
    objects::*,
    tool,
};
use serde_json::{Value, json};

use crate::{PORT, REFUSED, WITHOUT_PROXY, agents_events, parity::random_edit, web, web_node};

/// The status and the verdict that `/health` gives for a Service.
fn verdict(agent: &Agent, path: &str) -> (u16, String) {
    let reply = agent.admin(&format!("/health/default/{path}"));
    (reply.status, reply.header("x-nodepulse-verdict").unwrap().into())
}

/// Every line of a tree, as `verdict name: reason`.
pub fn lines(tree: &Value) -> Vec<String> {
    let [verdict, name, reason] = ["verdict", "name", "reason"].map(|field| tree[field].as_str().unwrap());
    let below = tree["children"].as_array().into_iter().flatten().flat_map(lines);
    [format!("{verdict} {name}: {reason}")].into_iter().chain(below).collect()
}

#[test]
fn any_service_has_a_verdict_in_either_scope() {
    let (_lab, node) = web_node();
    let remote = |name: &str| slice(name, name, &[endpoint("198.19.9.1").with("nodeName", "worker-2")]);
    let headless = ready("peers", 1).labelled("service.kubernetes.io/headless", "");
    node.set_manifests(&[
        service("web", PORT),
        remote("web"),
        cluster_ip("inner"),
        remote("inner"),
        cluster_ip("idle"),
        cluster_ip("peers").with("spec.clusterIP", "None"),
        headless,
    ]);
    let agent = node.agent(WITHOUT_PROXY);
    for (path, status, word) in [
        ("web", 503, "empty"),
        ("web?scope=cluster", 200, "bound"),
        ("inner", 200, "bound"),
        ("inner?scope=node", 503, "empty"),
        ("idle", 503, "empty"),
        ("peers", 200, "bound"),
        ("absent", 404, "neg"),
        ("No%20Name", 404, "neg"),
    ] {
        assert_eq!(verdict(&agent, path), (status, word.into()), "{path}");
    }
    let raw = |request: &str| node.host.send(([127, 0, 0, 1], 10290).into(), &[request.as_bytes()]).unwrap();
    let head = raw("HEAD /health/default/inner HTTP/1.0\r\n\r\n");
    assert_eq!((head.status, head.header("x-nodepulse-verdict"), head.body.as_str()), (200, Some("bound"), ""));
    assert_eq!(raw("DELETE /health/default/inner HTTP/1.0\r\n\r\n").status, 405);
    assert_eq!(agent.admin("/health/default/web?scope=zone").body, "scope is node or cluster\n");
    assert_eq!(agent.admin("/v1/services").json().as_array().unwrap().len(), 4);
}

#[test]
fn the_tree_gives_a_reason_at_every_level() {
    let (_lab, node) = web_node();
    let pod = json!({ "kind": "Pod", "name": "web-0" });
    let leaving = endpoint("198.19.9.2").with("conditions", json!({ "ready": false, "terminating": true }));
    node.set_manifests(&[
        service("web", PORT),
        slice("web-a", "web", &[endpoint("198.19.9.1").with("targetRef", pod), leaving]),
        slice("web-b", "web", &[endpoint("198.19.9.3")]).with("ports", json!([])),
        cluster_ip("inner"),
    ]);
    let agent = node.agent(WITHOUT_PROXY);
    let tree = |name: &str| {
        let reply = agent.admin(&format!("/v1/services/default/{name}"));
        assert_eq!(reply.status, 200);
        lines(&reply.json())
    };
    assert_eq!(
        tree("web"),
        [
            "bound default/web: 1 ready endpoint on this node",
            "bound checks: none fails",
            "bound sync: up to date",
            "bound node: Node \"worker-1\"",
            "bound proxy: not followed",
            "bound health port: 30000",
            "bound IPv4: 1 ready endpoint on this node",
            "bound weight: 1 × 1 per endpoint × 1 for the node = 1",
            "bound slice web-a: 1 ready here, 0 elsewhere, on port 8080",
            "bound 198.19.9.1 (pod web-0): ready",
            "empty 198.19.9.2: terminating",
            "empty slice web-b: no port: its pods may lack the one that the Service's targetPort names",
        ]
    );
    assert!(tree("inner").contains(&"neg health port: none: its type is not LoadBalancer".into()));
    assert_eq!(tree("absent")[0], "neg default/absent: no such Service");
}

#[test]
fn the_monitor_address_gives_status_codes_and_metrics_and_nothing_more() {
    let (lab, node) = web_node();
    let _agent = node.agent("--monitor-addr :10291");
    let get = |path| lab.lb.get(node.v4(10291), path).map(|reply| (reply.status, reply.body)).unwrap();
    assert_eq!(get("/health/default/web"), (200, "bound\n".into()));
    assert_eq!(get("/readyz?verbose"), (200, "ok\n".into()));
    assert!(get("/metrics").1.contains("nodepulse_build_info"));
    for path in ["/v1/services", "/v1/services/default/web", "/v1/status", "//v1/status", "/health/../v1/status"] {
        assert_eq!(get(path).0, 404, "{path}");
    }
    assert_eq!(lab.lb.health_check(node.v4(10290)), REFUSED, "the admin API is for the node alone");
}

#[test]
fn metrics_are_clean_complete_from_the_start_and_few() {
    let (lab, node) = web_node();
    node.set_manifests(&[]);
    // Linux allows quotes and backslashes in an interface's name.
    node.host.sh(r#"ip link add od"d\ up type veth peer name even"#);
    let agent = node.agent(&format!(r#"{WITHOUT_PROXY} --datapath xdp --interface eth0,od"d\"#));
    for strategy in ["\"local\"", "\"cluster\"", "\"mirror\""] {
        assert_eq!(["IPv4", "IPv6"].map(|family| agent.metric("ready_backends", &[strategy, family])), [0.0; 2]);
    }

    node.set_manifests(
        &[web(2).as_slice(), &[cluster_ip("inner"), ready("inner", 5), service("idle", PORT + 1)]].concat(),
    );
    eventually("the answer", 2.0, || agent.metric("ready_backends", &["\"local\"", "IPv4"]));
    for (port, request) in [(PORT, GET), (PORT, GET), (PORT, VERBOSE), (PORT + 1, GET)] {
        lab.lb.send(node.v4(port), &[request]).unwrap();
    }
    for (name, labels, value) in [
        ("ready_backends", &["\"cluster\"", "IPv4"][..], 5.0),
        ("service_ready_backends", &[], 4.0),
        ("service_weight", &["namespace=\"default\"", "service=\"web\"", "ip_family=\"IPv6\""], 2.0),
        ("probes_total", &["\"200\""], 3.0),
        ("probes_total", &["\"503\""], 1.0),
        ("probes_total", &["userspace"], 1.0),
        ("handoffs_total", &["verbose"], 1.0),
        ("attached", &["eth0"], 2.0),
        ("map_entries", &["answers"], 3.0),
    ] {
        assert_eq!(agent.metric(name, labels), value, "{name} {labels:?}");
    }
    assert_eq!(["idle", "inner"].map(|name| agent.find_metric("service_weight", &[name])), [None; 2]);
    assert!(agent.metric("service_last_probe_timestamp_seconds", &["web"]) > 1.7e9);
    assert!((1.0..=30.0).contains(&agent.metric("lease_remaining_seconds", &[])));

    assert_promtool_accepts_metrics(&lab, &agent);
}

pub fn assert_promtool_accepts_metrics(lab: &Lab, agent: &Agent) {
    let metrics = agent.admin("/metrics").body;
    assert!(!metrics.contains("_total gauge"));
    let lint = Command::new(tool("promtool"))
        .args(["check", "metrics"])
        .stdin(File::open(lab.file("metrics", metrics)).unwrap())
        .output()
        .unwrap();
    assert!(lint.status.success() && lint.stderr.is_empty(), "{}", String::from_utf8_lossy(&lint.stderr));
}

#[test]
fn the_log_has_a_line_for_each_verdict_change_and_none_for_a_health_check() {
    let (lab, node) = web_node();
    let agent = node.agent("--log-format json");
    agent.await_log("attached");
    let startup_lines = agent.log().lines().count();
    for request in [GET, VERBOSE] {
        lab.lb.send(node.v4(PORT), &[request]).unwrap();
    }

    for count in [1, 0, 3] {
        node.set_manifests(&web(count));
        eventually("the change", Ok(count), || lab.lb.health_check(node.v4(PORT)).map(|(_, weight)| weight));
    }
    agent.await_log("3 ready endpoints");
    let log: Vec<Value> = agent.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    // The log is written in order, so a line about either health check would be there by now.
    for line in &log[startup_lines..] {
        assert!(line["message"] == "reloaded the manifests" || line["message"] == "verdict changed", "{line}");
    }
    let changes: Vec<_> = log
        .iter()
        .filter(|line| line["message"] == "verdict changed")
        .map(|line| json!([line["service"], line["verdict"], line["reason"]]))
        .collect();
    assert_eq!(
        changes,
        [
            json!(["default/web", "empty", "no ready endpoint on this node"]),
            json!(["default/web", "bound", "3 ready endpoints on this node"])
        ]
    );
}

#[test]
fn a_bad_annotation_makes_one_event_for_the_cluster_and_stays_text() {
    let lab = Lab::new();
    let mut nodes = [lab.node(), lab.node()];
    nodes[1].name = "worker-2".into();
    let cluster = Cluster::start(&lab, &nodes[0]);
    let hostile = "x\n\u{1b}[31mERROR forged";
    cluster.apply(&[node(&nodes[1]), service("web", PORT).annotated("weight-per-endpoint", hostile), ready("web", 2)]);
    let agents = nodes.each_ref().map(|node| node.agent_in(&cluster, WITHOUT_PROXY));
    assert_eq!(lab.lb.health_check(nodes[0].v4(PORT)), Ok((200, 2)), "it takes no Service down");

    // The API server's own Events belong to another API group.
    let conflicts = || cluster.served(&[r#"code="409""#, r#"group="""#, r#"resource="events""#]);
    eventually("the second node finds the Event there", true, || conflicts() > 0);
    let message = r#"nodepulse.io/weight-per-endpoint is ignored: "x\n\u{1b}[31mERROR forged" is not a whole number from 1 to 1000"#;
    let seen: Vec<_> = agents_events(&cluster)
        .iter()
        .map(|event| json!([event["reason"], event["involvedObject"]["name"], event["message"]]))
        .collect();
    assert_eq!(seen, [json!(["InvalidAnnotation", "web", message])]);
    for text in [agents[0].log(), nodes[0].cli_text("explain default/web")] {
        assert!(text.contains(message) && !text.contains('\u{1b}'), "{text}");
    }
}

#[test]
fn the_port_the_status_code_the_tree_the_cli_and_the_metrics_agree_throughout_random_edits() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    let agent = node.agent_in(&cluster, WITHOUT_PROXY);
    let mut random = fastrand::Rng::with_seed(21);
    let mut verdicts = std::collections::BTreeSet::new();
    for step in 1..=80 {
        let what = random_edit(&cluster, &mut random);
        // Each watch delivers in order, so once the sentinel's Service and slice have arrived, so has the edit.
        cluster.apply(&[
            service("sentinel", 29999).annotated("weight-per-endpoint", &step.to_string()),
            ready("sentinel", step % 5 + 1),
        ]);
        eventually("the sentinel", Ok((200, step * (step % 5 + 1))), || lab.lb.health_check(node.v4(29999)));

        let status: Value = serde_json::from_str(&node.cli_text("status -o json")).unwrap();
        for index in 0..3 {
            let name = format!("random-{index}");
            let (code, word) = verdict(&agent, &name);
            assert_eq!(agent.admin(&format!("/v1/services/default/{name}")).json()["verdict"], word, "{what}");
            let row = status["ports"].as_array().unwrap().iter().find(|row| row["name"] == name);
            let gauges = ["service_weight", "service_ready_backends"]
                .map(|metric| agent.find_metric(metric, &[&name]).unwrap_or(0.0));
            match lab.lb.health_check(if index == 2 { node.v6(PORT + index) } else { node.v4(PORT + index) }) {
                Ok((answered, weight)) => {
                    let row = row.unwrap();
                    assert_eq!((code, gauges), (answered, [f64::from(weight); 2]), "{what}");
                    assert_eq!(
                        json!([row["verdict"], row["weight"], row["localEndpoints"]]),
                        json!([word, weight, weight]),
                        "{what}"
                    );
                }
                closed => assert_eq!((closed, row, gauges), (REFUSED, None, [0.0; 2]), "{what}"),
            }
            verdicts.insert(word);
        }
    }
    assert_eq!(verdicts.len(), 3, "the sequence is too tame: {verdicts:?}");
    assert!(agent.metric("publish_delay_seconds_count", &[]) >= 160.0);
}
