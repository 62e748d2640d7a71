//! Which pods may be dialled, which of their probes run, and what those report.

use super::*;

/// `web` with one endpoint and these annotations, beside these Pods.
pub(super) fn with_pods(annotations: &str, pods: &[serde_json::Value]) -> World {
    let mut world = World::new(Mode::Standalone);
    world.sync(1, annotations);
    let pods = pods.iter().map(|pod| Pod::try_from(&serde_json::from_value(pod.clone()).unwrap()).unwrap());
    world.apply(Input::Changed(Change::Pods(ObjectChange::All(pods.collect()))));
    world
}

const PROBED: &str = "nodepulse.io/probe-period: 1s";

/// A Pod at the endpoint's address, whose container declares these probes.
pub(super) fn pod(namespace: &str, name: &str, kinds: &[ProbeKind]) -> serde_json::Value {
    let mut container = json!({ "name": "app" });
    for kind in kinds {
        container[format!("{}Probe", kind.name())] = json!({ "tcpSocket": { "port": 80 } });
    }
    json!({
        "metadata": { "namespace": namespace, "name": name, "uid": "1" },
        "spec": { "containers": [container] },
        "status": { "podIP": "10.0.0.1" },
    })
}

impl World {
    /// The kind and the period in seconds of each probe that runs.
    fn running(&self) -> Vec<(ProbeKind, u64)> {
        probes::jobs(&self.state).into_iter().map(|(id, job)| (id.kind, job.period.as_secs())).collect()
    }

    fn report(&self, pod: &str, kind: ProbeKind) -> Verdict {
        probes::report(&self.state, &Key::new("default", pod).unwrap(), "app", kind, self.now).0
    }
}

#[test]
fn only_an_address_that_one_pod_of_the_services_namespace_owns_is_dialled() {
    let pod = |namespace, name| pod(namespace, name, &[ProbeKind::Readiness]);
    let dials = |world: &World| !world.running().is_empty();
    assert!(dials(&with_pods(PROBED, &[pod("default", "a")])));
    assert!(!dials(&with_pods("", &[pod("default", "a")])));
    assert!(!dials(&with_pods(PROBED, &[pod("other", "a")])));

    let mut world = with_pods(PROBED, &[pod("default", "a"), pod("default", "b")]);
    assert!(!dials(&world), "two claim it");
    world.apply(Input::Changed(Change::Pods(ObjectChange::Gone("default/a".parse().unwrap()))));
    assert_eq!(probes::jobs(&world.state).into_keys().next().unwrap().pod.name(), "b");
    world.apply(Input::Network(Network { local_routes: vec!["10.0.0.1/32".parse().unwrap()], links: Vec::new() }));
    assert!(!dials(&world), "it is the node's own");
}

#[test]
fn readiness_and_liveness_wait_for_the_startup_probe() {
    let mut world = with_pods(PROBED, &[pod("default", "a", &ProbeKind::ALL)]);
    world.probe(0, false);
    assert_eq!(world.running(), [(ProbeKind::Startup, 10)]);
    assert_eq!(ProbeKind::ALL.map(|kind| world.report("a", kind)), [Verdict::Empty; 3]);
    world.probe(0, true);
    assert_eq!(world.running(), [(ProbeKind::Readiness, 1), (ProbeKind::Liveness, 10)]);
    world.probe(0, true);
    assert_eq!(ProbeKind::ALL.map(|kind| world.report("a", kind)), [Verdict::Bound, Verdict::Empty, Verdict::Bound]);
}

#[test]
fn a_report_tells_a_probe_that_does_not_exist_from_one_that_cannot_be_trusted() {
    let mut world = with_pods(PROBED, &[pod("default", "a", &[ProbeKind::Readiness])]);
    world.probe(0, true);
    assert_eq!([world.report("a", ProbeKind::Liveness), world.report("b", ProbeKind::Readiness)], [Verdict::Neg; 2]);
    world.apply(Input::PodsLost("gone".into()));
    world.state.settings.follows_proxy = true;
    assert_eq!(["a", "b"].map(|pod| world.report(pod, ProbeKind::Readiness)), [Verdict::Fail; 2]);
}

#[test]
fn only_a_readiness_probe_that_has_passed_from_here_vetoes() {
    let mut world = with_pods(PROBED, &[pod("default", "a", &[ProbeKind::Readiness, ProbeKind::Liveness])]);
    world.probe(0, false);
    world.probe(1, true);
    world.probe(1, false);
    assert_eq!(world.offered(), Some((200, 1)));
    world.probe(0, true);
    world.probe(0, false);
    assert_eq!(world.offered(), Some((503, 0)));
}

#[test]
fn a_pod_that_takes_anothers_name_gets_none_of_its_results() {
    let mut object = pod("default", "a", &[ProbeKind::Readiness]);
    let mut world = with_pods(PROBED, &[object.clone()]);
    let old = probes::jobs(&world.state).into_keys().next().unwrap();
    world.probe(0, true);
    world.probe(0, false);

    object["metadata"]["uid"] = "2".into();
    let successor = Pod::try_from(&serde_json::from_value(object).unwrap()).unwrap();
    world.apply(Input::Changed(Change::Pods(ObjectChange::Put(successor))));
    let late = ProbeResult { passing: Some(false), reason: String::new(), running_since: None };
    world.apply(Input::Probed(old.clone(), late));
    assert_eq!(world.offered(), Some((200, 1)));
    assert!(world.state.probes.status(&old).is_none());
}

#[test]
fn after_an_outage_kubelet_gets_its_whole_window_to_agree_with_a_veto() {
    let mut world = probed();
    world.probe(0, false);
    world.apply(Input::SourceLost("gone".into()));
    world.now += 100 * SECOND;
    world.apply(Input::Synced(Vec::new()));
    assert_eq!((world.offered(), world.decide().again), (Some((200, 2)), Some(world.now + 36 * SECOND)));
}
