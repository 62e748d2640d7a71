//! The API server killed, silent, forgetful or forbidding.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use nodepulse_lab::{
    Agent, Cluster, HealthChecker, Lab,
    client::{GET, PROXY_V1},
    eventually,
    objects::*,
};

use crate::{PORT, REFUSED, SLICE_LISTS, proxy::beside_kube_proxy};

/// A lease that is short enough for an outage to outlast it, and long enough for a restart on a busy machine.
const LEASE: &str = "--lease 10s";
/// The length of an outage, as a number of health checks. They take longer than the lease.
const OUTAGE: u64 = 2400;

fn is_stale(agent: &Agent) -> bool {
    agent.metric("watch_stale_seconds", &[]) > 0.0
}

/// Checks that the agent neither spins nor floods its log while `work` runs.
fn assert_no_spin_or_log_flood(agent: &Agent, work: impl FnOnce()) {
    let started = Instant::now();
    let cpu = agent.cpu();
    let lines = agent.log().lines().count();
    work();
    assert!(agent.cpu() - cpu < started.elapsed() / 5, "a busy loop: {:?} of CPU", agent.cpu() - cpu);
    assert!(agent.log().lines().count() - lines < 8, "{}", agent.log());
}

#[test]
fn standalone_keeps_its_answers_through_an_outage_and_its_own_restart() {
    let lab = Lab::new();
    let node = lab.node();
    let mut cluster = Cluster::start(&lab, &node);
    cluster.apply(&[
        service("web", PORT).annotated("weight-per-endpoint", "10"),
        ready("web", 2),
        service("gone", PORT + 1),
    ]);
    let flags = format!("{} --mode standalone {LEASE}", cluster.agent_flag());
    let mut agent = node.start_agent(&flags).ready();
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[PROXY_V1, GET]);

    cluster.kill_api();
    eventually("the state is marked stale", true, || is_stale(&agent));
    assert_eq!(agent.admin("/readyz").status, 200);
    agent.kill();
    agent = node.start_agent(&flags);
    eventually("the new agent says what it does", true, || {
        agent.readiness().contains("keeping the last agent's stale answers")
    });
    assert_no_spin_or_log_flood(&agent, || checker.await_checks(OUTAGE));
    assert_eq!(agent.admin("/livez").status, 200);
    assert_eq!(node.host.health_check(node.v4(PORT)), Ok((200, 20)), "hyper has the answer too");
    assert_eq!(checker.finish(), ["200 weight 20"]);

    agent.freeze();
    cluster.restart_api();
    cluster.apply(&[ready("web", 3)]);
    cluster.delete(&service("gone", PORT + 1));
    agent.signal(Signal::SIGCONT);
    eventually("it catches up", [Ok((200, 30)), REFUSED], || {
        [PORT, PORT + 1].map(|port| lab.lb.health_check(node.v4(port)))
    });
    assert!(!is_stale(&agent));
}

#[test]
fn beside_kube_proxy_a_black_hole_is_noticed_and_counts_come_from_the_proxy() {
    let (lab, node, cluster, _proxy) = beside_kube_proxy("iptables");
    cluster.apply(&[service("web", PORT).annotated("weight-per-endpoint", "10"), service("idle", PORT + 1)]);
    // The agent alone reaches the API server through an address that can be cut off.
    lab.lb
        .nft("table ip cut { chain in { type nat hook prerouting priority dstnat; tcp dport 7443 dnat to :6443; }; }");
    let flag = cluster.agent_flag();
    let config = std::fs::read_to_string(flag.trim_start_matches("--kubeconfig ")).unwrap().replace("6443", "7443");
    let flags = format!("--kubeconfig {} {LEASE}", lab.file("kubeconfig", config).display());
    let mut agent = node.start_agent(&flags).ready();
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[PROXY_V1, GET]);

    lab.lb.nft("table ip hole { chain in { type filter hook prerouting priority raw; tcp dport 7443 drop; }; }");
    eventually("the silence is noticed", true, || is_stale(&agent));
    agent.kill();
    agent = node.start_agent(&flags);
    eventually("the start is over", true, || agent.readiness().contains("[+] datapath: attached"));
    assert_no_spin_or_log_flood(&agent, || checker.await_checks(OUTAGE));
    assert_eq!(checker.finish(), ["200 weight 20"]);

    let ours = |port| lab.lb.send(node.v4(port), &[PROXY_V1, GET]).ok().map(|reply| reply.summary());
    cluster.apply(&[ready("web", 3), ready("idle", 1)]);
    eventually("counts follow kube-proxy, with our weights", [Some((200, 30)), Some((200, 1))], || {
        [PORT, PORT + 1].map(ours)
    });
    cluster.apply(&[ready("web", 0)]);
    eventually("down to none", Some((503, 0)), || ours(PORT));

    lab.lb.nft("delete table ip hole");
    let _agent = agent.ready();
    assert_eq!([PORT, PORT + 1].map(ours), [Some((503, 0)), Some((200, 1))]);
}

#[test]
fn an_expired_watch_is_listed_again_and_withdrawn_permissions_are_named() {
    let lab = Lab::new();
    let node = lab.node();
    // With no cache and a short history, a watch has lost its place by the time that it is resumed.
    let cluster = Cluster::start_with(&lab, &node, "--watch-cache=false --etcd-compaction-interval=2s");
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    let agent = node.agent_in(&cluster, "--mode standalone --lease 2m");
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);
    let lists = || cluster.served(SLICE_LISTS);
    // An agent that has been stopped for 6 s opens its watches again.
    let interrupt = || {
        agent.freeze();
        sleep(Duration::from_secs(6));
        agent.signal(Signal::SIGCONT);
    };
    let before = lists();
    cluster.apply(&[cluster_ip("later")]);
    eventually("the slices are listed again", true, || {
        interrupt();
        checker.await_checks(800);
        lists() > before
    });
    eventually("the all-clear", false, || is_stale(&agent));

    cluster.delete(&Cluster::agent_binding());
    interrupt();
    agent.await_log("is forbidden");
    assert_no_spin_or_log_flood(&agent, || checker.await_checks(1000));
    assert!(is_stale(&agent));
    assert_eq!(checker.finish(), ["200 weight 2"]);

    cluster.apply(&[Cluster::agent_binding(), ready("web", 1)]);
    eventually("it catches up", Ok((200, 1)), || lab.lb.health_check(node.v4(PORT)));
}

#[test]
fn a_wrong_node_name_is_named_and_answers_nothing() {
    let lab = Lab::new();
    let mut node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    node.name = "wroker-1".into();
    let agent = node.start_agent(&format!("{} --mode standalone", cluster.agent_flag()));
    agent.await_log("check --node-name");
    assert!(agent.readiness().contains("[-] node: there is no Node named \"wroker-1\""));
    assert_eq!(lab.lb.health_check(node.v4(PORT)), REFUSED);

    cluster.apply(&[self::node(&node)]);
    let _agent = agent.ready();
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((503, 0)));
}
