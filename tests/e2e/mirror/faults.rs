//! Nothing that goes wrong with a copy reaches production.

use std::io::Write;

use nix::sys::signal::Signal;
use nodepulse_lab::{Cluster, client::Connection, gateway};
use serde_json::json;

use super::*;
use crate::await_event;

/// Half as long again as the default `--mirror-timeout`.
const BEYOND_THE_DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

/// Sends requests with bodies of this size, and checks every response.
fn serve(setup: &MirrorLab, count: usize, size: usize) {
    let mut connection = Connection::open(setup.v4());
    let request = post("/", "", &vec![1; size]);
    for _ in 0..count {
        let reply = connection.ask(&[&request]);
        assert_eq!((reply.status, reply.body), (200, size.to_string()));
    }
}

#[test]
fn a_dead_slow_or_absent_shadow_changes_no_response() {
    let mut setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored("100"), "--mirror-timeout 5s");
    setup.shadow.kill();
    serve(&setup, 100, 10);
    assert_outcomes(&agent, &[("shadow_unreachable", 100)]);

    setup.node.set_manifests(&[vec![mirrored("100")], backing("web", &setup.web_pod)].concat());
    await_reason(&setup, &agent, "there is no Service default/shadow");
    serve(&setup, 100, 10);
    assert_outcomes(&agent, &[("shadow_unreachable", 100), ("no_shadow", 100)]);

    drop(agent);
    let _slow = setup.shadow_pod.workload("hang");
    let agent = setup.agent(mirrored("100"), "--mirror-timeout 1h");
    serve(&setup, 1200, 10);
    eventually("the queue is full", Some(1200.0 - 1024.0), || {
        agent.find_metric("mirror_outcomes_total", &["queue_full"])
    });
    eventually("copies in flight", 64, || setup.shadow_pod.host.sh("ss -Htn state established").lines().count());
    throughout(BEYOND_THE_DEFAULT_TIMEOUT, "no copy times out within the hour", 0.0, || {
        agent.find_metric("mirror_outcomes_total", &["shadow_timeout"]).unwrap_or(0.0)
    });

    drop(agent);
    let agent = setup.agent(mirrored("100"), "--mirror-timeout 1s");
    serve(&setup, 100, 10);
    assert_outcomes(&agent, &[("shadow_timeout", 100)]);
}

#[test]
fn memory_and_rate_are_bounded() {
    let mut setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    setup.node.set_manifests(&setup.objects(mirrored("100")));
    let started = std::time::Instant::now();
    let agent = setup.node.agent("--enable-mirroring --mirror-rate 10");
    await_tap(&agent, true);
    serve(&setup, 1000, 10);
    let outcomes = final_outcomes(&agent);
    assert_eq!(outcomes["sent_2xx"] + outcomes["rate_limited"], 1000);
    assert!(outcomes["sent_2xx"] <= 10 * (started.elapsed().as_secs() + 3), "{outcomes:?}");

    drop(agent);
    setup.shadow.kill();
    let _slow = setup.shadow_pod.workload("hang");
    let agent = setup.agent(mirrored("100"), "--mirror-timeout 1h");
    let before = agent.resident();
    for sent in 1..=40 {
        serve(&setup, 1, 5 << 20);
        eventually("the ring is read", Some(f64::from(sent)), || agent.find_metric("mirror_sampled_total", &[]));
    }
    eventually("all but four are dropped", 40.0 - 4.0, || agent.metric("mirror_outcomes_total", &["queue_full"]));
    assert!(agent.resident() - before < 80 << 20, "it grew by {} bytes", agent.resident() - before);
}

#[test]
fn a_full_ring_and_a_killed_agent_change_no_response() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let mut agent = setup.agent(mirrored("100"), "");
    agent.freeze();
    serve(&setup, 40, 1 << 20);
    agent.signal(Signal::SIGCONT);
    eventually("every request has an outcome", 40, || final_outcomes(&agent).values().sum::<u64>());
    let outcomes = final_outcomes(&agent);
    assert_eq!(outcomes.keys().collect::<Vec<_>>(), ["ring_full", "sent_2xx"]);
    assert!(agent.metric("mirror_lost_segments_total", &[]) >= outcomes["ring_full"] as f64);
    let sizes: Vec<_> = setup.shadow.records().iter().map(|record| record.body.len()).collect();
    assert_eq!(sizes, vec![1 << 20; outcomes["sent_2xx"] as usize]);

    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("copies flow", true, || agent.metric("mirror_sampled_total", &[]) > 100.0);
            agent.kill();
        });
        serve(&setup, 3000, 1000);
    });
    serve(&setup, 100, 1000);
}

#[test]
fn a_request_whose_pod_leaves_the_service_meanwhile_is_not_copied() {
    let setup = MirrorLab::new();
    let next_pod = setup.node.pod();
    let _production = [&setup.web_pod, &next_pod].map(|pod| pod.workload(""));
    let agent = setup.agent(mirrored("100"), "");
    let request = post("/late", "", b"body");
    let (beginning, end) = request.split_at(request.len() - 1);
    let mut late = Connection::open(setup.v4());
    late.stream.write_all(beginning).unwrap();
    // The ring is read in order, so the agent has the beginning once it has a later request.
    serve(&setup, 1, 10);
    assert_outcomes(&agent, &[("sent_2xx", 1)]);

    // The first pod stays tapped, for another Service.
    let other = [mirrored("100").with("metadata.name", "other")];
    let shadow = setup.shadow_objects();
    let web = [vec![mirrored("100")], backing("web", &next_pod)].concat();
    setup.node.set_manifests(&[&other[..], &backing("other", &setup.web_pod), &shadow, &web].concat());
    eventually("the next pod is mirrored", true, || {
        Connection::open((next_pod.v4, 8080).into()).status(&get("/next", ""));
        setup.mirrored().contains(&"GET /next".into())
    });
    assert_eq!(late.status(end), 200);
    eventually("requests whose rule is gone", Some(1), || final_outcomes(&agent).remove("rule_gone"));
    assert!(!setup.mirrored().contains(&"POST /late".into()));
}

#[test]
fn more_pod_ports_than_can_be_tapped_are_reported() {
    let setup = MirrorLab::new();
    let cluster = Cluster::start(&setup.lab, &setup.node);
    let shadow = setup.shadow_objects();
    let of_all_ports = gateway::route("main", json!([{ "filters": [gateway::mirror("shadow")] }]));
    cluster.install(&gateway::crds());
    cluster.apply(&[with_many_ports(cluster_ip("web"), &setup.web_pod, 4097), shadow, vec![of_all_ports]].concat());
    let _agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    await_event(&cluster, "MirroringFailed", &setup.node.name);
    eventually("`status` has the limit", true, || setup.node.cli_text("status").contains("at most 4096 pod ports"));
}
