//! Restarts, crashes and upgrades fail no health check, and a dead agent's answers end by themselves.

use std::{fs, thread::sleep, time::Duration};

use nix::sys::signal::Signal;
use nodepulse_lab::{
    Artefact, HealthChecker, Node,
    client::{self, GET, PROXY_V1},
    eventually,
    objects::*,
};

use crate::{PORT, REFUSED, WITHOUT_PROXY, web, web_node};

fn pinned(node: &Node) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(&node.pin_dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn twenty_crashes_a_stop_and_an_upgrade_beside_kube_proxy_fail_no_health_check() {
    let (lab, node, cluster, _proxy) = crate::proxy::beside_kube_proxy("iptables");
    let flags = format!("{} --datapath xdp", cluster.agent_flag());
    let mut agent = node.start_agent(&flags).ready();
    // kube-proxy fails a health check with a PROXY header, so it cannot hide a gap.
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[PROXY_V1, GET]);

    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..20 {
        agent.kill();
        checker.await_checks(5);
        agent = node.start_agent(&flags);
        if round % 2 == 0 {
            agent = agent.ready();
        } else {
            // The next crash comes in the middle of this start.
            sleep(Duration::from_millis(random.u64(..400)));
        }
    }
    agent = agent.ready();
    for build in [Artefact::NextLayoutAgent, Artefact::Agent] {
        agent.signal(Signal::SIGTERM);
        assert!(agent.wait().success());
        checker.await_checks(20);
        agent = node.start_build(&build.path(), None, &flags).ready();
        checker.await_checks(20);
    }
    assert_eq!(checker.finish(), ["200 weight 2"]);
}

#[test]
fn a_restart_an_upgrade_and_a_rollback_fail_no_health_check() {
    let (lab, node) = web_node();
    let flags = format!("{} {WITHOUT_PROXY} --lease 10m", node.manifests_flag());
    let mut agent = node.start_agent(&flags).ready();
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);
    for (build, layout, count) in
        [(Artefact::Agent, "v1", 3), (Artefact::NextLayoutAgent, "v2", 4), (Artefact::Agent, "v1", 5)]
    {
        // One connection has only a cookie, and the other a PROXY header behind it.
        let [mut fresh, mut begun] = [(); 2].map(|()| lab.lb.run(|| client::connect(node.v6(PORT))).unwrap());
        std::io::Write::write_all(&mut begun, PROXY_V1).unwrap();
        agent.kill();
        node.set_manifests(&[web(2).as_slice(), &[ready_v6("web", count)]].concat());
        agent = node.start_build(&build.path(), None, &flags).ready();
        for stream in [&mut fresh, &mut begun] {
            assert_eq!(client::exchange(stream, &[GET]).unwrap().summary(), (200, count));
        }
        assert_eq!(pinned(&node), ["links", "shared", layout]);
    }
    assert_eq!(checker.finish(), ["200 weight 2"]);
}

#[test]
fn a_failed_upgrade_leaves_the_old_programs_running() {
    let (lab, node) = web_node();
    drop(node.agent(&format!("{WITHOUT_PROXY} --lease 5m")));
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);
    node.set_manifests(&web(0));

    // One cannot load its programs; another never syncs; a third cannot pin its maps.
    let flags = format!("{} {WITHOUT_PROXY}", node.manifests_flag());
    assert!(
        node.start_build(&Artefact::NextLayoutAgent.path(), Some("-all"), &flags).await_failure().contains("CAP_BPF")
    );
    let config = "{clusters: [{name: a, cluster: {server: 'http://127.0.0.1:9'}}], contexts: [{name: a, context: {cluster: a}}], current-context: a}";
    let lost = node.start_build(
        &Artefact::NextLayoutAgent.path(),
        None,
        &format!("--kubeconfig {} {WITHOUT_PROXY}", lab.file("kubeconfig", config).display()),
    );
    eventually("it has tried", true, || lost.readiness().contains("not synced: watching"));
    checker.await_checks(50);
    drop(lost);
    let blocked = node.pin_dir.join("v2/np_answers");
    fs::remove_file(&blocked).and_then(|()| fs::create_dir(&blocked)).unwrap();
    assert!(
        node.start_build(&Artefact::NextLayoutAgent.path(), None, &flags)
            .await_failure()
            .contains("cannot load the kernel programs")
    );
    assert_eq!(checker.finish(), ["200 weight 2"]);
}

#[test]
fn a_dead_or_hung_agents_answers_end_with_the_lease() {
    let (lab, node) = web_node();
    let mut agent = node.agent(&format!("{WITHOUT_PROXY} --lease 3s"));
    let assert_ends = || {
        sleep(Duration::from_secs(3));
        assert_eq!(lab.lb.health_check(node.v4(PORT)), REFUSED);
    };
    agent.freeze();
    assert_ends();
    agent.signal(Signal::SIGCONT);
    eventually("it answers again", Ok((200, 2)), || lab.lb.health_check(node.v4(PORT)));
    agent.kill();
    assert_ends();
}

#[test]
fn a_port_that_went_while_the_agent_was_down_is_closed() {
    let (lab, node) = web_node();
    drop(node.agent(WITHOUT_PROXY));
    node.set_manifests(&[service("other", PORT + 1)]);
    let _agent = node.agent(WITHOUT_PROXY);
    assert_eq!([PORT, PORT + 1].map(|port| lab.lb.health_check(node.v4(port))), [REFUSED, Ok((503, 0))]);
}

#[test]
fn a_second_agent_waits_for_the_first_to_leave() {
    let (lab, node) = web_node();
    let first = node.agent(WITHOUT_PROXY);
    let other = lab.file("other.json", serde_json::Value::from(web(7).to_vec()).to_string());
    let second =
        node.start_agent(&format!("--manifests {} {WITHOUT_PROXY} --admin-addr 127.0.0.1:10291", other.display()));
    second.await_log("another agent holds the pin directory");
    assert_eq!((second.admin("/livez").status, second.admin("/readyz").status), (200, 503));
    assert!(node.start_agent(&node.manifests_flag()).await_failure().contains("is another agent running?"));
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));

    drop(first);
    let _second = second.ready();
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 7)));
}

#[test]
fn cleanup_removes_all_of_ours_and_nothing_else() {
    let (lab, node) = web_node();
    let agent = node.agent(&format!("{WITHOUT_PROXY} --datapath xdp --lease 10m"));
    let refused = node.cli("cleanup");
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("stop it first"));
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));

    drop(agent);
    fs::create_dir(node.pin_dir.join("theirs")).unwrap();
    assert!(node.cli_text("cleanup").starts_with("Detached 2 program(s)"));
    assert_eq!(lab.lb.health_check(node.v4(PORT)), REFUSED);
    assert_eq!(pinned(&node), ["theirs"]);
    assert_eq!(node.host.sh("tc filter show dev eth0 ingress"), "");
    eventually("XDP is off", false, || node.host.sh("ip link show eth0").contains("xdp"));

    fs::remove_dir(node.pin_dir.join("theirs")).unwrap();
    node.cli_text("cleanup");
    assert!(!node.pin_dir.exists());
    assert!(node.cli_text("cleanup").starts_with("Nothing to remove"));
}
