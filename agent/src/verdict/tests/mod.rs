//! Verdicts over time, with the clock in the test's hands.

mod adaptive;
mod addresses;
mod floors;
mod handback;
mod incremental;
mod node_port;
mod pods;
mod reasons;
mod release;
mod whole_node;

use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::{
    model::*,
    source::manifests,
    state::{Mode, Settings, State, Touched},
};

const SECOND: Duration = Duration::from_secs(1);

struct World {
    state: State,
    now: Instant,
    web: Key,
}

/// `web` with this many local endpoints and these annotations, and `other`.
fn objects(count: u32, annotations: &str) -> Vec<Change> {
    let service = |name: &str, port: u16, annotations: &str| {
        let spec = format!("{{type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: {port}}}");
        format!("kind: Service\nmetadata: {{name: {name}, annotations: {{{annotations}}}}}\nspec: {spec}\n---\n")
    };
    let endpoints: Vec<_> = (1..=count).map(|n| format!("{{addresses: [10.0.0.{n}], nodeName: here}}")).collect();
    let slice = format!(
        "kind: EndpointSlice\nmetadata: {{name: web, labels: {{kubernetes.io/service-name: web}}}}\n\
         addressType: IPv4\nports: [{{port: 80}}]\nendpoints: [{}]",
        endpoints.join(", ")
    );
    manifests::parse((service("web", 30000, annotations) + &service("other", 30001, "") + &slice).as_bytes(), "here")
        .unwrap()
}

/// In place of a node's name: an endpoint on this node that is terminating.
const TERMINATING: &str = "terminating";
/// In place of a node's name: an endpoint on this node that is not ready.
const UNREADY: &str = "unready";

/// A slice named after its Service.
fn slice(service: &str, endpoints: &[(u8, &str)]) -> Slice {
    let endpoint = |&(n, node): &(u8, &str)| {
        let ready = ![TERMINATING, UNREADY].contains(&node);
        let conditions = json!({ "ready": ready, "terminating": node == TERMINATING });
        let node = if ready { node } else { "here" };
        json!({ "addresses": [format!("10.0.0.{n}")], "nodeName": node, "conditions": conditions })
    };
    let slice = json!({
        "metadata": { "name": service, "labels": { SERVICE_LABEL: service } },
        "addressType": "IPv4", "ports": [{ "port": 80 }], "endpoints": endpoints.iter().map(endpoint).collect::<Vec<_>>(),
    });
    Slice::new(&serde_json::from_value(slice).unwrap(), "here").unwrap()
}

/// A Node on which each of these annotations is `true`. The word `spot` stands for a taint that drains.
fn node(marks: &[&str]) -> Node {
    let (taints, annotations): (Vec<&str>, Vec<&str>) = marks.iter().partition(|mark| **mark == "spot");
    let taints: Vec<_> = taints.iter().map(|key| json!({ "key": key, "effect": "NoSchedule" })).collect();
    let annotations: serde_json::Map<_, _> =
        annotations.iter().map(|name| (format!("{PREFIX}{name}"), "true".into())).collect();
    Node::from(
        &serde_json::from_value(json!({ "metadata": { "annotations": annotations }, "spec": { "taints": taints } }))
            .unwrap(),
    )
}

impl World {
    fn new(mode: Mode) -> Self {
        let settings = Settings {
            node_name: "here".into(),
            mode,
            follows_proxy: mode == Mode::BesideProxy,
            proxy_grace: 60 * SECOND,
            drain_taints: vec!["spot:NoSchedule".into()],
            drain_labels: vec!["pool=old".into()],
            node_health_port: Some(10256),
            watches_peers: true,
            has_short_lease: mode == Mode::BesideProxy,
            probes: true,
            mirroring: true,
            ..Settings::default()
        };
        let mut world = Self { state: State::new(settings), now: Instant::now(), web: "default/web".parse().unwrap() };
        world.apply(Input::Network(Network::default()));
        world
    }

    fn beside_a_healthy_proxy(count: u32) -> Self {
        let mut world = Self::new(Mode::BesideProxy);
        world.apply(Input::ProxyHealth(Ok(true)));
        world.sync(count, "");
        world
    }

    fn apply(&mut self, input: Input) {
        self.state.update([input], self.now);
    }

    fn sync(&mut self, count: u32, annotations: &str) {
        self.apply(Input::Synced(objects(count, annotations)));
    }

    fn proxy_replies(&mut self, reply: ProxyReply) {
        self.apply(Input::ProxyReply { service: self.web.clone(), port: Family::V4.port(30000), reply });
    }

    fn proxy_counts(&mut self, count: u32) {
        let answer = Answer {
            service: self.web.clone(),
            healthy: count > 0,
            local_endpoints: count,
            weight: count,
            proxy_healthy: true,
        };
        self.proxy_replies(ProxyReply::Answer(answer));
    }

    fn probe(&mut self, nth: usize, passing: bool) {
        let id = probes::jobs(&self.state).into_keys().nth(nth).unwrap();
        self.apply(Input::Probed(
            id,
            ProbeResult { passing: Some(passing), reason: "as asked".into(), running_since: None },
        ));
    }

    fn decide(&self) -> Decision {
        decide(&self.state, &self.web, None, self.now)
    }

    /// The status and weight offered.
    fn offered(&self) -> Option<(u16, u32)> {
        self.decide().offers().next().map(|offer| (offer.answer.status(), offer.answer.weight))
    }

    fn assess(&self) -> FamilyAssessment {
        let (node, service) =
            (NodeAssessment::new(&self.state, self.now), self.state.known_service(&self.web).unwrap());
        ServiceAssessment::new(&self.state, &node, service, self.now).families.remove(0)
    }

    /// Replaces the endpoints of `web`, each given as the last number of its address and its node.
    fn set_endpoints(&mut self, endpoints: &[(u8, &str)]) {
        self.apply(Input::Changed(Change::Slices(ObjectChange::Put(slice("web", endpoints)))));
    }

    fn set_node(&mut self, node: Node) {
        self.apply(Input::Changed(Change::Node(Some(node))));
    }

    fn problems(&self) -> Vec<&'static str> {
        self.decide().problems.iter().map(|problem| problem.reason).collect()
    }

    fn pace(&self) -> Option<Pace> {
        self.decide().families[0].question.as_ref().map(|question| question.pace)
    }
}

#[test]
fn nothing_is_trusted_before_the_first_sync() {
    let mut world = World::new(Mode::Standalone);
    assert_eq!((publishing(&world.state, world.now), world.decide().tree.verdict), (Publishing::Hold, Verdict::Fail));
    world.sync(1, "");
    assert_eq!((publishing(&world.state, world.now), world.decide().tree.verdict), (Publishing::Serve, Verdict::Bound));
}

#[test]
fn a_change_touches_only_its_own_service() {
    let mut world = World::new(Mode::BesideProxy);
    let mut touched_by_sync = |count| {
        let touched = world.state.update([Input::Synced(objects(count, ""))], world.now);
        Vec::from_iter(world.state.touched_services(touched))
    };
    assert_eq!(touched_by_sync(1).len(), 2);
    assert_eq!(touched_by_sync(1), [], "a relist of the same objects");
    assert_eq!(touched_by_sync(2), ["default/web".parse().unwrap()]);
}

#[test]
fn the_proxy_must_confirm_every_return_from_zero() {
    let mut world = World::beside_a_healthy_proxy(2);
    assert_eq!((world.offered(), world.pace()), (None, Some(Pace::First)), "it may be serving 200 already");
    world.proxy_counts(2);
    assert_eq!((world.offered(), world.pace()), (Some((200, 2)), Some(Pace::Seldom)));

    world.sync(0, "");
    world.proxy_counts(2);
    assert_eq!((world.offered(), world.pace()), (Some((503, 0)), None));
    world.sync(3, "");
    assert!(matches!((world.offered(), world.pace()), (None, Some(Pace::Until(_)))), "a late reply opens nothing");
    world.proxy_counts(1);
    assert_eq!(world.offered(), Some((200, 3)));
    world.proxy_counts(0);
    assert_eq!(world.assess().action, action::PortAction::LeaveToProxy(claim::WhyLeft::RulesPending));
    world.apply(Input::ProxyHealth(Ok(false)));
    assert_eq!(world.offered(), Some((503, 0)), "some proxies' ports say 200 while they are unhealthy");
}

#[test]
fn a_proxy_that_may_have_yet_to_see_a_gap_in_the_endpoints_is_asked_closely() {
    for (gap, pace) in [(SECOND, Pace::Closely), (10 * SECOND, Pace::Seldom)] {
        let mut world = World::beside_a_healthy_proxy(1);
        world.proxy_counts(1);
        world.sync(0, "");
        world.now += gap;
        world.sync(1, "");
        world.proxy_counts(1);
        assert_eq!((world.offered(), world.pace()), (Some((200, 1)), Some(pace)));
        assert_eq!(world.decide().again, (pace == Pace::Closely).then_some(world.now + 10 * SECOND));
        world.now += 10 * SECOND;
        assert_eq!(world.pace(), Some(Pace::Seldom));
    }
}

#[test]
fn a_refusal_is_no_503_and_holds_only_for_the_grace() {
    let mut world = World::beside_a_healthy_proxy(2);
    world.proxy_counts(2);
    world.proxy_replies(ProxyReply::Unreachable);
    assert_eq!((world.offered(), world.decide().again), (Some((200, 2)), Some(world.now + 60 * SECOND)));
    world.now += 60 * SECOND;
    assert_eq!(world.offered(), None);

    world.proxy_counts(2);
    world.proxy_replies(ProxyReply::Foreign);
    assert_eq!(world.offered(), None, "another Service's answer gets no grace");
}

#[test]
fn a_proxy_whose_port_cannot_be_reached_is_not_taken_to_say_503() {
    let mut world = World::beside_a_healthy_proxy(0);
    world.sync(1, "");
    world.proxy_replies(ProxyReply::Unreachable);
    assert_eq!(world.offered(), None);
}

#[test]
fn an_earlier_agents_offers_are_made_again_unchanged() {
    for annotations in ["", "nodepulse.io/weight-per-endpoint: 7", "nodepulse.io/assume-endpoints: 4"] {
        let mut old = World::beside_a_healthy_proxy(3);
        old.sync(3, annotations);
        old.proxy_counts(3);
        let offers: Vec<_> = old.decide().offers().cloned().collect();

        let mut new = World::new(Mode::BesideProxy);
        new.apply(Input::Restored(offers.clone()));
        assert_eq!(publishing(&new.state, new.now), Publishing::Serve);
        assert_eq!(new.decide().offers().cloned().collect::<Vec<_>>(), offers);

        if !annotations.contains("assume") {
            assert_eq!(new.pace(), Some(Pace::Follow));
            new.proxy_counts(0);
            assert_eq!(new.offered(), Some((503, 0)), "until the first sync, the proxy knows better");
        }
    }
}

#[test]
fn slow_start_is_linear_and_shows_its_arithmetic() {
    const RAMPED: &str = "nodepulse.io/weight-per-endpoint: 10, nodepulse.io/slow-start: 100s";
    let mut world = World::new(Mode::Standalone);
    world.sync(1, RAMPED);
    world.sync(3, RAMPED);
    world.now += 25 * SECOND;
    let decision = world.decide();
    assert_eq!(
        decision.tree.children[1].children[0].reason,
        "1.50 of 3 (slow start) × 10 per endpoint × 1 for the node = 15"
    );
    assert_eq!(decision.again, Some(world.now + SECOND));
    world.now += 75 * SECOND;
    assert_eq!((world.offered(), world.decide().again), (Some((200, 30)), None));

    world.sync(0, RAMPED);
    world.sync(1, RAMPED);
    assert_eq!(world.offered(), Some((200, 1)), "a healthy Service weighs at least 1");
}

#[test]
fn settings_that_are_invalid_or_defeated_are_problems_and_fail_nothing() {
    for (annotations, weight, message) in [
        ("nodepulse.io/slow-start: 30s", 2, "slow-start has little or no effect"),
        ("nodepulse.io/weight-per-endpoint: 600", 1000, "the weight is capped"),
        ("nodepulse.io/weight-per-endpoint: 0", 2, "nodepulse.io/weight-per-endpoint is ignored: \"0\" is not"),
        ("nodepulse.io/slow-start: soon", 2, "nodepulse.io/slow-start is ignored"),
        ("nodepulse.io/slow-start: 18446744073709551615s1000ms", 2, "nodepulse.io/slow-start is ignored"),
        ("nodepulse.io/drain: true", 2, "\"nodepulse.io/drain\" is ignored: a Service has no such annotation"),
    ] {
        let mut world = World::new(Mode::Standalone);
        world.sync(2, annotations);
        let decision = world.decide();
        assert!(
            matches!(&decision.problems[..], [problem] if problem.message.starts_with(message)),
            "{:?}",
            decision.problems
        );
        assert_eq!(decision.tree.children.last().unwrap().children[0].reason, decision.problems[0].message);
        assert_eq!((decision.tree.verdict, world.offered()), (Verdict::Bound, Some((200, weight))));
    }
}

/// `web` with three endpoints whose pods have passed a readiness probe that kubelet takes 36 s to find failing.
fn probed() -> World {
    let pod = |n| {
        let spec = "{nodeName: here, containers: [{name: app, readinessProbe: {tcpSocket: {port: 80}}}]}";
        format!("---\nkind: Pod\nmetadata: {{name: p{n}}}\nspec: {spec}\nstatus: {{podIP: 10.0.0.{n}}}\n")
    };
    let mut world = World::beside_a_healthy_proxy(3);
    world.sync(3, "nodepulse.io/probe-period: 1s");
    let pods = manifests::parse((1..=3).map(pod).collect::<String>().as_bytes(), "here").unwrap();
    pods.into_iter()
        .filter(|change| matches!(change, Change::Pods(_)))
        .for_each(|pods| world.apply(Input::Changed(pods)));
    world.proxy_counts(3);
    (0..3).for_each(|pod| world.probe(pod, true));
    world
}

#[test]
fn a_veto_is_no_disagreement_with_the_proxy_and_lapses_after_kubelets_window() {
    let mut world = probed();
    world.probe(0, false);
    assert_eq!((world.offered(), world.pace()), (Some((200, 2)), Some(Pace::Seldom)));
    assert_eq!(world.decide().again, Some(world.now + 36 * SECOND));
    world.now += 36 * SECOND;
    assert_eq!(world.offered(), Some((200, 3)));
    world.apply(Input::SourceLost("a blip".into()));
    world.probe(0, false);
    assert_eq!(world.offered(), Some((200, 3)), "a veto that has lapsed stays so");
}

#[test]
fn without_the_api_server_a_veto_holds_longer_and_no_endpoint_is_removed_twice() {
    let mut world = probed();
    world.apply(Input::SourceLost("gone".into()));
    world.probe(0, false);
    world.now += 335 * SECOND;
    for (proxys, ours) in [(3, 2), (2, 2), (1, 1), (5, 4)] {
        world.proxy_counts(proxys);
        assert_eq!(world.offered(), Some((200, ours)));
    }
    world.now += SECOND;
    assert_eq!(world.offered(), Some((200, 5)));
}

#[test]
fn a_veto_outlasts_its_endpoints_move_to_another_slice() {
    let mut world = probed();
    world.probe(0, false);
    let without = slice("web", &[(2, "here"), (3, "here")]);
    let with = Slice { key: "default/web-2".parse().unwrap(), ..slice("web", &[(1, "here")]) };
    world
        .state
        .update([without, with].map(|slice| Input::Changed(Change::Slices(ObjectChange::Put(slice)))), world.now);
    assert_eq!(world.offered(), Some((200, 2)));
}

#[test]
fn one_more_of_many_services_on_a_port_touches_only_itself_and_the_ports_owner() {
    let mut world = World::new(Mode::Standalone);
    let mut put = |name: &str| {
        let spec = json!({ "type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 30000 });
        let service =
            Service::try_from(&serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap());
        let change = Input::Changed(Change::Services(ObjectChange::Put(service.unwrap())));
        world.state.update([change], world.now).services.len()
    };
    let touched: Vec<_> = (100..200).map(|n| put(&format!("b{n}"))).collect();
    assert_eq!((touched.into_iter().max(), put("a")), (Some(2), 101));
}

/// `route-status` keeps nothing but a state.
#[test]
fn nothing_is_kept_of_a_service_that_has_gone() {
    let mut world = World::new(Mode::BesideProxy);
    world.sync(1, "");
    let key = world.state.objects.service(&world.web).unwrap().key.clone();
    world.apply(Input::Changed(Change::Services(ObjectChange::Gone(world.web.clone()))));
    world.apply(Input::Changed(Change::Slices(ObjectChange::All(Vec::new()))));
    assert_eq!(key.copies(), 1);
}
