//! Beside kube-proxy: waiting for its count, its health, its restarts, and `--observe`.

use std::{path::Path, time::Duration};

use nix::sys::signal::Signal;
use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Cluster, HealthChecker, KubeProxy, Lab, Node, Process,
    client::{GET, PROXY_V1, VERBOSE},
    eventually, eventually_within,
    objects::*,
    throughout,
};

use crate::{HALF_THE_DEFAULT_GRACE, PORT, REFUSED};

/// A node on which kube-proxy serves `web`, with two endpoints.
pub fn beside_kube_proxy(mode: &str) -> (Lab, Node, Cluster, KubeProxy) {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    let proxy = KubeProxy::start(&node, &cluster, mode, KubeProxy::EAGER);
    eventually("kube-proxy answers", Ok((200, 2)), || lab.lb.health_check(node.v4(PORT)));
    (lab, node, cluster, proxy)
}

fn restarts_fail_no_health_check(mode: &str) {
    let (lab, node, cluster, mut proxy) = beside_kube_proxy(mode);
    let _agent = node.agent_in(&cluster, "");
    let checkers = [VERBOSE, GET].map(|request| HealthChecker::start(&lab.lb, node.v4(PORT), &[request]));
    for _ in 0..2 {
        proxy.kill();
        checkers[0].await_checks(300);
        proxy = KubeProxy::start(&node, &cluster, mode, KubeProxy::EAGER);
        // A client on the node itself does not come past the responder.
        eventually("kube-proxy has its port back", Ok((200, 2)), || node.host.health_check(node.v4(PORT)));
    }
    assert_eq!(checkers.map(HealthChecker::finish), [["200 weight 2"], ["200 weight 2"]]);
}

#[test]
fn kube_proxy_in_iptables_mode_restarts_under_handoff_load() {
    restarts_fail_no_health_check("iptables");
}

#[test]
fn kube_proxy_in_nftables_mode_restarts_under_handoff_load() {
    restarts_fail_no_health_check("nftables");
}

#[test]
fn no_200_until_kube_proxy_says_so_and_503_without_waiting_for_it() {
    let (lab, node, cluster, proxy) = beside_kube_proxy("iptables");
    cluster.apply(&[service("idle", PORT + 1)]);
    let agent = node.agent_in(&cluster, "");
    eventually("both ports are ours", 2.0, || agent.metric("map_entries", &["answers"]));

    proxy.freeze();
    cluster.apply(&[ready("web", 0), ready("idle", 1), ready("new", 1), service("new", PORT + 2)]);
    eventually("the last endpoint is gone", Ok((503, 0)), || lab.lb.health_check(node.v4(PORT)));
    for name in ["idle", "new"] {
        eventually(name, "fail: waiting for the proxy\n".to_owned(), || {
            agent.admin(&format!("/health/default/{name}")).body
        });
    }
    let both =
        || [PORT + 1, PORT + 2].map(|port| lab.lb.health_check(node.v4(port)).is_ok_and(|(status, _)| status == 200));
    throughout(Duration::from_secs(2), "kube-proxy has no rules for them", [false; 2], both);

    proxy.signal(Signal::SIGCONT);
    for port in [PORT + 1, PORT + 2] {
        eventually("kube-proxy confirms the endpoints", Some(200), || {
            lab.lb.send(node.v4(port), &[PROXY_V1, GET]).ok().map(|reply| reply.status)
        });
    }
}

/// nginx in place of the proxy, so that a test chooses the moment at which its answer changes. It counts one
/// endpoint of `web`, or none while the file `no_rules` exists.
fn slow_proxy(node: &Node, no_rules: &Path) -> Process {
    let body = |count| format!(r#"{{"service":{{"namespace":"default","name":"web"}},"localEndpoints":{count}}}"#);
    let turning = format!("if (-f {}) {{ return 503 '{}'; }} return 200 '{}';", no_rules.display(), body(0), body(1));
    let servers = format!("server {{ listen {PORT}; {turning} }} server {{ listen 10256; return 200; }}");
    nodepulse_lab::nginx(&node.host, &servers)
}

#[test]
fn a_gap_in_the_endpoints_that_reaches_the_proxy_late_is_a_503() {
    let lab = Lab::new();
    let node = lab.node();
    let no_rules = lab.file("no-rules", "");
    std::fs::remove_file(&no_rules).unwrap();
    let _proxy = slow_proxy(&node, &no_rules);
    node.set_manifests(&[service("web", PORT), ready("web", 1)]);
    let _agent = node.agent("--mode beside-proxy");
    let in_kernel = || lab.lb.send(node.v4(PORT), &[PROXY_V1, GET]).ok().map(|reply| reply.status);
    let status = || lab.lb.send(node.v4(PORT), &[GET]).ok().map(|reply| reply.status);
    eventually("the kernel takes the port", Some(200), in_kernel);

    // An agent that only asks every 30 s would be in time for one round in six.
    for _ in 0..4 {
        for (count, expected) in [(0, 503), (1, 200)] {
            node.set_manifests(&[service("web", PORT), ready("web", count)]);
            eventually("the agent sees the gap first", Some(expected), in_kernel);
        }
        std::fs::write(&no_rules, "").unwrap();
        eventually_within(Duration::from_secs(5), "the proxy drops the traffic now", Some(503), status);
        std::fs::remove_file(&no_rules).unwrap();
    }
}

#[test]
fn the_first_200_comes_no_later_than_the_proxys() {
    let lab = Lab::new();
    let node = lab.node();
    node.set_manifests(&[service("web", PORT), ready("web", 1)]);
    let pending = lab.file("rules-pending", "");
    let _proxy = slow_proxy(&node, &pending);
    let _agent = node.agent("--mode beside-proxy");

    // By now the agent's questions are seconds apart.
    let status = || lab.lb.send(node.v4(PORT), &[GET]).ok().map(|reply| reply.status);
    throughout(Duration::from_secs(4), "the proxy has no rules", Some(503), status);
    std::fs::remove_file(pending).unwrap();
    assert_eq!(status(), Some(200));
    eventually("the kernel takes the port", Some(200), || {
        lab.lb.send(node.v4(PORT), &[PROXY_V1, GET]).ok().map(|reply| reply.status)
    });
}

#[test]
fn a_kube_proxy_that_cannot_write_its_rules_fails_the_health_checks() {
    let (lab, node, cluster, proxy) = beside_kube_proxy("iptables");
    let agent = node.agent_in(&cluster, "");
    proxy.break_rules(true);
    cluster.apply(&[service("trigger", PORT + 1)]);
    eventually("kube-proxy is unhealthy", Some(503), || KubeProxy::livez(&node));
    eventually("so is the answer", Ok((503, 2)), || lab.lb.health_check(node.v4(PORT)));
    let [ours, theirs] = [&lab.lb, &node.host].map(|from| from.send(node.v4(PORT), &[GET]).unwrap().comparable());
    assert_eq!((&ours, &ours.json()["serviceProxyHealthy"]), (&theirs, &false.into()));
    assert!(node.count(Hook::Tc, Outcome::Unhealthy) > 0);
    assert_eq!(agent.admin("/health/default/web").body, "fail: the service proxy is unhealthy\n");

    proxy.break_rules(false);
    cluster.apply(&[ready("trigger", 1)]);
    eventually("both recover", Ok((200, 2)), || lab.lb.health_check(node.v4(PORT)));
}

#[test]
fn a_wrong_health_url_fails_no_health_check_and_a_dead_proxy_gets_only_its_grace() {
    let (lab, node, cluster, mut proxy) = beside_kube_proxy("iptables");
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);
    let with_wrong = |url: &str| {
        let agent = node.start_agent(&format!("{} --proxy-grace 2s --proxy-health-url {url}", cluster.agent_flag()));
        eventually("it names the flag", true, || {
            let readiness = agent.readiness();
            readiness.contains("[+] sync") && readiness.contains(url) && readiness.contains("check --proxy-health-url")
        });
        checker.await_checks(200);
        agent
    };
    drop(with_wrong("http://127.0.0.1:9/livez"));
    drop(with_wrong("http://127.0.0.1:10256/typo"));
    assert_eq!(node.count(Hook::Tc, Outcome::SynAck), 0, "a first install answers nothing");

    // A rollout that breaks the URL, over an agent that worked.
    drop(node.agent_in(&cluster, ""));
    let wrong = with_wrong("http://127.0.0.1:9/livez");
    let passed = || node.count(Hook::Tc, Outcome::LeaseEnded);
    let before = passed();
    eventually_within(HALF_THE_DEFAULT_GRACE, "health checks are passed to kube-proxy", true, || {
        passed() > before + 100
    });
    drop(wrong);
    assert_eq!(checker.finish(), ["200 weight 2"]);

    let agent = node.agent_in(&cluster, "--proxy-grace 2s");
    proxy.kill();
    eventually_within(HALF_THE_DEFAULT_GRACE, "the grace ends", REFUSED, || lab.lb.health_check(node.v4(PORT)));
    // A port's grace can begin up to a second before the node's.
    eventually_within(HALF_THE_DEFAULT_GRACE, "the agent is alive and unready", (503, 200), || {
        (agent.admin("/readyz").status, agent.admin("/livez").status)
    });
    let _proxy = KubeProxy::start(&node, &cluster, "iptables", KubeProxy::EAGER);
    eventually("the kernel answers again", true, || {
        lab.lb.send(node.v4(PORT), &[PROXY_V1, GET]).is_ok_and(|reply| reply.status == 200)
    });
}

#[test]
fn annotations_leave_a_port_to_the_proxy_or_assume_its_endpoints() {
    let (lab, node, cluster, _proxy) = beside_kube_proxy("iptables");
    let placeholder = slice("ingress", "ingress", &[serde_json::json!({ "addresses": ["192.192.192.192"] })]);
    cluster.apply(&[service("web", PORT).annotated("ignore", "true"), service("ingress", PORT + 1), placeholder]);
    let _agent = node.agent_in(&cluster, "");
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    assert_eq!(node.count(Hook::Tc, Outcome::SynAck), 0);

    assert_eq!(lab.lb.health_check(node.v4(PORT + 1)), Ok((503, 0)));
    let report = node.cli_text(&format!("check {}", cluster.agent_flag()));
    assert!(
        report.lines().any(|line| line.contains("default/ingress") && line.contains("assume-endpoints")),
        "{report}"
    );
    cluster.apply(&[service("ingress", PORT + 1).annotated("assume-endpoints", "3")]);
    eventually("the count is assumed", Ok((200, 3)), || lab.lb.health_check(node.v4(PORT + 1)));
}

#[test]
fn observing_attaches_nothing_and_reports_lasting_differences() {
    let (lab, node, cluster, _proxy) = beside_kube_proxy("iptables");
    cluster.apply(&[service("odd", PORT + 1).annotated("assume-endpoints", "3")]);
    let agent = node.agent_in(&cluster, "--observe");
    eventually("the difference is counted", 1.0, || agent.metric("observed_differences_total", &[]));
    agent.await_log("would differ");
    let log = agent.log();
    let differences: Vec<_> = log.lines().filter(|line| line.contains("would differ")).collect();
    assert!(
        matches!(differences[..], [line] if line.contains("default/odd") && line.contains("ours=200, localEndpoints 3")),
        "{log}"
    );
    assert_eq!(lab.lb.health_check(node.v4(PORT + 1)), Ok((503, 0)));
    assert!(!node.pin_dir.exists());

    cluster.apply(&[service("odd", PORT + 1)]);
    eventually("the difference ends", 0.0, || agent.metric("differing_ports", &[]));
}

/// nginx stands in for the proxy here, because it can log each question.
#[test]
fn confirming_two_thousand_ports_asks_little_and_lasts_across_a_restart() {
    let lab = Lab::new();
    let node = lab.node();
    let ports = PORT..PORT + 2000;
    let log = lab.file("asked", "");
    let with_endpoints = ports.clone().take(100).map(|port| ready(&format!("s{port}"), 1));
    node.set_manifests(
        &ports.clone().map(|port| service(&format!("s{port}"), port)).chain(with_endpoints).collect::<Vec<_>>(),
    );
    let body = r#"{"service":{"namespace":"default","name":"s$server_port"},"localEndpoints":1}"#;
    let server = format!(
        "log_format port $server_port; server {{ listen {PORT}-{}; access_log {} port; return 200 '{body}'; }}",
        ports.end,
        log.display()
    );
    let proxy = nodepulse_lab::nginx(&node.host, &format!("{server} server {{ listen 10256; return 200; }}"));

    let started = std::time::Instant::now();
    // With the proxy away too, the short lease would make the restart below a race against the clock.
    let flags = "--mode beside-proxy --lease 2m";
    let agent = node.agent(flags);
    throughout(Duration::from_secs(5), "the port stays confirmed", Ok((200, 1)), || {
        lab.lb.health_check(node.v4(PORT + 99))
    });
    let asked: Vec<u16> = std::fs::read_to_string(log).unwrap().lines().map(|port| port.parse().unwrap()).collect();
    assert!(asked.contains(&(PORT + 99)), "the confirmed port has been asked: {asked:?}");
    assert!(asked.iter().all(|port| *port < PORT + 100), "only Services with local endpoints are asked about");
    // Once at first, once more within 30 s, and then at most every 22 s.
    assert!(asked.len() as u64 <= 100 * (2 + started.elapsed().as_secs() / 22), "{} questions", asked.len());

    drop((agent, proxy));
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT + 99), &[GET]);
    let _agent = node.agent(flags);
    checker.await_checks(400);
    assert_eq!(checker.finish(), ["200 weight 1"]);
}
