//! The programs alone, through `BPF_PROG_TEST_RUN`. What an empty program takes in the same round is the harness's time,
//! and is subtracted.

use std::time::{Duration, Instant};

use aya::{
    TestRun, TestRunOptions,
    programs::{CgroupSkb, loaded_programs},
};
use nodepulse_common::outcome::{Fate, Hook};
use nodepulse_lab::{
    Agent, Artefact, ForeignPrograms, Host, Lab,
    client::GET,
    eventually,
    objects::*,
    rig::{Rig, Segment},
};

use crate::{
    load,
    report::{Bound, Report, Samples},
};

/// Runs of one packet in a round.
const RUNS: u32 = 1_000_000;
const ROUNDS: usize = 41;
/// Connections in a round.
const CONNECTIONS: u16 = 2000;

pub fn run(report: &mut Report) {
    load::pin_thread(0);
    Rig::each(|rig| {
        if rig.server.is_ipv4() {
            let mut foreign = ForeignPrograms::load(&Host::current());
            rates(report, rig, &mut foreign);
            another_packet(report, rig, &mut foreign);
        }
    });
    unsampled_segments(report);
}

/// The nanoseconds that one of many runs takes. The kernel would round its own mean to whole ones.
fn nanoseconds<T>(many_runs: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    many_runs();
    started.elapsed().as_secs_f64() * 1e9 / f64::from(RUNS)
}

fn repeated(frame: &[u8], repeat: u32) -> TestRunOptions<'_> {
    TestRunOptions { data_in: Some(frame), repeat, ..TestRunOptions::new() }
}

/// Health checks and SYNs a second. A reply overwrites its packet, so each run is a call of its own, which the kernel
/// times.
fn rates(report: &mut Report, rig: &mut Rig, foreign: &mut ForeignPrograms) {
    let mut health_checks = Samples::default();
    let mut syns = Samples::default();
    let syn = rig.syn();
    for _ in 0..ROUNDS {
        let mut whole = Duration::ZERO;
        let mut of_syns = Duration::ZERO;
        let mut harness = Duration::ZERO;
        for _ in 0..CONNECTIONS {
            let mut syn = Segment { seq: fastrand::u32(..), ..syn.clone() };
            syn.from.set_port(fastrand::u16(1024..));
            let times = timed_health_check(rig, &syn);
            of_syns += times[0];
            whole += times.iter().sum();
            harness += foreign.run_empty(rig.hook, repeated(&syn.frame(), 1));
        }
        health_checks.add(f64::from(CONNECTIONS) / (whole - 4 * harness).as_secs_f64());
        syns.add(f64::from(CONNECTIONS) / (of_syns - harness).as_secs_f64());
    }
    let name = format!("on one core, with no client, at {}", rig.hook.name().to_uppercase());
    report.measure(&name, "per second", [("health checks", health_checks), ("SYNs", syns)]);
}

/// Plays one health check, and gives the time of each of its four segments.
fn timed_health_check(rig: &mut Rig, syn: &Segment) -> [Duration; 4] {
    let mut send = |segment: &Segment, expected: Fate| {
        let (fate, frame, time) = rig.repeat(&segment.frame(), 1);
        assert_eq!(fate, expected);
        (frame, time)
    };
    let (syn_ack, of_syn) = send(syn, Fate::Reply);
    let syn_ack = Segment::parse(&syn_ack);
    let ack = Segment { seq: syn_ack.ack, ack: syn_ack.end(), flags: "A".into(), options: Vec::new(), ..syn.clone() };
    let (_, of_ack) = send(&ack, Fate::Drop);
    let request = ack.then("PA", GET);
    let (response, of_request) = send(&request, Fate::Reply);
    let response = Segment::parse(&response);
    assert!(response.payload.starts_with(b"HTTP/1.1 200"));
    let (_, of_fin) = send(&Segment { ack: response.end(), ..request.then("FA", b"") }, Fate::Reply);
    [of_syn, of_ack, of_request, of_fin]
}

fn another_packet(report: &mut Report, rig: &mut Rig, foreign: &mut ForeignPrograms) {
    let mut segment = rig.syn().then("A", &[0; 1000]);
    segment.to.set_port(443);
    let frame = segment.frame();
    let [mut ours, mut theirs, mut harness, mut ratio] = [(); 4].map(|()| Samples::default());
    for _ in 0..ROUNDS {
        let empty = nanoseconds(|| foreign.run_empty(rig.hook, repeated(&frame, RUNS)));
        let own = nanoseconds(|| assert_eq!(rig.repeat(&frame, RUNS).0, Fate::Pass)) - empty;
        let look_up = nanoseconds(|| {
            let result = match rig.hook {
                Hook::Tc => foreign.tc().test_run(repeated(&frame, RUNS)),
                Hook::Xdp => foreign.xdp().test_run(repeated(&frame, RUNS)),
            };
            result.expect("a test run");
        }) - empty;
        harness.add(empty);
        ours.add(own);
        theirs.add(look_up);
        ratio.add(own / look_up);
    }
    let hook = rig.hook.name().to_uppercase();
    report.target_with_interval(
        &format!("another packet at {hook}, over one hash look-up"),
        &ratio,
        Bound::AtMost(1.0),
    );
    let values = [("nodepulse", ours), ("one hash look-up", theirs), ("the harness", harness)];
    report.measure(&format!("another packet at {hook}"), "ns", values);
}

/// What the tap takes for a request and its response that are not sampled, beside the last release's.
fn unsampled_segments(report: &mut Report) {
    let lab = Lab::new();
    let [current, released] = [Artefact::Agent, Artefact::ReleasedAgent].map(|build| {
        let node = lab.node();
        let [web, shadow] = [node.pod(), node.pod()];
        let rule = cluster_ip("web").annotated("mirror-to", "shadow:80").annotated("mirror-fraction", "1/1000000");
        node.set_manifests(
            &[vec![rule, cluster_ip("shadow")], backing("web", &web), backing("shadow", &shadow)].concat(),
        );
        let agent = node.start_build(&build.path(), None, &format!("{} --enable-mirroring", node.manifests_flag()));
        eventually("the tap is attached", 2, || tap_programs(&agent).len());
        let request = Segment {
            from: node.lb_v4(40000),
            to: (web.v4, 8080).into(),
            seq: 1000,
            ack: 2000,
            flags: "PA".into(),
            options: Vec::new(),
            payload: GET.into(),
        };
        let payload = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".into();
        let response = Segment {
            from: request.to,
            to: request.from,
            seq: request.ack,
            ack: request.end(),
            payload,
            ..request.clone()
        };
        (tap_programs(&agent), [request.frame(), response.frame()], agent, node)
    });

    let mut foreign = ForeignPrograms::load(&lab.lb);
    let [mut ours, mut theirs, mut harness, mut ratio] = [(); 4].map(|()| Samples::default());
    for _ in 0..ROUNDS {
        let empty = nanoseconds(|| foreign.empty_cgroup().test_run(repeated(&current.1[0], RUNS)).expect("a run"));
        let [own, earlier] = [&current, &released].map(|(programs, frames, ..)| {
            let time = |(program, frame): (&CgroupSkb, &Vec<u8>)| {
                nanoseconds(|| program.test_run(repeated(frame, RUNS)).expect("a test run")) - empty
            };
            programs.iter().zip(frames).map(time).sum::<f64>() / 2.0
        });
        harness.add(empty);
        ours.add(own);
        theirs.add(earlier);
        ratio.add(own / earlier);
    }
    report.target_with_interval(
        "the tap's time for an unsampled segment, over the first release's",
        &ratio,
        Bound::AtMost(0.5),
    );
    let values = [("nodepulse", ours), ("the first release", theirs), ("the harness", harness)];
    report.measure("the tap, for an unsampled segment", "ns", values);
}

/// The programs that an agent has attached to a cgroup: the one for requests, and then the one for replies.
fn tap_programs(agent: &Agent) -> Vec<CgroupSkb> {
    let links = agent.descriptors().into_iter().filter(|info| info.contains("link_type:\tcgroup"));
    let id = |info: String| info.lines().find_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok());
    let ids: Vec<u32> = links.filter_map(id).collect();
    let mut programs: Vec<_> = loaded_programs().flatten().filter(|info| ids.contains(&info.id())).collect();
    // `nodepulse_in` sorts before `nodepulse_out`.
    programs.sort_by_key(|info| info.name().to_vec());
    programs.into_iter().map(|info| CgroupSkb::from_program_info(info, "tap".into(), None).expect("the tap")).collect()
}
