//! Mirroring, with real HTTP servers in pods.

mod faults;
mod fidelity;
mod routes;
mod rules;

use std::{collections::BTreeMap, net::SocketAddr, thread::sleep, time::Duration};

use nodepulse_lab::{Agent, Lab, Node, Pod, Process, eventually, objects::*};
use serde_json::Value;

const MIRRORING: &str = "--enable-mirroring --mirror-rate 1000000";

/// A node with a pod of the Service `web` and one of `shadow`, which records. The caller is on the load balancer.
struct Scene {
    shadow: Process,
    web_pod: Pod,
    shadow_pod: Pod,
    node: Node,
    lab: Lab,
}

impl Scene {
    fn new() -> Self {
        let lab = Lab::new();
        let node = lab.node();
        let (web_pod, shadow_pod) = (node.pod(), node.pod());
        lab.lb.enter();
        Self { shadow: shadow_pod.workload("record"), web_pod, shadow_pod, node, lab }
    }

    /// The Service `web` as it is given, and the rest of both.
    fn objects(&self, web: Value) -> Vec<Value> {
        let v6 = slice("web-v6", "web", &[endpoint(self.web_pod.v6)]);
        [
            vec![dual_stack(web), v6],
            backing("web", &self.web_pod),
            vec![cluster_ip("shadow")],
            backing("shadow", &self.shadow_pod),
        ]
        .concat()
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

    /// The method and target of each request that the shadow has had, in order of the alphabet.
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

#[track_caller]
fn await_tap(agent: &Agent, attached: bool) {
    eventually("the tap's links", if attached { 2 } else { 0 }, || {
        agent.descriptors().iter().filter(|info| info.contains("link_type:\tcgroup")).count()
    });
}

/// Waits until the explain tree of `web` says something.
#[track_caller]
fn await_reason(scene: &Scene, text: &str) {
    eventually("the tree", text.into(), || {
        let tree = String::from_utf8(scene.node.cli("explain default/web").stdout).unwrap();
        if tree.contains(text) { text.into() } else { tree }
    });
}

type Outcomes = BTreeMap<String, u64>;

/// The outcomes of `web`'s requests, once every sampled one has exactly one and no more come.
#[track_caller]
fn settled(agent: &Agent) -> Outcomes {
    let (mut outcomes, mut before) = (Outcomes::new(), None);
    eventually("the requests without an outcome, and whether the ring is at rest", (0, true), || {
        sleep(Duration::from_millis(30));
        let mirror = agent.admin("/v1/services/default/web").json()["mirror"].take();
        outcomes.clear();
        for ended in mirror["outcomes"].as_array().unwrap() {
            *outcomes.entry(ended["outcome"].as_str().unwrap().into()).or_default() += ended["count"].as_u64().unwrap();
        }
        let sampled = mirror["sampled"].as_u64().unwrap();
        (sampled.abs_diff(outcomes.values().sum()), before.replace(sampled) == Some(sampled))
    });
    outcomes
}

#[track_caller]
fn assert_outcomes(agent: &Agent, expected: &[(&str, u64)]) {
    let expected: Outcomes = expected.iter().map(|(name, count)| (name.to_string(), *count)).collect();
    eventually("the outcomes", expected, || settled(agent));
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

#[track_caller]
fn assert_share(count: usize, of: usize, share: f64) {
    let (mean, deviation) = (of as f64 * share, (of as f64 * share * (1.0 - share)).sqrt());
    assert!((count as f64 - mean).abs() <= 4.0 * deviation, "{count} of {of} is not a share of {share}");
}
