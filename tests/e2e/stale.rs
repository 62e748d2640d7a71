//! An agent that comes back gives no answer from what it knew before, unless that is the last true one.

use std::{thread::sleep, time::Duration};

use nix::sys::signal::Signal;
use nodepulse_lab::{Agent, Cluster, HealthChecker, Lab, Node, client::GET, eventually, objects::*};
use serde_json::{Value, json};

use crate::{PORT, REFUSED, WITHOUT_PROXY, web, web_node};

/// Checks that no health check gets a 200 from when `resume` is called until the agent says 503.
fn assert_no_old_200(node: &Node, resume: impl FnOnce()) {
    let checker = HealthChecker::start(&node.lb, node.v4(PORT), &[GET]);
    resume();
    eventually("the agent has caught up", Ok((503, 0)), || node.lb.health_check(node.v4(PORT)));
    let outcomes = checker.finish();
    assert!(!outcomes.iter().any(|outcome| outcome.starts_with("200")), "{outcomes:?}");
}

#[test]
fn an_agent_that_was_stopped_past_its_lease_gives_no_old_200() {
    for flags in [WITHOUT_PROXY, "--mode standalone", "--datapath userspace"] {
        let (_lab, node) = web_node();
        let agent = node.agent(&format!("{flags} --lease 4s"));
        agent.freeze();
        node.set_manifests(&web(0));
        sleep(Duration::from_secs(4));
        assert_no_old_200(&node, || agent.signal(Signal::SIGCONT));
    }
}

#[test]
fn an_agent_that_has_waited_for_the_lock_gives_no_old_200() {
    let (lab, node) = web_node();
    let first = node.agent(WITHOUT_PROXY);
    let second = node.start_agent(&format!("{} {WITHOUT_PROXY} --admin-addr 127.0.0.1:10291", node.manifests_flag()));
    second.await_log("another agent holds the pin directory");
    second.freeze();
    node.set_manifests(&web(0));
    eventually("the first agent says 503", Ok((503, 0)), || lab.lb.health_check(node.v4(PORT)));
    drop(first);
    assert_no_old_200(&node, || second.signal(Signal::SIGCONT));
}

#[test]
fn standalone_follows_the_endpoints_after_a_restart_without_its_node() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    drop(node.agent_in(&cluster, "--mode standalone"));
    cluster.delete(&self::node(&node));
    let agent = node.start_agent(&format!("{} --mode standalone", cluster.agent_flag()));
    agent.await_log("there is no Node named");
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    cluster.apply(&[ready("web", 0)]);
    eventually("the endpoints have gone", Ok((503, 0)), || lab.lb.health_check(node.v4(PORT)));
}

#[test]
fn the_node_health_port_keeps_its_last_true_answer_and_time_without_the_api_server() {
    let lab = Lab::new();
    let node = lab.node();
    let mut cluster = Cluster::start(&lab, &node);
    let taint = json!([{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }]);
    cluster.apply(&[self::node(&node).with("spec.taints", taint), cluster_ip("inner")]);
    let flags = format!("{} --mode standalone --node-health-port 10256", cluster.agent_flag());
    let mut agent: Agent = node.start_agent(&flags).ready();
    assert_eq!(lab.lb.health_check(node.v4(PORT)), REFUSED, "there is no health port to restore");

    cluster.kill_api();
    eventually("the agent notices", true, || agent.metric("watch_stale_seconds", &[]) > 1.0);
    let seen = || {
        let [healthz, livez] = ["/healthz", "/livez"].map(|path| lab.lb.get(node.v4(10256), path).ok());
        Some((healthz?, livez?.status))
    };
    let time = |body: &Value, field: &str| humantime::parse_rfc3339(body[field].as_str().unwrap()).unwrap();
    eventually("the answer shows its age", true, || {
        let body = seen().unwrap().0.json();
        time(&body, "lastUpdated") + Duration::from_secs(1) < time(&body, "currentTime")
    });
    let before = seen().unwrap().0.json();

    agent.kill();
    let _agent = node.start_agent(&flags);
    eventually("the next agent listens", true, || seen().is_some());
    let (healthz, livez) = seen().unwrap();
    assert_eq!((healthz.status, livez), (503, 200));
    let [old, new] = [&before, &healthz.json()].map(|body| time(body, "lastUpdated"));
    assert!(new.duration_since(old).unwrap_or_else(|early| early.duration()) < Duration::from_millis(500));
}
