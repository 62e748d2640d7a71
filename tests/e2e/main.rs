//! End-to-end tests of the built agent. They need root and the tools that `cargo xtask test` installs.

mod adaptive;
mod admin;
mod api_faults;
mod cli;
mod deploy;
mod fleet;
mod floods;
mod floors;
mod handback;
mod handoff;
mod harmless;
mod hooks;
mod install;
mod interfaces;
mod isolation;
mod kernel;
mod letting_go;
mod manifests;
mod manual;
mod mirror;
mod modes;
mod node_port;
mod old_kernels;
mod packets;
mod parity;
mod probers;
mod probes;
mod proxy;
mod restarts;
mod routing;
mod slots;
mod stale;
mod upgrade;
mod watches;
mod weights;

use std::{io::ErrorKind, time::Duration};

use nodepulse_lab::{Agent, Cluster, Lab, Node, eventually, objects::*};
use serde_json::Value;

/// The health port of the Service `web`.
const PORT: u16 = 30000;
/// The agent's flags for a node with no service proxy. Nothing listens, so whatever answers is the responder.
const WITHOUT_PROXY: &str = "--mode beside-proxy --proxy-health-url none";
/// What a health check gets where nothing answers.
const REFUSED: Result<(u16, u32), ErrorKind> = Err(ErrorKind::ConnectionRefused);
/// How long to wait for a `--proxy-grace` of a second or two to end. The default grace would outlast the wait.
const HALF_THE_DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// The labels under which an API server counts the lists of all EndpointSlices.
const SLICE_LISTS: &[&str] = &[r#"resource="endpointslices""#, r#"verb="LIST""#, r#"scope="cluster""#];

/// The dual-stack Service `web`, with this many endpoints in each family.
fn web(count: u32) -> [Value; 3] {
    [dual_stack(service("web", PORT)), ready("web", count), ready_v6("web", count)]
}

/// A node whose manifests hold [`web`] with two endpoints.
fn web_node() -> (Lab, Node) {
    let lab = Lab::new();
    let node = lab.node();
    node.set_manifests(&web(2));
    (lab, node)
}

/// The number of programs that the agent has attached to a cgroup. The tap has two, and so has the meter.
fn cgroup_links(agent: &Agent) -> usize {
    agent.descriptors().iter().filter(|info| info.contains("link_type:\tcgroup")).count()
}

/// Checks that a text has each of these pieces.
#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "{piece:?} is not in:\n{text}");
    }
}

/// Checks that a report of `nodepulse check` covers the API server, and has no warning or failure.
#[track_caller]
fn assert_all_ok(report: &str) {
    assert!(report.contains("API server") && report.lines().all(|line| line.starts_with("ok")), "{report}");
}

/// The Events that agents have created. The API server now and then adds its own, about a cluster IP that is new.
fn agents_events(cluster: &Cluster) -> Vec<Value> {
    let events = cluster.must("GET", "/api/v1/namespaces/default/events?fieldSelector=source=nodepulse", &Value::Null);
    events["items"].as_array().unwrap().clone()
}

/// Waits for an Event with this reason about an object of this name.
#[track_caller]
fn await_event(cluster: &Cluster, reason: &str, object: &str) {
    eventually(&format!("an Event {reason} about {object}"), true, || {
        agents_events(cluster)
            .iter()
            .any(|event| event["reason"] == reason && event["involvedObject"]["name"] == object)
    });
}
