//! The engine's steps, as the readers of its snapshots see them. It has no kernel programs or listeners here.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Event;
use tokio::sync::{mpsc, watch};

use super::{Engine, Leases, Outputs, Publisher};
use crate::{
    kernel::since_boot,
    model::{Answer, Change, Family, Input, Network, ObjectChange, Port, ProxyReply},
    report::events::Reporter,
    snapshot::{self, Snapshot, Snapshots},
    source::{self, manifests, proxy_ports::ProxyPortPoller},
    state::{Mode, Settings, State},
    telemetry::Telemetry,
    verdict::DecisionCache,
};

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    engine: Engine,
    snapshots: Snapshots,
    peers: watch::Receiver<BTreeSet<Box<str>>>,
    events: mpsc::Receiver<Event>,
    telemetry: Telemetry,
    now: Instant,
}

fn port() -> Port {
    Family::V4.port(30000)
}

fn standalone() -> Settings {
    Settings { mode: Mode::Standalone, ..Settings::default() }
}

fn beside_proxy() -> Settings {
    Settings { follows_proxy: true, proxy_grace: 60 * SECOND, ..Settings::default() }
}

/// The Service `web` with one endpoint on each of these nodes, and the node `here` with these taints.
fn objects(nodes: &[&str], taints: &str) -> Vec<Change> {
    let endpoints = nodes.iter().zip(1..).map(|(node, n)| format!("{{addresses: [10.0.0.{n}], nodeName: {node}}}"));
    let text = format!(
        "kind: Service\nmetadata: {{name: web}}\n\
         spec: {{type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30000}}\n---\n\
         kind: Node\nmetadata: {{name: here}}\nspec: {{taints: [{taints}]}}\n---\n\
         kind: EndpointSlice\nmetadata: {{name: web, labels: {{kubernetes.io/service-name: web}}}}\n\
         addressType: IPv4\nports: [{{port: 80}}]\nendpoints: [{}]",
        endpoints.collect::<Vec<_>>().join(", ")
    );
    manifests::parse(text.as_bytes(), "here").unwrap()
}

fn proxy_counts(count: u32) -> Input {
    let service = "default/web".parse().unwrap();
    let answer = Answer { service, healthy: count > 0, local_endpoints: count, weight: count, proxy_healthy: true };
    Input::ProxyReply { service: answer.service.clone(), port: port(), reply: ProxyReply::Answer(answer) }
}

impl Rig {
    fn new(settings: Settings) -> Self {
        Self::with_lease(settings, 3600 * SECOND)
    }

    fn with_lease(settings: Settings, long: Duration) -> Self {
        let telemetry = Telemetry::default();
        let (snapshot_sender, snapshots) = snapshot::channel();
        let (peer_sender, peers) = watch::channel(BTreeSet::new());
        let (inputs, _) = source::channel();
        let (poller, _) = ProxyPortPoller::new(inputs);
        let (reporter, events) = Reporter::queueing();
        let outputs =
            Outputs { snapshots: snapshot_sender, poller, reporter, peers: peer_sender, telemetry: telemetry.clone() };
        let publisher = Publisher::new(None, None, Leases { long, short: None }, Vec::new(), telemetry.clone());
        let engine = Engine::new(Settings { node_name: "here".into(), ..settings }, publisher, None, outputs);
        let mut rig = Self { engine, snapshots, peers, events, telemetry, now: Instant::now() };
        rig.step([Input::Network(Network::default())]);
        rig
    }

    fn step(&mut self, inputs: impl IntoIterator<Item = Input>) -> Arc<Snapshot> {
        self.engine.apply(Vec::from_iter(inputs), self.now);
        self.engine.step(true, self.now).unwrap();
        self.snapshots.latest().unwrap()
    }

    fn wait(&mut self, time: Duration) -> Arc<Snapshot> {
        self.now += time;
        self.step([])
    }
}

/// The status that hyper answers the health port with.
fn status(snapshot: &Snapshot) -> Option<u16> {
    snapshot.ports.get(&port()).map(|decision| decision.offer.answer.status())
}

#[test]
fn nothing_is_published_and_no_lease_runs_before_the_first_sync() {
    let mut rig = Rig::new(standalone());
    let before = rig.wait(SECOND);
    assert_eq!((before.state.datapath.is_publishing(), before.is_within_lease()), (false, false));

    let after = rig.step([Input::Synced(objects(&["here"], ""))]);
    assert_eq!((after.state.datapath.is_publishing(), after.is_within_lease()), (true, true));
    assert_eq!((status(&after), after.applied), (Some(200), true));
}

#[test]
fn a_port_that_is_given_up_answers_its_connections_for_two_more_seconds() {
    let mut rig = Rig::new(standalone());
    rig.step([Input::Synced(objects(&["here"], ""))]);
    rig.step([Input::Changed(Change::Services(ObjectChange::All(Vec::new())))]);
    assert_eq!(status(&rig.wait(SECOND)), Some(200));
    assert_eq!(status(&rig.wait(SECOND)), None);
}

#[test]
fn a_port_that_comes_back_while_it_is_closing_stays() {
    let mut rig = Rig::new(standalone());
    rig.step([Input::Synced(objects(&["here"], ""))]);
    rig.step([Input::Changed(Change::Services(ObjectChange::All(Vec::new())))]);
    rig.step([Input::Synced(objects(&[], ""))]);
    assert_eq!(status(&rig.wait(10 * SECOND)), Some(503));
}

#[test]
fn a_first_agent_publishes_nothing_until_the_proxy_has_been_asked_about_every_port() {
    let mut rig = Rig::new(beside_proxy());
    let unasked = rig.step([Input::ProxyHealth(Ok(true)), Input::Synced(objects(&["here"], ""))]);
    assert!(!unasked.state.datapath.is_publishing());
    assert_eq!(status(&rig.step([proxy_counts(1)])), Some(200));
}

#[test]
fn what_changed_while_publishing_was_withdrawn_is_published_when_it_resumes() {
    let mut rig = Rig::new(beside_proxy());
    rig.step([Input::ProxyHealth(Ok(true)), Input::Synced(objects(&["here"], "")), proxy_counts(1)]);
    rig.step([Input::ProxyHealth(Err("refused".into()))]);
    assert!(rig.wait(59 * SECOND).state.datapath.is_publishing());
    assert!(!rig.wait(SECOND).state.datapath.is_publishing());

    rig.step([Input::Synced(objects(&[], ""))]);
    assert_eq!(status(&rig.step([Input::ProxyHealth(Ok(true))])), Some(503));
}

#[test]
fn an_agent_that_was_held_up_past_its_lease_catches_up_before_it_publishes_again() {
    // A lease of no length has ended by the next step.
    let mut rig = Rig::with_lease(standalone(), Duration::ZERO);
    assert!(rig.step([Input::Synced(objects(&["here"], ""))]).state.datapath.is_publishing());
    assert!(!rig.step([]).state.datapath.is_publishing());
    assert!(!rig.wait(5 * SECOND).state.datapath.is_publishing());
    assert!(rig.wait(SECOND).state.datapath.is_publishing());
}

#[test]
fn time_for_which_a_step_is_held_up_counts_against_the_lease_that_it_renews() {
    let mut publisher =
        Publisher::new(None, None, Leases { long: 30 * SECOND, short: None }, Vec::new(), Telemetry::default());
    let state = State::new(standalone());
    let decisions = DecisionCache::new(&state, Instant::now());
    for _starting_and_renewing in 0..2 {
        assert_eq!(publisher.check_leases(), None);
        let checked_by = since_boot();
        thread::sleep(Duration::from_millis(1));
        let staged = publisher.stage(&state, &decisions, HashSet::new());
        publisher.publish(&state, &decisions, staged, true, Instant::now()).unwrap();
        assert!((checked_by..=checked_by + 30 * SECOND).contains(&publisher.lease_ends()));
    }
}

#[test]
fn a_drain_has_its_peers_watched_and_is_remembered_while_the_next_one_is_unknown() {
    const SPOT: &str = "{key: spot, effect: NoSchedule}";
    let mut rig = Rig::new(Settings { drain_taints: vec!["spot".into()], watches_peers: true, ..standalone() });
    assert_eq!(status(&rig.step([Input::Synced(objects(&["here", "a", "b"], SPOT))])), Some(200));
    assert_eq!(*rig.peers.borrow(), ["a".into()].into());
    assert_eq!(status(&rig.step([Input::Peer("a".into(), Some(Default::default()))])), Some(503));

    assert_eq!(status(&rig.step([Input::Synced(objects(&["here", "b"], SPOT))])), Some(503));
    assert_eq!(*rig.peers.borrow(), ["b".into()].into());
}

#[test]
fn plans_are_made_again_only_after_an_input_that_concerns_them() {
    let mut rig = Rig::new(standalone());
    let version = rig.step([Input::Synced(objects(&["here"], ""))]).plan_version;
    assert_eq!(rig.step([Input::ProxyHealth(Ok(true))]).plan_version, version);
    assert_eq!(rig.step([Input::SourceLost("gone".into())]).plan_version, version + 1);
    assert_eq!(rig.step([Input::SourceLost("still gone".into())]).plan_version, version + 1);
}

#[test]
fn only_an_observer_counts_differences_from_the_proxy() {
    for (observe, differences) in [(true, 1), (false, 0)] {
        let mut rig = Rig::new(Settings { observe, ..beside_proxy() });
        rig.step([Input::ProxyHealth(Ok(true)), Input::Synced(objects(&["here"], "")), proxy_counts(1)]);
        rig.step([proxy_counts(2)]);
        rig.now += 3 * SECOND;
        let snapshot = rig.step([proxy_counts(2)]);
        assert_eq!((snapshot.differences as u64, rig.telemetry.differences.get()), (differences, differences));
    }
}

#[test]
fn a_problem_that_lasts_gets_a_new_event_before_the_last_one_expires() {
    let mut rig = Rig::new(standalone());
    let misspelt = b"kind: Service\nmetadata: {name: web, annotations: {nodepulse.io/wieght: 1}}\nspec: {}";
    rig.step([Input::Synced(manifests::parse(misspelt, "here").unwrap())]);
    let first = rig.events.try_recv().unwrap();
    rig.wait(1700 * SECOND);
    assert!(rig.events.try_recv().is_err());
    rig.wait(200 * SECOND);
    let second = rig.events.try_recv().unwrap();
    assert!(second.message == first.message && second.metadata.name != first.metadata.name);
}
