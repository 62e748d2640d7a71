//! What the meter's measurements do to a weight.

use super::{pods::*, *};

const ADAPTIVE: &str = "nodepulse.io/adaptive-weight: 'true', nodepulse.io/weight-per-endpoint: 100";

impl World {
    /// Every metered port fails this share of its requests.
    fn measure(&mut self, failure_share: f64) {
        let mut estimate = Estimate::default();
        estimate.failures.add(Some(failure_share), 1.0);
        let measurement = |pod| Measurement { pod, estimate, connection_rate: 1.0, exchange_rate: 1.0, protocol: None };
        let ports = crate::verdict::adaptive::plan(&self.state).unwrap().ports;
        let measurements = ports.into_iter().map(|(port, planned)| (port, measurement(planned.pod)));
        self.apply(Input::Measured(Ok(measurements.collect())));
    }
}

fn failing() -> World {
    let mut world = with_pods(ADAPTIVE, &[pod("default", "a", &[])]);
    world.measure(0.1);
    assert_eq!(world.offered(), Some((200, 66)));
    world
}

#[test]
fn a_meter_that_is_stuck_or_broken_keeps_no_weight_down() {
    let mut world = failing();
    assert_eq!(world.decide().again, Some(world.now + 10 * SECOND));
    world.now += 10 * SECOND;
    assert_eq!(world.offered(), Some((200, 100)));

    let mut world = failing();
    world.apply(Input::Measured(Err("refused".into())));
    assert_eq!(world.offered(), Some((200, 100)));
}

#[test]
fn the_next_pod_at_an_address_starts_afresh() {
    let mut world = failing();
    let next = Pod::try_from(&serde_json::from_value(pod("default", "b", &[])).unwrap()).unwrap();
    world.apply(Input::Changed(Change::Pods(ObjectChange::All(vec![next]))));
    assert_eq!(world.offered(), Some((200, 100)));
}

#[test]
fn a_weight_too_small_to_be_lowered_gets_a_warning_and_stays_above_0() {
    assert_eq!(failing().problems(), [""; 0]);
    let mut world = with_pods("nodepulse.io/adaptive-weight: 'true'", &[pod("default", "a", &[])]);
    world.measure(1.0);
    assert_eq!(world.offered(), Some((200, 1)));
    assert!(world.decide().problems[0].message.contains("raise weight-per-endpoint"));
}

#[test]
fn a_service_that_is_left_to_the_proxy_has_its_full_weight_in_the_agent_check() {
    let mut world = failing();
    world.state.settings.mode = Mode::BesideProxy;
    world.sync(1, &format!("{ADAPTIVE}, nodepulse.io/ignore: 'true'"));
    assert_eq!(world.assess().agent_check_weight(), 100);
}

#[test]
fn an_agent_that_starts_without_the_api_server_does_not_keep_a_weight_down() {
    let offers = failing().decide().offers().cloned().collect();
    let mut world = World::new(Mode::Standalone);
    world.apply(Input::Restored(offers));
    world.apply(Input::SourceLost("refused".into()));
    assert_eq!((world.offered(), world.decide().again), (Some((200, 66)), Some(world.now + 30 * SECOND)));
    world.now += 30 * SECOND;
    assert_eq!(world.offered(), Some((200, 100)));
}

#[test]
fn nothing_is_metered_on_a_node_that_is_ignored() {
    let mut world = failing();
    world.state.settings.mode = Mode::BesideProxy;
    world.set_node(node(&["ignore"]));
    assert!(crate::verdict::adaptive::plan(&world.state).unwrap().ports.is_empty());
}
