//! No automatic decision takes out the last way into a Service, and the agent's own doing is never a pod's failure.

use std::{fs, thread::sleep, time::Duration};

use nix::sys::signal::Signal;
use nodepulse_lab::{Cluster, HealthChecker, Lab, client::GET, eventually, nginx, objects::*, throughout};
use serde_json::{Value, json};

use crate::{
    PORT, WITHOUT_PROXY, await_event,
    probes::{PROBING, await_result, get, with_readiness_probe},
};

fn probed_web() -> Value {
    service("web", PORT).annotated("probe-period", "100ms")
}

#[test]
fn pods_that_all_fail_with_a_status_keep_their_node_in_for_the_tolerance() {
    let lab = Lab::new();
    let node = lab.node();
    let pods = [node.pod(), node.pod()];
    let sick = lab.folder("flags").join("sick");
    let config = format!("server {{ listen 8080; if (-f {}) {{ return 503; }} return 200; }}", sick.display());
    let mut servers = pods.each_ref().map(|pod| nginx(&pod.host, &config));
    let with = |web: Value| {
        let objects = ["a", "b"]
            .iter()
            .zip(&pods)
            .map(|(name, pod)| pod_object(name, pod, &[with_readiness_probe("app", get("/"))]));
        let slice = slice("web", "web", &pods.each_ref().map(|pod| endpoint(pod.v4)));
        node.set_manifests(&objects.chain([web, slice]).collect::<Vec<_>>());
    };
    with(probed_web());
    let agent = node.agent(PROBING);
    let await_both =
        |status, reason| ["a", "b"].map(|pod| await_result(&agent, &format!("{pod}/app/readyz"), status, reason));
    let answer = || lab.lb.health_check(node.v4(PORT));
    await_both(200, "passing: HTTP 200");

    fs::write(&sick, "").unwrap();
    await_both(503, "failing: HTTP 503");
    throughout(Duration::from_secs(1), "the last endpoint stays", Ok((200, 1)), answer);
    assert!(node.cli_text("explain default/web").contains("as the node's last endpoint it stays"));
    with(probed_web().annotated("probe-tolerance", "0s"));
    eventually("no tolerance", Ok((503, 0)), answer);
    with(probed_web());
    eventually("the declared tolerance", Ok((200, 1)), answer);
    for server in &mut servers {
        server.kill();
    }
    eventually("pods that refuse cannot serve", Ok((503, 0)), answer);
}

#[test]
fn a_429_slows_the_probes_to_their_declared_period_and_removes_nothing() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    let pod = node.pod();
    let asked = lab.file("asked", "");
    let _server = nginx(
        &pod.host,
        &format!(
            "limit_req_zone $binary_remote_addr zone=one:1m rate=60r/m; log_format status $status; server {{ listen 8080; \
             access_log {} status; limit_req zone=one burst=3 nodelay; limit_req_status 429; location / {{ empty_gif; }} }}",
            asked.display()
        ),
    );
    let app = with_readiness_probe("app", get("/").with("failureThreshold", 1));
    let web = probed_web().annotated("probe-tolerance", "0s");
    cluster.apply(&[web, pod_object("a", &pod, &[app]), slice("web", "web", &[endpoint(pod.v4)])]);
    let _agent = node.agent_in(&cluster, PROBING);
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);

    await_event(&cluster, "ProbesThrottled", "web");
    let refusals = || fs::read_to_string(&asked).unwrap().matches("429").count();
    eventually("nginx has logged its refusal", true, || refusals() > 0);
    throughout(Duration::from_secs(3), "no further probe is refused", 1, refusals);
    assert_eq!(node.host.get((pod.v4, 8080).into(), "/").unwrap().status, 200, "kubelet shares our address");
    assert_eq!(checker.finish(), ["200 weight 1"]);
}

#[test]
fn a_veto_gets_an_event_that_names_the_pod() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    let pod = node.pod();
    let mut server = pod.workload("");
    let object = pod_object("a", &pod, &[with_readiness_probe("app", get("/"))]);
    cluster.apply(&[probed_web(), object, slice("web", "web", &[endpoint(pod.v4)])]);
    let agent = node.agent_in(&cluster, PROBING);
    await_result(&agent, "a/app/readyz", 200, "passing: HTTP 200");
    server.kill();
    await_event(&cluster, "EndpointVetoed", "web");
    assert!(cluster.shell("kubectl get events").contains("pod a on worker-1 fails its readiness probe"));
}

#[test]
fn the_agents_own_lateness_is_not_the_pods_failure() {
    let lab = Lab::new();
    let node = lab.node();
    let pod = node.pod();
    let server = pod.workload("");
    let app = with_readiness_probe("app", get("/").with("failureThreshold", 1).with("timeoutSeconds", 6));
    node.set_manifests(&[probed_web(), pod_object("a", &pod, &[app]), slice("web", "web", &[endpoint(pod.v4)])]);
    let agent = node.agent(PROBING);
    await_result(&agent, "a/app/readyz", 200, "passing: HTTP 200");

    // The agent is held up for longer than the timeout, with an attempt under way.
    server.freeze();
    eventually("an attempt is under way", 1, || pod.host.sh("ss -Htn state established").lines().count());
    agent.freeze();
    sleep(Duration::from_secs(6));
    agent.signal(Signal::SIGCONT);
    let passed = agent.metric("pod_probes_total", &["passed"]);
    server.signal(Signal::SIGCONT);
    eventually("probes pass again", true, || agent.metric("pod_probes_total", &["passed"]) > passed);
    assert_eq!(agent.metric("pod_probes_total", &["failed"]), 0.0);
}

#[test]
fn a_taint_on_every_node_drains_none_of_them() {
    let lab = Lab::new();
    let mut nodes = [lab.node(), lab.node()];
    nodes[1].name = "worker-2".into();
    let cluster = Cluster::start(&lab, &nodes[0]);
    let endpoints = [endpoint("198.19.1.1"), endpoint("198.19.2.1").with("nodeName", "worker-2")];
    cluster.apply(&[node(&nodes[1]), service("web", PORT), slice("web", "web", &endpoints)]);
    cluster.apply(&[service("lone", PORT + 1), ready("lone", 1)]);
    let flags = format!("{WITHOUT_PROXY} --drain-on-taint karpenter.sh/disrupted:NoSchedule");
    let _agents = nodes.each_ref().map(|node| node.agent_in(&cluster, &flags));
    let statuses = || nodes.each_ref().map(|node| lab.lb.health_check(node.v4(PORT)).unwrap().0);
    let tainted = |at: usize| {
        node(&nodes[at]).with("spec.taints", json!([{ "key": "karpenter.sh/disrupted", "effect": "NoSchedule" }]))
    };

    cluster.apply(&[tainted(0)]);
    eventually("one node is drained", [503, 200], statuses);
    assert_eq!(
        lab.lb.health_check(nodes[0].v4(PORT + 1)),
        Ok((200, 1)),
        "no other node has an endpoint of this Service"
    );
    assert!(nodes[0].cli_text("explain default/lone").contains("drain: waits"));

    let second = HealthChecker::start(&lab.lb, nodes[1].v4(PORT), &[GET]);
    cluster.apply(&[tainted(1)]);
    eventually("the first comes back", [200, 200], statuses);
    throughout(Duration::from_secs(3), "both wait", [200, 200], statuses);
    assert_eq!(second.finish(), ["200 weight 1"]);

    cluster.apply(&[node(&nodes[0]).with("spec.taints", json!([]))]);
    eventually("the second goes", [200, 503], statuses);
}
