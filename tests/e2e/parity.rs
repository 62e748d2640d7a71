//! The same objects give kube-proxy's status, headers and body, through XDP, TC and hyper.

use std::{cell::Cell, io::ErrorKind, net::SocketAddr};

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Agent, Cluster, KubeProxy, Lab, Node, Reply,
    client::{CLOUD, GET, HEAD, OPTIONS, POST},
    eventually,
    objects::*,
};
use serde_json::{Value, json};

use crate::{PORT, WITHOUT_PROXY};

/// Gives a node's address in one IP family.
type Family = fn(&Node, u16) -> SocketAddr;
/// The health port of a Service whose count shows how far a node has followed the slices.
const SENTINEL: u16 = 29999;

/// Four nodes with the same name: the first runs kube-proxy, and the others the agent.
struct ParityLab {
    _agents: Vec<Agent>,
    _proxy: KubeProxy,
    cluster: Cluster,
    nodes: [Node; 4],
    lab: Lab,
    /// The sentinel's present count.
    round: Cell<u32>,
}

impl ParityLab {
    fn start() -> Self {
        let lab = Lab::new();
        let nodes = [(); 4].map(|()| lab.node());
        let cluster = Cluster::start(&lab, &nodes[0]);
        cluster.apply(&[service("sentinel", SENTINEL)]);
        let proxy = KubeProxy::start(&nodes[0], &cluster, "iptables", KubeProxy::EAGER);
        let flags = [
            format!("{WITHOUT_PROXY} --datapath xdp"),
            format!("{WITHOUT_PROXY} --datapath tc"),
            "--mode standalone --datapath userspace".into(),
        ];
        let agents = nodes[1..].iter().zip(flags).map(|(node, flags)| node.agent_in(&cluster, &flags)).collect();
        Self { _agents: agents, _proxy: proxy, cluster, nodes, lab, round: Cell::new(0) }
    }

    /// Waits until all four have seen every slice so far, so that an answer that stays the same means something.
    fn await_slices_seen(&self) {
        self.round.set(self.round.get() % 5 + 1);
        self.cluster.apply(&[ready("sentinel", self.round.get())]);
        for node in &self.nodes {
            eventually("the sentinel", Ok((200, self.round.get())), || self.lab.lb.health_check(node.v4(SENTINEL)));
        }
    }

    /// Waits until all four give the same answer, and gives that. `None` is a closed port.
    #[track_caller]
    fn agree(&self, what: &str, family: Family, port: u16, request: &[u8]) -> Option<Reply> {
        let ask = |node: &Node| {
            self.lab.lb.send(family(node, port), &[request]).map(Reply::comparable).map_err(|error| error.kind())
        };
        let mut agreed = Err(ErrorKind::Other);
        eventually(what, None, || {
            let answers = self.nodes.each_ref().map(ask);
            agreed = answers[0].clone();
            let definite = matches!(agreed, Ok(_) | Err(ErrorKind::ConnectionRefused));
            (!definite || answers.iter().any(|answer| *answer != agreed)).then_some(answers)
        });
        agreed.ok()
    }

    /// Checks that all four agree, on this count or on a closed port.
    #[track_caller]
    fn expect(&self, what: &str, family: Family, port: u16, count: Option<u64>) {
        eventually(what, count, || {
            self.agree(what, family, port, GET).and_then(|reply| reply.json()["localEndpoints"].as_u64())
        });
    }
}

/// A local endpoint with these conditions.
fn conditions(address: &str, conditions: Value) -> Value {
    endpoint(address).with("conditions", conditions)
}

#[test]
fn every_case_gives_kube_proxys_answer() {
    let parity = ParityLab::start();
    let a = "198.19.9.1";
    let b = "198.19.9.2";
    type Change = fn(Value) -> Value;
    let same: Change = |object| object;
    let two_ports: Change =
        |slice| slice.with("ports", json!([{ "name": "a", "port": 1 }, { "name": "b", "port": 2 }]));
    /// A name, the change to the Service, the endpoints, the change to their slice, and the count if a port opens.
    type Case = (&'static str, Change, Vec<Value>, Change, Option<u64>);
    let cases: Vec<Case> = vec![
        ("two ready endpoints", same, vec![endpoint(a), endpoint(b)], same, Some(2)),
        ("no endpoints", same, vec![], same, Some(0)),
        (
            "UDP ports",
            |s| s.with("spec.ports.0.protocol", "UDP"),
            vec![endpoint(a)],
            |s| s.with("ports.0.protocol", "UDP"),
            Some(1),
        ),
        (
            "a load-balancer class",
            |s| s.with("spec.loadBalancerClass", "example.com/lb"),
            vec![endpoint(a)],
            same,
            Some(1),
        ),
        (
            "another proxy's Service",
            |s| s.labelled("service.kubernetes.io/service-proxy-name", "x"),
            vec![endpoint(a)],
            same,
            None,
        ),
        (
            "the Cluster policy",
            |s| s.with("spec.healthCheckNodePort", Value::Null).with("spec.externalTrafficPolicy", "Cluster"),
            vec![endpoint(a)],
            same,
            None,
        ),
        (
            "a NodePort Service",
            |s| {
                s.with("spec", json!({ "type": "NodePort", "externalTrafficPolicy": "Local", "ports": [{ "port": 80, "nodePort": 21000 }] }))
            },
            vec![endpoint(a)],
            same,
            None,
        ),
        ("ready absent", same, vec![conditions(a, json!({}))], same, Some(1)),
        (
            "serving and terminating",
            same,
            vec![conditions(a, json!({ "ready": false, "serving": true, "terminating": true }))],
            same,
            Some(0),
        ),
        (
            "ready and terminating",
            same,
            vec![conditions(a, json!({ "ready": true, "terminating": true }))],
            same,
            Some(1),
        ),
        (
            "no nodeName, or another's",
            same,
            vec![endpoint(a).with("nodeName", Value::Null), endpoint(b).with("nodeName", "worker-2")],
            same,
            Some(0),
        ),
        ("only first addresses", same, vec![endpoint(a).with("addresses", json!([a, b]))], same, Some(1)),
        ("one address on two ports", same, vec![endpoint(a)], two_ports, Some(1)),
        ("no ports", same, vec![endpoint(a)], |s| s.with("ports", json!([])), Some(0)),
        ("a port without a number", same, vec![endpoint(a)], |s| s.with("ports.0.port", Value::Null), Some(0)),
        ("a port that the Service lacks", same, vec![endpoint(a)], |s| s.with("ports.0.name", "other"), Some(1)),
        ("host names", same, vec![endpoint("pod.example.com")], |s| s.with("addressType", "FQDN"), Some(0)),
        (
            "a slice labelled headless",
            same,
            vec![endpoint(a)],
            |s| s.labelled("service.kubernetes.io/headless", ""),
            Some(0),
        ),
        ("a slice of the other family", same, vec![endpoint("fd19:9::1")], same, Some(0)),
    ];
    for (port, (_, change_service, endpoints, change_slice, _)) in (PORT..).zip(&cases) {
        let name = format!("case-{port}");
        parity.cluster.apply(&[change_service(service(&name, port)), change_slice(slice(&name, &name, endpoints))]);
    }
    parity.await_slices_seen();
    // Last first: a closed port means something only once a later Service is known to have arrived.
    for (port, (what, .., count)) in (PORT..PORT + cases.len() as u16).zip(&cases).rev() {
        parity.expect(what, Node::v4, port, *count);
    }

    let cloud = [&CLOUD[..CLOUD.len() - 14], b"close\r\n\r\n"].concat();
    let put = b"PUT /x/y?z=1 HTTP/1.0\r\n\r\n".as_slice();
    let bare = b"GET / HTTP/1.0\n\n".as_slice();
    for (port, status) in [(PORT, 200), (PORT + 1, 503)] {
        for request in [GET, HEAD, OPTIONS, POST, &cloud, put, bare] {
            assert_eq!(parity.agree("any method, any path", Node::v4, port, request).unwrap().status, status);
        }
    }
    assert!(
        parity.nodes[1].count(Hook::Xdp, Outcome::Healthy) > 0 && parity.nodes[2].count(Hook::Tc, Outcome::Healthy) > 0
    );
}

#[test]
fn changes_over_time_give_kube_proxys_answer() {
    let parity = ParityLab::start();
    let cluster = &parity.cluster;
    let step = |what: &str, family: Family, port, count| {
        parity.await_slices_seen();
        parity.expect(what, family, port, count);
    };
    let [first, second] = ["first", "second"].map(|name| slice(name, "web", &[endpoint("198.19.9.1")]));

    cluster.apply(&[first.clone(), second.clone()]);
    step("slices without a Service", Node::v4, PORT, None);
    cluster.apply(&[service("web", PORT)]);
    step("one address in two slices", Node::v4, PORT, Some(1));
    cluster.delete(&first);
    step("the first slice is gone", Node::v4, PORT, Some(1));
    cluster.apply(&[first]);
    cluster.delete(&second);
    step("the second slice is gone", Node::v4, PORT, Some(1));

    let by_cluster = service("web", PORT)
        .with("spec.healthCheckNodePort", Value::Null)
        .with("spec.externalTrafficPolicy", "Cluster");
    cluster.apply(&[by_cluster]);
    step("flipped to Cluster", Node::v4, PORT, None);
    cluster.apply(&[service("web", PORT)]);
    step("flipped back to Local", Node::v4, PORT, Some(1));
    cluster.delete(&service("web", PORT));
    cluster.apply(&[service("heir", PORT), ready("heir", 3)]);
    step("the port has a new owner", Node::v4, PORT, Some(3));

    cluster.apply(&[
        service("six", PORT + 1).with("spec.ipFamilies", json!(["IPv6"])),
        ready_v6("six", 2),
        ready("six", 1),
    ]);
    step("IPv6 alone", Node::v6, PORT + 1, Some(2));

    // kube-proxy 1.34 answers both families with one count, and has no cap, so here it is no oracle.
    let many = (0..2).map(|half| {
        (0..501).map(|n| endpoint(format!("198.19.{}.{}", 10 + half * 10 + n / 250, n % 250 + 1))).collect::<Vec<_>>()
    });
    cluster.apply(
        &many
            .enumerate()
            .map(|(half, endpoints)| slice(&format!("many-{half}"), "many", &endpoints))
            .collect::<Vec<_>>(),
    );
    cluster.apply(&[
        service("many", PORT + 3),
        dual_stack(service("dual", PORT + 2)),
        ready("dual", 1),
        ready_v6("dual", 4),
    ]);
    for node in &parity.nodes[1..] {
        let check = |to| parity.lab.lb.health_check(to);
        eventually("each family has its own count", [Ok((200, 1)), Ok((200, 4))], || {
            [node.v4(PORT + 2), node.v6(PORT + 2)].map(check)
        });
        eventually("the weight is capped", Ok((200, 1000)), || check(node.v4(PORT + 3)));
        assert_eq!(parity.lab.lb.send(node.v4(PORT + 3), &[GET]).unwrap().json()["localEndpoints"], 1002);
        assert_eq!(check(node.v6(PORT)), crate::REFUSED, "no cluster IP in that family");
    }
}

/// Edits one of three Services or one of their slices, at random. The last Service is IPv6.
pub fn random_edit(cluster: &Cluster, random: &mut fastrand::Rng) -> String {
    let index = random.u16(..3);
    let name = format!("random-{index}");
    let object = if random.u8(..4) == 0 {
        let service =
            service(&name, PORT + index).with("spec.ipFamilies", json!([if index == 2 { "IPv6" } else { "IPv4" }]));
        match random.u8(..6) {
            0 => service.with("spec.healthCheckNodePort", Value::Null).with("spec.externalTrafficPolicy", "Cluster"),
            1 => service.labelled("service.kubernetes.io/service-proxy-name", "other"),
            _ => service,
        }
    } else {
        let part = random.u8(1..4);
        let address = |host: u8| if index == 2 { format!("fd19:9::{host}") } else { format!("198.19.9.{host}") };
        // Slices share only an endpoint that is always ready: where they disagree, kube-proxy picks at random.
        let mut endpoints: Vec<_> = random.bool().then(|| endpoint(address(1))).into_iter().collect();
        for host in 0..random.u8(..4) {
            let states = [
                json!({}),
                json!({ "ready": true }),
                json!({ "ready": false }),
                json!({ "ready": false, "terminating": true }),
            ];
            let node = ["worker-1", "worker-1", "worker-2"][random.usize(..3)];
            endpoints
                .push(conditions(&address(part * 10 + host), random.choice(states).unwrap()).with("nodeName", node));
        }
        let slice = slice(&format!("{name}-{part}"), &name, &endpoints)
            .with("addressType", if index == 2 { "IPv6" } else { "IPv4" });
        match random.u8(..10) {
            0 => slice.with("ports", json!([])),
            1 => slice.labelled("service.kubernetes.io/headless", ""),
            _ => slice,
        }
    };
    cluster.apply(std::slice::from_ref(&object));
    if random.u8(..7) == 0 {
        cluster.delete(&object);
        return format!("deleting {}", object["metadata"]["name"]);
    }
    format!("applying {object}")
}

#[test]
fn a_seeded_random_sequence_of_edits_gives_kube_proxys_answers() {
    let parity = ParityLab::start();
    let mut random = fastrand::Rng::with_seed(7);
    let mut seen = std::collections::BTreeSet::new();
    for step in 0..80 {
        let what = format!("step {step}, {}", random_edit(&parity.cluster, &mut random));
        parity.await_slices_seen();
        for (port, family) in (PORT..).zip::<[Family; 3]>([Node::v4, Node::v4, Node::v6]) {
            seen.insert(parity.agree(&what, family, port, GET).map(|reply| reply.summary()));
        }
    }
    assert!(
        seen.len() >= 5 && seen.contains(&None) && seen.contains(&Some((503, 0))),
        "the sequence is too tame: {seen:?}"
    );
}
