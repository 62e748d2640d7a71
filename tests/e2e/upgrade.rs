//! Upgrades from the first release, and rollbacks to it. Every change to the pinned maps must keep these passing.

use std::io::Write;

use nix::sys::signal::Signal;
use nodepulse_lab::{
    Agent, Artefact, Cluster, HealthChecker, Lab, Node,
    client::{self, GET, PROXY_V1},
    eventually,
    objects::*,
};

use crate::{PORT, proxy::beside_kube_proxy};

const RELEASED: Artefact = Artefact::ReleasedAgent;
const CURRENT: Artefact = Artefact::Agent;

/// Ends an agent as kubelet does, and starts another build in its place.
fn replace(node: &Node, mut old: Agent, build: Artefact, flags: &str) -> Agent {
    old.signal(Signal::SIGTERM);
    assert!(old.wait().success());
    node.start_build(&build.path(), None, flags)
}

#[test]
fn an_upgrade_and_a_rollback_beside_kube_proxy_fail_no_health_check() {
    let (lab, node, cluster, _proxy) = beside_kube_proxy("iptables");
    let weighted = PORT + 1;
    let proxied = PORT + 2;
    cluster.apply(&[service("weighted", weighted).annotated("weight-per-endpoint", "10"), ready("weighted", 1)]);
    cluster.apply(&[service("proxied", proxied), ready("proxied", 1)]);
    let flags = format!("{} --datapath xdp", cluster.agent_flag());
    let mut agent = node.start_build(&RELEASED.path(), None, &flags).ready();
    for name in ["weighted", "proxied"] {
        eventually(name, 200, || agent.admin(&format!("/health/default/{name}")).status);
    }

    // kube-proxy gives no weight of 10 and fails a PROXY header, so it cannot hide a gap on the last two ports.
    let checkers = [(PORT, &[GET][..]), (weighted, &[GET]), (proxied, &[PROXY_V1, GET])]
        .map(|(port, pieces)| HealthChecker::start(&lab.lb, node.v4(port), pieces));
    for build in [CURRENT, RELEASED, CURRENT] {
        let [mut fresh, mut begun] = [(); 2].map(|()| lab.lb.run(|| client::connect(node.v4(proxied))).unwrap());
        begun.write_all(PROXY_V1).unwrap();
        agent = replace(&node, agent, build, &flags).ready();
        for stream in [&mut fresh, &mut begun] {
            assert_eq!(client::exchange(stream, &[GET]).unwrap().summary(), (200, 1), "{build:?}");
        }
        checkers[2].await_checks(100);
    }
    assert_eq!(checkers.map(HealthChecker::finish), [["200 weight 2"], ["200 weight 10"], ["200 weight 1"]]);
}

#[test]
fn each_release_opens_the_others_pins_with_the_api_server_away() {
    let lab = Lab::new();
    let node = lab.node();
    let mut cluster = Cluster::start(&lab, &node);
    let web = dual_stack(service("web", PORT)).annotated("weight-per-endpoint", "10");
    cluster.apply(&[web, ready("web", 2), ready_v6("web", 3), service("idle", PORT + 1)]);
    cluster.apply(&[service("assumed", PORT + 2).annotated("assume-endpoints", "4")]);
    let flags = format!("{} --mode standalone", cluster.agent_flag());
    let mut agent = node.start_build(&RELEASED.path(), None, &flags).ready();
    let ports = [node.v4(PORT), node.v6(PORT), node.v4(PORT + 1), node.v4(PORT + 2)];
    let expected = [Ok((200, 20)), Ok((200, 30)), Ok((503, 0)), Ok((200, 4))];
    let checker = HealthChecker::start(&lab.lb, ports[0], &[GET]);

    cluster.kill_api();
    for build in [CURRENT, RELEASED, CURRENT] {
        agent = replace(&node, agent, build, &flags);
        // A client on the node itself reaches the new agent's listeners, and so sees what it has read.
        eventually(build.file_name(), expected, || ports.map(|to| node.host.health_check(to)));
        eventually("its programs take over", true, || agent.readiness().contains("[+] datapath: attached"));
        assert_eq!(ports.map(|to| lab.lb.health_check(to)), expected, "{build:?}");
    }
    assert_eq!(checker.finish(), ["200 weight 20"]);

    drop(agent);
    node.nodepulse_with(&RELEASED.path(), None, "cleanup").output().unwrap();
    assert!(!node.pin_dir.exists(), "the first release removes what later ones have pinned");
}
