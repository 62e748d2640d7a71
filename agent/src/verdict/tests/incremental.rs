//! Deciding only on what has changed gives what deciding on everything would.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
};

use proptest::{prelude::*, sample::select, sample::subsequence, test_runner::RngSeed};

use super::*;

const SERVICES: &[&str] = &["a", "b", "c"];
const NODES: &[&str] = &["here", "here", TERMINATING, UNREADY, "x", "y"];
const ANNOTATIONS: &[(&str, &str)] = &[
    ("ignore", "true"),
    ("assume-endpoints", "2"),
    ("weight-per-endpoint", "10"),
    ("slow-start", "20s"),
    ("probe-period", "1s"),
    ("probe-tolerance", "3s"),
];

/// One thing that happens. The domains are small, so that Services collide and events meet.
#[derive(Clone, Debug)]
enum Event {
    Wait(u64),
    PutService {
        name: &'static str,
        port: u16,
        node_port: u16,
        dual_stack: bool,
        annotations: Vec<(&'static str, &'static str)>,
    },
    DeleteService(&'static str),
    PutSlice(&'static str, Vec<(u8, &'static str)>),
    SpoilSlice(&'static str),
    DeleteSlice(&'static str),
    PutPod(u8),
    DeletePod(u8),
    Node(Option<Vec<&'static str>>),
    Peer(&'static str, Option<Vec<&'static str>>),
    /// The node's address, and a load-balancer IP that is routed to it.
    Network(u8, bool),
    ProxyHealth(Option<bool>),
    /// The reply to one of the questions that stand.
    ProxyReply(usize, Option<u32>),
    /// The result of one of the probes that run, and whether a failure has a status.
    Probed(usize, bool, bool),
    Throttled(usize),
    Lost,
    Synced,
    Lapsed(Lease),
}

fn events() -> impl Strategy<Value = Event> {
    let (name, pod, number) = (|| select(SERVICES), || 1..5_u8, || 30000..30003_u16);
    let marks = || proptest::option::weighted(0.9, subsequence(&["spot", "drain", "ignore"][..], 0..=1));
    let service = (name(), number(), 30002..30009_u16, any::<bool>(), subsequence(ANNOTATIONS, 0..=3), any::<bool>());
    prop_oneof![
        4 => prop_oneof![0..3_000_u64, 0..70_000_u64].prop_map(Event::Wait),
        4 => service.prop_map(|(name, port, node_port, dual_stack, mut annotations, probed)| {
            annotations.extend(probed.then_some(("probe-period", "1s")));
            Event::PutService { name, port, node_port, dual_stack, annotations }
        }),
        1 => name().prop_map(Event::DeleteService),
        5 => (name(), prop::collection::vec((pod(), select(NODES)), 0..5)).prop_map(|(name, endpoints)| Event::PutSlice(name, endpoints)),
        1 => prop_oneof![name().prop_map(Event::SpoilSlice), name().prop_map(Event::DeleteSlice), pod().prop_map(Event::DeletePod)],
        2 => pod().prop_map(Event::PutPod),
        2 => marks().prop_map(Event::Node),
        2 => (select(&NODES[4..]), marks()).prop_map(|(name, marks)| Event::Peer(name, marks)),
        1 => (1..3_u8, any::<bool>()).prop_map(|(address, routed)| Event::Network(address, routed)),
        2 => proptest::option::weighted(0.7, prop::bool::weighted(0.8)).prop_map(Event::ProxyHealth),
        6 => (0..9_usize, proptest::option::weighted(0.8, 0..4_u32)).prop_map(|(nth, count)| Event::ProxyReply(nth, count)),
        8 => (0..9_usize, any::<bool>(), any::<bool>()).prop_map(|(nth, passes, status)| Event::Probed(nth, passes, status)),
        2 => prop_oneof![Just(Event::Lost), Just(Event::Synced), Just(Event::Synced), (0..9_usize).prop_map(Event::Throttled)],
        1 => select(&[Lease::Short, Lease::Short, Lease::Long][..]).prop_map(Event::Lapsed),
    ]
}

fn key(name: &str) -> Key {
    Key::new("default", name).unwrap()
}

fn pod(n: u8) -> Pod {
    let pod = json!({
        "metadata": { "name": format!("p{n}") }, "status": { "podIP": format!("10.0.0.{n}") },
        "spec": { "containers": [{ "name": "app", "readinessProbe": { "tcpSocket": { "port": 80 }, "periodSeconds": 2 } }] },
    });
    Pod::try_from(&serde_json::from_value(pod).unwrap()).unwrap()
}

fn network(address: u8, routed: bool) -> Network {
    let addresses = vec![format!("192.0.2.{address}/24").parse().unwrap()];
    let link = Link {
        index: 2,
        name: "eth0".into(),
        kind: LinkKind::Nic,
        ethernet: true,
        enslaved: false,
        virtio: false,
        addresses,
    };
    let routes = [Some(format!("192.0.2.{address}/32")), routed.then(|| "198.51.100.1/32".into())];
    Network { links: vec![link], local_routes: routes.iter().flatten().map(|route| route.parse().unwrap()).collect() }
}

/// The input that an event makes, if there is anything for it to happen to.
fn input(event: Event, state: &State, published: &Published) -> Option<Input> {
    let probe = |nth: usize| probes::jobs(state).into_keys().collect::<Vec<_>>().into_iter().cycle().nth(nth);
    let change = match event {
        Event::Wait(_) => return None,
        Event::PutService { name, port, node_port, dual_stack, annotations } => {
            let annotations: HashMap<_, _> =
                annotations.into_iter().map(|(name, value)| (format!("{PREFIX}{name}"), value)).collect();
            let service = json!({
                "metadata": { "name": name, "annotations": annotations },
                "spec": {
                    "type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": port,
                    "ipFamilyPolicy": if dual_stack { "RequireDualStack" } else { "SingleStack" },
                    "externalIPs": ["192.0.2.2"], "ports": [{ "port": node_port - 1, "nodePort": node_port }],
                },
                "status": { "loadBalancer": { "ingress": [{ "ip": format!("198.51.100.{}", port % 3) }] } },
            });
            Change::Services(ObjectChange::Put(Service::try_from(&serde_json::from_value(service).unwrap()).unwrap()))
        }
        Event::DeleteService(name) => Change::Services(ObjectChange::Gone(key(name))),
        Event::PutSlice(name, endpoints) => Change::Slices(ObjectChange::Put(slice(name, &endpoints))),
        Event::SpoilSlice(name) => Change::Slices(ObjectChange::Put(Slice::unreadable(key(name), Some(key(name))))),
        Event::DeleteSlice(name) => Change::Slices(ObjectChange::Gone(key(name))),
        Event::PutPod(n) => Change::Pods(ObjectChange::Put(pod(n))),
        Event::DeletePod(n) => Change::Pods(ObjectChange::Gone(pod(n).key)),
        Event::Node(marks) => Change::Node(marks.map(|marks| node(&marks))),
        Event::Peer(name, Some(marks)) => return Some(Input::Peer(name.into(), Some(node(&marks)))),
        Event::Peer(name, None) => return Some(Input::PeerForgotten(name.into())),
        Event::Network(address, routed) => return Some(Input::Network(network(address, routed))),
        Event::ProxyHealth(health) => return Some(Input::ProxyHealth(health.ok_or_else(|| "refused".into()))),
        Event::ProxyReply(nth, count) => {
            let (service, port) = (*BTreeSet::from_iter(published.questions.keys()).iter().cycle().nth(nth)?).clone();
            let answer = |count| Answer {
                service: service.clone(),
                healthy: count > 0,
                local_endpoints: count,
                weight: count,
                proxy_healthy: true,
            };
            let reply = count.map(answer).map_or(ProxyReply::Unreachable, ProxyReply::Answer);
            return Some(Input::ProxyReply { service, port, reply });
        }
        Event::Probed(nth, passes, status) => {
            let result = ProbeResult { passing: Some(passes), reason: String::new(), running_since: None };
            return Some(if status { Input::ProbedWithFailingStatus } else { Input::Probed }(probe(nth)?, result));
        }
        Event::Throttled(nth) => return probe(nth).map(Input::ProbeThrottled),
        Event::Lost => return Some(Input::SourceLost("gone".into())),
        Event::Synced => return Some(Input::Synced(Vec::new())),
        Event::Lapsed(lease) => return Some(Input::LeaseLapsed(lease)),
    };
    Some(Input::Changed(change))
}

/// What the engine's edges hold, having been told only of changes.
#[derive(Clone, Debug, Default, PartialEq)]
struct Published {
    ports: HashMap<Port, PortDecision>,
    questions: HashMap<(Key, Port), Question>,
    peers: BTreeSet<Box<str>>,
}

impl Published {
    fn step(&mut self, decisions: &mut DecisionCache, state: &mut State, touched: Touched, now: Instant) {
        for effect in decisions.update(state, touched, now) {
            match effect {
                Effect::PortChanged(port) => {
                    self.ports.remove(&port);
                    self.ports.extend(decisions.ports().get(&port).map(|decision| (port, decision.clone())));
                }
                Effect::Ask(key, question) => {
                    self.questions.insert((key, question.port), question);
                }
                Effect::StopAsking(key, port) => {
                    self.questions.remove(&(key, port));
                }
                Effect::WatchPeers(peers) => self.peers = peers,
                Effect::Drained(service, ports) => {
                    assert_eq!(state.update([Input::Drained { service, ports }], now), Touched::nothing());
                }
                Effect::NodePortDrained(is_drained) => drop(state.update([Input::NodePortDrained(is_drained)], now)),
                Effect::PortTaken(_)
                | Effect::DrainChanged(_)
                | Effect::Vetoed(..)
                | Effect::VerdictChanged(..)
                | Effect::ServiceProblem(..)
                | Effect::Degraded(..)
                | Effect::NodeProblem(_) => {}
            }
        }
    }

    fn afresh(state: &State, now: Instant) -> Self {
        let mut published = Self::default();
        published.step(&mut DecisionCache::new(state, now), &mut state.clone(), Touched::every_health_port(), now);
        published
    }

    /// A weight in slow start moves in steps, so between two of them it may lag by one.
    fn forgive_ramp(&mut self, exact: &Self, state: &State) {
        for (port, PortDecision { offer, lease, .. }) in &mut self.ports {
            let ramps = state
                .objects
                .service(&offer.answer.service)
                .is_some_and(|service| service.options.slow_start.is_some());
            if let Some(exact) =
                exact.ports.get(port).filter(|exact| ramps && exact.offer.answer.weight == offer.answer.weight + 1)
            {
                (offer.answer.weight, *lease) = (exact.offer.answer.weight, exact.lease);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_was_published_step_by_step_is_what_the_state_gives_afresh(
        standalone in prop::bool::weighted(0.3),
        steps in prop::collection::vec(prop::collection::vec(events(), 1..4), 1..60),
    ) {
        let World { mut state, mut now, .. } = World::new(if standalone { Mode::Standalone } else { Mode::BesideProxy });
        state.settings.follows_proxy = true;
        state.update([Input::ProxyHealth(Ok(true))], now);
        state.update([Input::Synced(vec![Change::Node(Some(node(&[]))), Change::Pods(ObjectChange::All((1..5).map(pod).collect()))])], now);
        let (mut decisions, mut published) = (DecisionCache::new(&state, now), Published::default());
        let mut touched = Touched::every_health_port();

        for batch in steps {
            for event in batch {
                if let Event::Wait(milliseconds) = event {
                    // The engine sleeps until a deadline, and wakes for nothing else.
                    published.step(&mut decisions, &mut state, mem::take(&mut touched), now);
                    let until = now + Duration::from_millis(milliseconds);
                    while let Some(deadline) = decisions.next_deadline().filter(|deadline| *deadline <= until) {
                        prop_assert!(deadline > now, "a deadline in the past would make the engine spin");
                        now = deadline;
                        published.step(&mut decisions, &mut state, mem::take(&mut touched), now);
                    }
                    now = until;
                    prop_assert_eq!(decisions.node(), &NodeAssessment::new(&state, now));
                }
                if let Some(input) = input(event, &state, &published) {
                    touched |= state.update([input], now);
                }
            }
            published.step(&mut decisions, &mut state, mem::take(&mut touched), now);
            let afresh = Published::afresh(&state, now);
            let mut lagging = published.clone();
            lagging.forgive_ramp(&afresh, &state);
            prop_assert_eq!(lagging, afresh);
        }
    }
}
