//! Mirroring, with real HTTP servers in pods.

mod clients;
mod compare;
mod exchanges;
mod faults;
mod fidelity;
mod grpc;
mod grpc_routes;
mod routes;
mod rules;

use std::{collections::BTreeMap, net::SocketAddr, thread::sleep, time::Duration};

use nodepulse_lab::{Agent, Lab, Node, Pod, Process, eventually, objects::*, throughout};
use serde_json::Value;

use crate::cgroup_links;

/// The agent's flags for mirroring, at a rate that limits no test.
const MIRRORING: &str = "--enable-mirroring --mirror-rate 1000000";
/// The agent lets the tap's ring fill for up to 40 ms before it reads.
const BEYOND_THE_RINGS_PAUSE: Duration = Duration::from_millis(50);

/// A node with a pod of the Service `web` and one of `shadow`, which records.
/// The thread that makes it moves to the load balancer's host.
struct MirrorLab {
    shadow: Process,
    web_pod: Pod,
    shadow_pod: Pod,
    node: Node,
    lab: Lab,
}

impl MirrorLab {
    fn new() -> Self {
        let lab = Lab::new();
        let node = lab.node();
        let web_pod = node.pod();
        let shadow_pod = node.pod();
        lab.lb.enter();
        Self { shadow: shadow_pod.workload("record"), web_pod, shadow_pod, node, lab }
    }

    /// The Service `web` as it is given, the Service `shadow`, and the Pods and slices of both.
    fn objects(&self, web: Value) -> Vec<Value> {
        let v6 = slice("web-v6", "web", &[endpoint(self.web_pod.v6)]);
        [vec![dual_stack(web), v6], backing("web", &self.web_pod), self.shadow_objects()].concat()
    }

    /// The Service `shadow`, its Pod and their slice.
    fn shadow_objects(&self) -> Vec<Value> {
        [vec![cluster_ip("shadow")], backing("shadow", &self.shadow_pod)].concat()
    }

    /// Starts an agent on manifests, and waits for its tap.
    fn agent(&self, web: Value, flags: &str) -> Agent {
        self.node.set_manifests(&self.objects(web));
        let agent = self.node.agent(&format!("{MIRRORING} {flags}"));
        await_tap(&agent, true);
        agent
    }

    fn v4(&self) -> SocketAddr {
        (self.web_pod.v4, 8080).into()
    }

    fn v6(&self) -> SocketAddr {
        (self.web_pod.v6, 8080).into()
    }

    /// The method and target of each request that the shadow has had, sorted.
    fn mirrored(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.shadow.records().into_iter().map(|record| record.line).collect();
        lines.sort();
        lines
    }
}

/// The Service `web`, with a share of its requests mirrored to `shadow`.
fn mirrored(rate: &str) -> Value {
    let annotation = if rate.contains('/') { "mirror-fraction" } else { "mirror-percent" };
    cluster_ip("web").annotated("mirror-to", "shadow:80").annotated(annotation, rate)
}

/// Waits until the tap is attached, or until it is detached.
#[track_caller]
fn await_tap(agent: &Agent, attached: bool) {
    eventually("the tap's links", if attached { 2 } else { 0 }, || cgroup_links(agent));
}

/// Checks that a tap that has not been attached stays so. `explain` shows a rule before the tap has followed it.
#[track_caller]
fn assert_tap_stays_off(agent: &Agent) {
    throughout(Duration::from_secs(1), "the tap's links", 0, || cgroup_links(agent));
}

/// Waits until the explain tree of `web` has this text, and the tap follows what it says.
#[track_caller]
fn await_reason(setup: &MirrorLab, agent: &Agent, text: &str) {
    eventually("the tree", text.into(), || {
        let tree = String::from_utf8(setup.node.cli("explain default/web").stdout).unwrap();
        if tree.contains(text) { text.into() } else { tree }
    });
    // The plan passes from thread to thread with no timer on its way.
    agent.await_sleep();
}

/// The number of requests with each outcome.
type Outcomes = BTreeMap<String, u64>;

/// The outcomes of `web`'s requests, once every sampled one has exactly one and no more come.
#[track_caller]
fn final_outcomes(agent: &Agent) -> Outcomes {
    // Counters also stand still while the ring's reader waits for a CPU. One that sleeps again after its pause has read.
    agent.await_sleep();
    sleep(BEYOND_THE_RINGS_PAUSE);
    agent.await_sleep();
    let mut outcomes = Outcomes::new();
    let mut before = None;
    eventually("the requests without an outcome, and whether the ring is at rest", (0, true), || {
        sleep(Duration::from_millis(30));
        let mirror = agent.admin("/v1/services/default/web").json()["mirror"].take();
        outcomes.clear();
        for ended in mirror["outcomes"].as_array().unwrap() {
            *outcomes.entry(ended["outcome"].as_str().unwrap().into()).or_default() += ended["count"].as_u64().unwrap();
        }
        let sampled = mirror["sampled"].as_u64().unwrap();
        let is_at_rest = before == Some(sampled);
        before = Some(sampled);
        (sampled.abs_diff(outcomes.values().sum()), is_at_rest)
    });
    outcomes
}

#[track_caller]
fn assert_outcomes(agent: &Agent, expected: &[(&str, u64)]) {
    let expected: Outcomes = expected.iter().map(|(name, count)| (name.to_string(), *count)).collect();
    eventually("the outcomes", expected, || final_outcomes(agent));
}

fn get(target: &str, headers: &str) -> Vec<u8> {
    format!("GET {target} HTTP/1.1\r\nHost: shop.test\r\n{headers}\r\n").into()
}

fn post(target: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("POST {target} HTTP/1.1\r\nHost: shop.test\r\n{headers}Content-Length: {}\r\n\r\n", body.len())
            .as_bytes(),
        body,
    ]
    .concat()
}

/// Whether `count` is within this many standard deviations of this share of `of`.
fn is_share(count: usize, of: usize, share: f64, deviations: f64) -> bool {
    let mean = of as f64 * share;
    (count as f64 - mean).abs() <= deviations * (mean * (1.0 - share)).sqrt()
}

/// Checks that `count` is this share of `of`, with room for all but the rarest chance.
#[track_caller]
fn assert_share(count: usize, of: usize, share: f64) {
    assert!(is_share(count, of, share, 5.0), "{count} of {of} is not a share of {share}");
}

/// Checks that each count that a `trial` gives, with the number that it is out of, is within four standard deviations of
/// this share. Chance misses that in up to one trial of a thousand, so a near miss gets a second one.
#[track_caller]
fn assert_rate<const N: usize>(share: f64, trial: impl FnMut(usize) -> [(usize, usize); N]) {
    let mut trials = (0..2).map(trial).inspect(|counts| {
        println!("{counts:?}");
        counts.iter().for_each(|(count, of)| assert_share(*count, *of, share));
    });
    let is_close = |(count, of)| is_share(count, of, share, 4.0);
    assert!(trials.any(|counts| counts.into_iter().all(is_close)), "the share is not {share}");
}
