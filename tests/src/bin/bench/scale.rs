//! A large cluster: memory, the time to be ready, and the cost of doing nothing.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

use nodepulse_lab::{Cluster, KubeProxy, Lab, Node, Process, eventually_within, objects::*};
use serde_json::Value;

use crate::{
    program_time,
    report::{Bound, Report, Samples},
};

/// The number of Services at full size.
const FULL: u32 = 5000;
const ENDPOINTS_EACH: u32 = 20;
/// The first Service's health port. It has two local endpoints.
const PORT: u16 = 20000;
const MIB: f64 = 1024.0 * 1024.0;
const STARTS: usize = 3;

/// The Service with this number, and its slice. Two in five have a health port, and one in forty has two endpoints on
/// this node.
fn objects(n: u32) -> [Value; 2] {
    let name = format!("s{n}");
    let endpoint = |e: u32| {
        // These are names in objects; nothing is ever sent to them.
        let endpoint = endpoint(std::net::Ipv4Addr::from(0x0a40_0001 + n * ENDPOINTS_EACH + e));
        let pod = serde_json::json!({ "kind": "Pod", "namespace": "default", "name": format!("{name}-{e}") });
        let endpoint = endpoint.with("targetRef", pod);
        let is_local = n.is_multiple_of(40) && e < 2;
        if is_local { endpoint } else { endpoint.with("nodeName", format!("other-{}", (n + e) % 400)) }
    };
    let service = if n % 5 < 2 { service(&name, PORT + n as u16) } else { cluster_ip(&name) };
    [service, slice(&name, &name, &(0..ENDPOINTS_EACH).map(endpoint).collect::<Vec<_>>())]
}

/// Resident memory and the BPF maps that the process holds, in MiB.
fn memory(process: &Process) -> f64 {
    let map = |info: &String| {
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
        Some((field("map_id:")?, field("memlock:")?))
    };
    let maps: HashMap<_, _> = process.descriptors().iter().filter_map(map).collect();
    (process.resident() + maps.values().sum::<u64>()) as f64 / MIB
}

fn await_answer(node: &Node) {
    eventually_within(Duration::from_secs(900), "the health port answers", Ok((200, 2)), || {
        node.lb.health_check(node.v4(PORT))
    });
}

/// What several starts of one program took.
#[derive(Default)]
struct Start {
    seconds: Samples,
    memory: Samples,
}

impl Start {
    /// Times a start until the first right answer, and reads the memory a little later.
    fn add<P: std::ops::Deref<Target = Process>>(&mut self, node: &Node, start: impl FnOnce() -> P) -> P {
        let started = Instant::now();
        let process = start();
        await_answer(node);
        self.seconds.add(started.elapsed().as_secs_f64());
        thread::sleep(Duration::from_secs(2));
        self.memory.add(memory(&process));
        process
    }
}

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let node = lab.node();
    let lone = lab.node();
    let cluster = Cluster::start(&lab, &node);
    let mut sizes = Vec::new();
    for range in [0..FULL / 10, FULL / 10..FULL] {
        cluster.create_all(&range.flat_map(objects).collect::<Vec<_>>());
        let mut ours = Start::default();
        for _ in 0..STARTS {
            drop(ours.add(&node, || node.agent_in(&cluster, "--mode standalone")));
            node.cli_text("cleanup");
        }
        sizes.push(ours);
    }
    // kube-proxy runs in the mode that is meant for this size, and once only: it takes long to write its rules.
    let mut theirs = Start::default();
    let _proxy = theirs.add(&node, || KubeProxy::start(&node, &cluster, "nftables", ""));

    let tenth = &sizes[0];
    let full = &sizes[1];
    report.target(
        "memory at full size, over kube-proxy's",
        full.memory.median() / theirs.memory.median(),
        Bound::AtMost(1.0 / 3.0),
    );
    report.target(
        "time to ready at full size, over kube-proxy's",
        full.seconds.median() / theirs.seconds.median(),
        Bound::AtMost(0.5),
    );
    report.target(
        "memory at full size, over that at a tenth",
        full.memory.median() / tenth.memory.median(),
        Bound::AtMost(10.0),
    );
    report.target(
        "time to ready at full size, over that at a tenth",
        full.seconds.median() / tenth.seconds.median(),
        Bound::AtMost(10.0),
    );
    report.measure(
        "memory, full size",
        "MiB",
        [("nodepulse, with its maps", full.memory.clone()), ("kube-proxy", theirs.memory)],
    );
    report.measure(
        "time to ready, full size",
        "s",
        [("nodepulse", full.seconds.clone()), ("kube-proxy", theirs.seconds)],
    );
    report.measure("memory, a tenth of the size", "MiB", [("nodepulse, with its maps", tenth.memory.clone())]);
    report.measure("time to ready, a tenth of the size", "s", [("nodepulse", tenth.seconds.clone())]);

    // Beside kube-proxy, where the agent has the most to do: asking the proxy's health ports and its health.
    let agent = node.agent_in(&cluster, "");
    let mut idle = Samples::default();
    for _ in 0..3 {
        let before = agent.cpu();
        let span = Duration::from_secs(20);
        thread::sleep(span);
        idle.add(100.0 * (agent.cpu() - before).div_duration_f64(span));
    }
    report.target("idle at full size, % of a core", idle.median(), Bound::AtMost(0.5));
    report.measure("idle at full size, beside kube-proxy", "% of a core", [("nodepulse", idle)]);

    lone.set_manifests(&objects(0));
    let _lone_agent = lone.agent("");
    let mut many = Samples::default();
    let mut one = Samples::default();
    for _ in 0..7 {
        many.add(program_time::of_health_check(&node, PORT));
        one.add(program_time::of_health_check(&lone, PORT));
    }
    report.target(
        "time in the programs at full size, over one Service's (1, and the noise)",
        many.median() / one.median(),
        Bound::AtMost(1.0 + one.noise() + many.noise()),
    );
    report.measure("time in the programs, by size", "µs", [("full size", many), ("one Service", one)]);
}
