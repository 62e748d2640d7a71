//! The agent's readiness, and the answer of the node-level port.

use super::*;

impl World {
    /// The names of the conditions of readiness that fail.
    fn unmet(&self) -> Vec<String> {
        let failing = readiness(&self.state, self.now).into_iter().filter(|check| !check.ok);
        failing.map(|check| check.name.to_string()).collect()
    }

    /// Whether `/livez` passes, and whether the node is eligible for traffic.
    fn node_answer(&self) -> Option<(bool, bool)> {
        let answer = self.node_port().answer?;
        Some((answer.healthy, answer.eligible))
    }
}

#[test]
fn each_condition_of_readiness_is_met_by_its_own_input() {
    let mut world = World::new(Mode::BesideProxy);
    assert_eq!(world.unmet(), ["sync", "node", "proxy", "datapath"]);
    world.apply(Input::Synced(Vec::new()));
    assert_eq!(world.unmet(), ["node", "proxy", "datapath"]);
    world.set_node(node(&[]));
    assert_eq!(world.unmet(), ["proxy", "datapath"]);
    world.apply(Input::ProxyHealth(Ok(false)));
    assert_eq!(world.unmet(), ["datapath"], "the agent is ready to say that the proxy is unhealthy");
    world.apply(Input::Published(Publication { active: true, ..Publication::default() }));
    world.apply(Input::Hooks(HookStatus::default()));
    world.apply(Input::SourceLost("gone".into()));
    assert_eq!(world.unmet(), [""; 0], "an outage of the API server must not make every agent unready");

    world.apply(Input::Hooks(HookStatus { obstacles: vec!["displaced".into()], ..HookStatus::default() }));
    world.apply(Input::LeaseLapsed(Lease::Long));
    assert_eq!(world.unmet(), ["sync", "datapath"]);
}

#[test]
fn an_operator_hears_of_a_wrong_name_or_a_failed_proxy_but_not_of_a_start() {
    let mut world = World::new(Mode::BesideProxy);
    let heard = |world: &World| blocker(&world.state, world.now).unwrap_or_default();
    assert_eq!(heard(&world), "");
    world.apply(Input::Synced(Vec::new()));
    assert!(heard(&world).ends_with("check --node-name"));
    world.set_node(node(&[]));
    assert_eq!(heard(&world), "");
    world.apply(Input::ProxyHealth(Err("refused".into())));
    assert!(heard(&world).contains("unreachable (refused)"));
}

#[test]
fn a_missing_node_ends_the_answers_unless_they_would_freeze() {
    for (mode, takes_over, expected) in [
        (Mode::BesideProxy, true, Publishing::Withdraw),
        (Mode::Standalone, false, Publishing::Hold),
        (Mode::Standalone, true, Publishing::Serve),
    ] {
        let mut world = World::new(mode);
        if takes_over {
            world.apply(Input::Restored(Vec::new()));
        }
        world.apply(Input::ProxyHealth(Ok(true)));
        world.apply(Input::Synced(Vec::new()));
        assert_eq!(publishing(&world.state, world.now), expected, "{mode:?}");
    }
}

#[test]
fn the_node_level_port_says_nothing_until_the_node_and_the_proxy_are_known() {
    let mut world = World::new(Mode::Standalone);
    world.state.settings.follows_proxy = true;
    assert_eq!(world.node_answer(), None);
    world.sync(0, "");
    assert_eq!(world.node_answer(), None);
    for (health, healthy) in [(Err("refused".into()), false), (Ok(true), true), (Ok(false), false)] {
        world.apply(Input::ProxyHealth(health));
        assert_eq!(world.node_answer(), Some((healthy, true)));
    }
}

#[test]
fn a_node_that_is_drained_or_leaving_is_alive_and_not_eligible() {
    let autoscaled = Node { taints: vec!["ToBeDeletedByClusterAutoscaler".into()], ..node(&[]) };
    let tainted = Node { taints: vec!["other".into()], ..node(&[]) };
    for (object, eligible) in [
        (Some(tainted), true),
        (Some(autoscaled), false),
        (Some(node(&["drain"])), false),
        (Some(Node { deleting: true, ..node(&[]) }), false),
        (None, false),
    ] {
        let mut world = World::new(Mode::Standalone);
        world.sync(0, "");
        world.apply(Input::Changed(Change::Node(object.clone())));
        assert_eq!(world.node_answer(), Some((true, eligible)), "{object:?}");
    }
}

#[test]
fn a_drain_names_its_cause() {
    let mut world = World::new(Mode::Standalone);
    world.state.settings.drain_taints = vec!["leaving".into()];
    world.sync(0, "");
    for (object, expected) in [
        (node(&[]), None),
        (node(&["drain"]), Some("node drained by nodepulse.io/drain")),
        (Node { taints: vec!["leaving".into()], ..node(&[]) }, Some("node drained by the taint \"leaving\"")),
    ] {
        world.set_node(object);
        assert_eq!(drain(&world.state).as_deref(), expected);
    }
}

#[test]
fn a_port_counts_as_answered_only_while_the_agent_is_the_one_that_answers() {
    let answered = |inputs: Vec<Input>| {
        let mut world = World::beside_a_healthy_proxy(0);
        world.apply(Input::Published(Publication { active: true, ..Publication::default() }));
        world.state.update(inputs, world.now);
        world.assess().is_answered(&world.state, &NodeAssessment::new(&world.state, world.now))
    };
    assert!(answered(vec![]));
    assert!(!answered(vec![Input::Published(Publication::default())]));
    assert!(!answered(vec![Input::Published(Publication { active: true, unplaced: [Family::V4.port(30000)].into() })]));
    assert!(!answered(vec![Input::SourceLost("gone".into())]));
    assert!(answered(vec![Input::SourceLost("gone".into()), Input::Changed(Change::Node(Some(node(&["drain"]))))]));
}
