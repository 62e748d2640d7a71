//! The commands `status`, `explain` and `check`.

use std::os::unix::fs::MetadataExt;

use nodepulse_lab::{Artefact, Cluster, Lab, Node, objects::*, tool};
use serde_json::Value;

use crate::{PORT, WITHOUT_PROXY, assert_has, proxy::beside_kube_proxy, web, web_node};

/// Runs a command of the CLI, and gives its exit code and all that it printed.
fn run(node: &Node, arguments: &str) -> (i32, String) {
    let output = node.cli(arguments);
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Whether a line starts with these words, however they are spaced.
fn has_row(text: &str, words: &str) -> bool {
    text.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(words))
}

#[test]
fn status_shows_a_table_and_reads_the_pins_when_the_agent_is_down() {
    let (lab, node) = web_node();
    assert!(matches!(run(&node, "status"), (1, text) if text.contains("no agent answers at 127.0.0.1:10290")));
    let agent = node.agent(&format!("{WITHOUT_PROXY} --datapath xdp --lease 10m"));
    for _ in 0..3 {
        assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    }
    assert_eq!(std::fs::metadata(&node.pin_dir).unwrap().mode() & 0o777, 0o700, "only root may read the pins");
    let live = node.cli_text("status");
    drop(agent);
    let down = node.cli_text("status");
    for text in [&live, &down] {
        for row in [
            "SERVICE FAMILY PORT VERDICT ENDPOINTS WEIGHT CHECKS",
            "default/web IPv4 30000 ok 2 2 3",
            "default/web IPv6 30000 ok 2 2 0",
            "eth0 tcx native",
            "Lease:",
        ] {
            assert!(has_row(text, row), "{row}:\n{text}");
        }
    }
    assert!(has_row(&down, "Agent: down") && live.contains("on worker-1, beside-proxy"));
    let json: Value = serde_json::from_str(&node.cli_text("status -o json")).unwrap();
    assert!(json["agent"].is_null() && (500.0..600.0).contains(&json["leaseLeftSeconds"].as_f64().unwrap()));
}

#[test]
fn explain_exits_by_the_verdict_and_has_colour_only_on_a_terminal() {
    let (_lab, node) = web_node();
    let drained = self::node(&node).annotated("drain", "true");
    node.set_manifests(
        &[web(2).as_slice(), &[cluster_ip("idle"), cluster_ip("idle").with("metadata.namespace", "services"), drained]]
            .concat(),
    );
    let _agent = node.agent(WITHOUT_PROXY);
    for (arguments, code, first) in [
        ("default/web --scope cluster", 0, "[ok] default/web: 2 ready endpoints in the cluster"),
        ("idle", 3, "[empty] default/idle"),
        ("svc/idle", 3, "[empty] default/idle"),
        ("-n services service/idle", 3, "[empty] services/idle"),
        ("services/idle", 3, "[empty] services/idle"),
        ("default/idle", 3, "[empty] default/idle"),
        ("default/absent", 4, "[n/a] default/absent: no such Service"),
        ("default/web", 5, "[fail] default/web: node drained by nodepulse.io/drain"),
    ] {
        let (exit, text) = run(&node, &format!("explain {arguments}"));
        assert!(exit == code && text.starts_with(first) && !text.contains('\u{1b}'), "{exit}: {text}");
    }
    let command = format!("{} explain default/web", Artefact::Agent.path().display());
    let shown = node
        .host
        .command(tool("script"))
        .args(["-qc", &command, "/dev/null"])
        .env_remove("NO_COLOR")
        .env_remove("CLICOLOR")
        .env("TERM", "xterm")
        .output()
        .unwrap()
        .stdout;
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("\u{1b}[31m[fail]") && shown.contains("\u{1b}[32m[ok]"), "{shown}");
}

#[test]
fn explain_shows_the_kernels_map_the_proxys_answer_and_the_last_health_check() {
    let (lab, node, cluster, _proxy) = beside_kube_proxy("iptables");
    cluster.apply(&[service("web", PORT).annotated("weight-per-endpoint", "10")]);
    let _agent = node.agent_in(&cluster, "");
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 20)));
    let text = node.cli_text("explain default/web");
    for row in [
        "kernel's map 200, localEndpoints 2, weight 20",
        "service proxy 200, localEndpoints 2, weight 2",
        "last check from 198.18.1.1,",
    ] {
        assert!(has_row(&text, row), "{row}:\n{text}");
    }
}

#[test]
fn check_names_each_failure_with_its_remedy_and_changes_nothing() {
    let lab = Lab::new();
    let node = lab.node();
    let mut cluster = Cluster::start(&lab, &node);
    let flag = cluster.agent_flag();
    let report = node.cli_text(&format!("check {flag} {WITHOUT_PROXY}"));
    for row in
        ["kernel", "capabilities", "bpffs", "cgroup v2", "interface eth0", "API server", "permissions", "node name"]
    {
        assert!(has_row(&report, &format!("ok {row}")), "{row}:\n{report}");
    }
    assert!(!node.pin_dir.exists());

    let fails = |capabilities, flags: &str, subject: &str, remedy: &str| {
        let output = node
            .nodepulse_with(&Artefact::Agent.path(), capabilities, &format!("check {flag} {flags}"))
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let named = |line: &str| has_row(line, &format!("FAIL {subject}")) && line.contains(remedy);
        assert!(output.status.code() == Some(1) && text.lines().any(named), "{subject}:\n{text}");
    };
    fails(None, "", "service proxy", "set --proxy-health-url");
    fails(Some("-all"), "", "capabilities", "run as root");
    fails(None, "--pin-dir /run/pins", "bpffs", "mount -t bpf");
    fails(None, "--interface eth9", "interfaces", "eth9");
    fails(None, "--node-name worker-9", "node name", "check --node-name");
    cluster.delete(&Cluster::agent_binding());
    nodepulse_lab::eventually("the permissions are gone", 1, || run(&node, &format!("check {flag} {WITHOUT_PROXY}")).0);
    fails(None, "", "permissions", "may not watch endpointslices: add that to the agent's ClusterRole");
    cluster.kill_api();
    fails(None, "", "API server", "check the address");
}

#[test]
fn check_names_the_slips_in_manifests_and_a_port_that_is_taken() {
    let lab = Lab::new();
    let node = lab.node();
    let misspelt =
        service("typo", PORT + 1).with("spec.healthCheckNodePort", Value::Null).with("spec.healthCheckPort", 1);
    node.set_manifests(&[service("web", PORT), ready("web", 1), misspelt]);
    let _other = node.host.run(|| std::net::TcpListener::bind(node.v4(PORT))).unwrap();
    let (code, report) = run(&node, &format!("check {} --node-name worker1 --interface eth9", node.manifests_flag()));
    let slips = ["spec.healthCheckPort: unknown field", "but on \"worker-1\": check --node-name"];
    assert_has(&report, &slips);
    assert!(code == 1 && has_row(&report, "FAIL default/web another server holds port 30000"), "{report}");
    assert!(has_row(&report, "FAIL interfaces there is no Ethernet interface named \"eth9\""), "{report}");
}

#[test]
fn check_without_flags_checks_those_of_the_running_agent() {
    let (_lab, node) = web_node();
    let agent = node.start_agent(&format!("{} --interface eth9", node.manifests_flag()));
    agent.await_log("eth9");
    let (code, report) = run(&node, "check");
    assert!(code == 1 && has_row(&report, "FAIL running agent not ready [-] datapath"), "{report}");
    assert!(has_row(&report, "FAIL interfaces") && !report.contains("another server"), "{report}");
    assert_eq!(run(&node, &format!("check {}", node.manifests_flag())).0, 0);
}

#[test]
fn status_tells_an_agent_that_is_starting_from_one_that_is_down() {
    let (_lab, node) = web_node();
    let _first = node.agent(&format!("{WITHOUT_PROXY} --admin-addr 127.0.0.1:10299"));
    // It waits for the first to leave the pins.
    let _second = node.start_agent(&format!("{} {WITHOUT_PROXY}", node.manifests_flag()));
    nodepulse_lab::eventually("the status", true, || has_row(&node.cli_text("status"), "Agent: starting"));
    assert!(node.cli_text("status -o json").contains("\"starting\": true"));
}

#[test]
fn explain_tells_a_selector_that_matches_nothing_from_a_wrong_port() {
    let (_lab, node) = web_node();
    let without_ports = |slice: Value| slice.with("ports", Value::Null);
    let slices =
        [without_ports(slice("none", "web", &[])), without_ports(slice("named", "web", &[endpoint("198.19.9.1")]))];
    node.set_manifests(&[web(1).as_slice(), &slices].concat());
    let _agent = node.agent(WITHOUT_PROXY);
    let reasons = ["slice none: no endpoints", "slice named: no port", "1 ready here, 0 elsewhere, on port 8080"];
    assert_has(&node.cli_text("explain web"), &reasons);
}
