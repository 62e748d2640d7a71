//! What large inputs cost the agent: manifests beside an API server, an idle folder, and IPVS's addresses.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use nodepulse_lab::{Agent, FakeApi, Lab, Node, eventually, objects::*};
use serde_json::json;

use crate::{
    readers::background,
    report::{Bound, Report, Samples},
};

const SERVICES: u32 = 50_000;
const FLAGS: &str = "--mode beside-proxy --proxy-health-url none";

fn mebibytes(agent: &Agent) -> f64 {
    agent.resident() as f64 / f64::from(1 << 20)
}

/// The percentage of a core that the agent takes while `step` is done every half second.
fn load(agent: &Agent, mut step: impl FnMut(u32)) -> f64 {
    let (started, before) = (Instant::now(), agent.cpu());
    for n in 0..60 {
        step(n);
        sleep(Duration::from_millis(500));
    }
    100.0 * (agent.cpu() - before).as_secs_f64() / started.elapsed().as_secs_f64()
}

fn memory(lab: &Lab, report: &mut Report) {
    let node = lab.node();
    let objects: Vec<_> = (0..SERVICES).flat_map(background).collect();
    let api = FakeApi::start(lab, &node);
    api.apply(&objects);
    let from_api = mebibytes(&node.agent_on_fake(&api, FLAGS));

    let write = |items: &[_]| {
        let list = json!({ "items": items, "kind": "List" });
        fs::rename(lab.file("next.json", list.to_string()), &node.manifests).expect("replacing the manifests");
    };
    write(&objects);
    let agent = node.agent(FLAGS);
    let at_start = mebibytes(&agent);
    for reloads in 1..=3 {
        write(&objects[2 * reloads..]);
        eventually("the reload", reloads, || agent.log().matches("reloaded").count());
    }
    sleep(Duration::from_secs(2));
    let reloaded = mebibytes(&agent);
    report.target(
        "50,000 Services: memory after reloads of manifests, over that with an API server",
        reloaded / from_api,
        Bound::AtMost(1.5),
    );
    let sizes = [("an API server", from_api), ("manifests", at_start), ("manifests, reloaded", reloaded)];
    report.measure(
        "50,000 Services: memory, by their source",
        "MiB",
        sizes.map(|(name, size)| (name, Samples::one(size))),
    );
}

fn idle_folder(lab: &Lab) -> f64 {
    let folder = lab.folder("many");
    for n in 0..20_000 {
        fs::write(folder.join(format!("{n}.json")), cluster_ip(&format!("s{n}")).to_string()).expect("a manifest");
    }
    load(&lab.node().start_agent(&format!("--manifests {} {FLAGS}", folder.display())).ready(), drop)
}

fn ipvs_addresses(lab: &Lab, node: &Node) -> f64 {
    let line = |n: u32| format!("address add 10.96.{}.{}/32 dev kube-ipvs0", n / 250, n % 250);
    node.host.sh("ip link add kube-ipvs0 type bridge");
    node.host.sh(&format!(
        "ip -batch {}",
        lab.file("batch", (0..14_000).map(|n| line(n) + "\n").collect::<String>()).display()
    ));
    node.set_manifests(&(0..14_000).flat_map(background).collect::<Vec<_>>());
    load(&node.agent(FLAGS), |n| drop(node.host.sh(&format!("ip {}", line(14_000 + n)))))
}

/// The seconds until an agent is ready, with 4,000 Services whose health ports `port` gives.
fn time_to_ready(lab: &Lab, port: fn(u16) -> u16) -> f64 {
    let node = lab.node();
    node.set_manifests(&(0..4000).map(|n| service(&format!("s{n}"), port(n))).collect::<Vec<_>>());
    let started = Instant::now();
    let _agent = node.agent(FLAGS);
    started.elapsed().as_secs_f64()
}

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    memory(&lab, report);
    report.target("20,000 idle manifest files, % of a core", idle_folder(&lab), Bound::AtMost(1.0));
    report.target(
        "14,000 addresses of IPVS and two new ones a second, % of a core",
        ipvs_addresses(&lab, &lab.node()),
        Bound::AtMost(2.0),
    );
    let (one_port, own_ports) = (time_to_ready(&lab, |_| 30_000), time_to_ready(&lab, |n| 30_000 + n));
    report.target(
        "4,000 Services on one port: time to ready, over that with a port each",
        one_port / own_ports,
        Bound::AtMost(2.0),
    );
}
