//! Readers, the log, the tap and a lack of descriptors leave the answers alone.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use nodepulse_lab::{Artefact, Lab, client, eventually, objects::*};
use serde_json::Value;

use crate::{
    PORT, REFUSED, WITHOUT_PROXY,
    probes::{PROBING, await_result, get, with_readiness_probe},
    web_node,
};

/// A script that runs the shell command `before`, and then the agent with the redirections `after`.
fn wrapped(lab: &Lab, before: &str, after: &str) -> PathBuf {
    lab.program(
        "agent.sh",
        format!("#!/bin/bash\n{before}\nexec {} \"$@\" {after}\n", Artefact::Agent.path().display()),
    )
}

fn many_services(count: u16) -> Vec<Value> {
    (0..count).map(|n| service(&format!("s{n}"), PORT + n)).collect()
}

#[test]
fn a_log_that_is_full_or_closed_drops_lines_and_changes_no_answer() {
    let lab = Lab::new();
    let node = lab.node();
    let pipe = lab.folder("log").join("pipe").display().to_string();
    for (before, log) in [
        (format!("mkfifo {pipe}"), format!("2<> {pipe}")),
        ("".into(), "2> >(true)".into()),
        ("".into(), "2> /dev/full".into()),
    ] {
        let with = |drained: bool| {
            let own = self::node(&node).annotated("drain", &drained.to_string());
            node.set_manifests(&[many_services(1000), vec![ready("s0", 1), own]].concat());
        };
        with(false);
        let mut agent = node
            .start_build(&wrapped(&lab, &before, &log), None, &format!("{} {WITHOUT_PROXY}", node.manifests_flag()))
            .ready();
        // Each change is a line for every Service.
        for drained in [true, false, true, false, true] {
            with(drained);
            eventually(&log, Ok(if drained { (503, 0) } else { (200, 1) }), || lab.lb.health_check(node.v4(PORT)));
        }
        assert!(agent.metric("dropped_log_lines_total", &[]) > 0.0, "{log}");
        agent.signal(nix::sys::signal::Signal::SIGTERM);
        assert!(agent.wait().success(), "{log}");
    }
}

#[test]
fn clients_that_loop_on_the_admin_api_cause_no_veto() {
    const SERVICES: u16 = 2000;
    let lab = Lab::new();
    let node = lab.node();
    let pod = node.pod();
    let _server = pod.workload("");
    let probed = [
        service("web", PORT - 1).annotated("probe-period", "100ms"),
        pod_object("a", &pod, &[with_readiness_probe("app", get("/").with("failureThreshold", 1))]),
        slice("web", "web", &[endpoint(pod.v4)]),
    ];
    node.set_manifests(&[many_services(SERVICES), probed.into()].concat());
    let agent = node.agent(PROBING);
    await_result(&agent, "a/app/readyz", 200, "passing: HTTP 200");

    let done = AtomicBool::new(false);
    let started = Instant::now();
    let host = &node.host;
    let fetch = |path| host.get(([127, 0, 0, 1], 10290).into(), path).unwrap();
    thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) && started.elapsed() < Duration::from_secs(120) {
                    assert_eq!(fetch("/metrics").status, 200);
                }
            });
        }
        let listings = [(); 4].map(|()| scope.spawn(|| fetch("/v1/services")));
        let listings = listings.map(|listing| listing.join());
        done.store(true, Ordering::Relaxed);
        for listing in listings.map(Result::unwrap) {
            assert_eq!(listing.header("content-length"), None, "it is written as it is read, and never held whole");
            assert_eq!(listing.json().as_array().unwrap().len(), usize::from(SERVICES) + 1);
        }
    });
    // One attempt runs at a time, so any that the load has held up is counted before the next one passes.
    let passed = || agent.metric("pod_probes_total", &["passed"]);
    let before = passed();
    eventually("pod probes go on", true, || passed() > before);
    assert_eq!(agent.metric("pod_probes_total", &["failed"]), 0.0);
}

#[test]
fn a_tap_that_cannot_start_stops_no_answer_and_is_tried_again() {
    let (lab, node) = web_node();
    node.set_manifests(&[
        service("web", PORT).annotated("mirror-to", "shadow:80").annotated("mirror-percent", "1"),
        ready("web", 2),
    ]);
    let root = lab.folder("cgroups");
    let _agent = node.agent(&format!("{WITHOUT_PROXY} --enable-mirroring --cgroup-root {}", root.display()));
    let tree = || node.cli_text("explain default/web");
    eventually("the fault is shown", true, || tree().contains("[fail] mirroring: cannot load the tap"));
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));

    // As on a host that has cgroup v1 too.
    std::os::unix::fs::symlink(node.cgroup(), root.join("unified")).unwrap();
    eventually("the tap loads", false, || tree().contains("cannot load the tap"));
}

#[test]
fn more_health_ports_than_descriptors_leave_the_agent_what_it_needs() {
    let lab = Lab::new();
    let node = lab.node();
    node.set_manifests(&many_services(400));
    let flags = format!("{} --mode standalone", node.manifests_flag());
    let agent = node.start_build(&wrapped(&lab, "ulimit -n 300", ""), None, &flags).ready();
    assert_eq!(agent.metric("refusals_total", &["descriptor_limit"]), 250.0);
    assert!((0..400).all(|n| lab.lb.health_check(node.v4(PORT + n)) == Ok((503, 0))), "the kernel needs no descriptor");

    // Clients that send nothing cannot take the remaining descriptors.
    let listening = (PORT..PORT + 400).find(|port| node.host.health_check(node.v4(*port)).is_ok()).unwrap();
    let _idle: Vec<_> = node.host.run(|| (0..400).map(|_| client::connect(node.v4(listening)).unwrap()).collect());
    node.set_manifests(&many_services(100));
    eventually("a change is read", REFUSED, || lab.lb.health_check(node.v4(PORT + 399)));
    eventually("ports that had no listener get one", true, || {
        (0..100).all(|n| node.host.health_check(node.v4(PORT + n)).is_ok())
    });
}
