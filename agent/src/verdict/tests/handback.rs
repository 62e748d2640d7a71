//! When the answer is the service proxy's to give, and what a restart must not renew.

use super::{action::PortAction, claim::WhyLeft, *};

impl World {
    fn lease(&self) -> Option<Lease> {
        self.assess().action.lease()
    }

    /// The agent that follows this one, from what this one has published.
    fn restart(&self, handed_back: bool) -> Self {
        let (mut new, port) = (Self { now: self.now, ..Self::new(self.state.settings.mode) }, Family::V4.port(30000));
        new.state.settings = self.state.settings.clone();
        new.apply(Input::Restored(self.decide().offers().cloned().collect()));
        new.apply(Input::Inherited(Inheritance {
            node_port: None,
            node: NodeAssessment::new(&self.state, self.now).facts(&self.state, self.now),
            confirmed: [(port, self.state.history(&self.web).confirmed(Family::V4).into_iter().collect())].into(),
            handed_back: handed_back.then_some(port).into_iter().collect(),
        }));
        new
    }

    fn proxy_goes_away(&mut self) {
        self.apply(Input::ProxyHealth(Err("refused".into())));
    }
}

#[test]
fn only_a_port_that_needs_us_gets_the_long_lease() {
    let with = |annotations: &str, change: fn(&mut World)| {
        let mut world = probed();
        world.apply(Input::Changed(objects(3, &format!("nodepulse.io/probe-period: 1s, {annotations}")).remove(0)));
        change(&mut world);
        world.lease().unwrap()
    };
    assert_eq!(with("", |_| {}), Lease::Short);
    assert_eq!(with("", |world| world.apply(Input::SourceLost("gone".into()))), Lease::Short);
    assert_eq!(with("nodepulse.io/weight-per-endpoint: 9", |world| world.set_endpoints(&[])), Lease::Short);

    assert_eq!(with("nodepulse.io/weight-per-endpoint: 9", |_| {}), Lease::Long);
    assert_eq!(with("nodepulse.io/assume-endpoints: 3", |_| {}), Lease::Long);
    assert_eq!(with("", |world| world.set_node(node(&["drain"]))), Lease::Long);
    assert_eq!(with("", |world| world.probe(0, false)), Lease::Long);
    assert_eq!(with("", World::proxy_goes_away), Lease::Long);
    assert_eq!(with("", |world| world.proxy_replies(ProxyReply::Unreachable)), Lease::Long);
}

#[test]
fn the_first_releases_ports_keep_the_long_lease_until_a_short_one_runs() {
    let mut old = World::beside_a_healthy_proxy(1);
    old.proxy_counts(1);
    let mut new = World::new(Mode::BesideProxy);
    new.apply(Input::Restored(old.decide().offers().cloned().collect()));
    assert_eq!(new.lease(), Some(Lease::Long));
    assert_eq!(old.restart(false).lease(), Some(Lease::Short));
    new.sync(1, "");
    new.proxy_counts(1);
    assert_eq!(new.lease(), Some(Lease::Short));
}

#[test]
fn ignore_on_the_node_ends_drains_and_probes_too_unless_nobody_else_would_answer() {
    let mut world = probed();
    world.set_node(node(&["ignore", "drain"]));
    assert_eq!(
        (world.assess().action, probes::jobs(&world.state).len()),
        (PortAction::LeaveToProxy(WhyLeft::NodeIgnored), 0)
    );

    let mut world = World::new(Mode::Standalone);
    world.sync(1, "nodepulse.io/ignore: true");
    world.set_node(node(&["ignore"]));
    assert_eq!((world.offered(), world.problems()), (Some((200, 1)), vec!["IneffectiveIgnore"]));
    assert_eq!(node::node_problems(&world.state)[0].reason, "IneffectiveIgnore");
}

#[test]
fn a_drain_needs_no_word_from_the_proxy() {
    let mut world = World::new(Mode::BesideProxy);
    world.sync(1, "");
    world.proxy_goes_away();
    assert_eq!(publishing(&world.state, world.now), Publishing::Withdraw);
    world.set_node(node(&["drain"]));
    assert_eq!((publishing(&world.state, world.now), world.offered()), (Publishing::Serve, Some((503, 0))));

    let mut world = world.restart(false);
    world.proxy_goes_away();
    world.sync(1, "");
    assert_eq!(publishing(&world.state, world.now), Publishing::Withdraw, "it has never called itself unhealthy");
}

#[test]
fn a_service_with_an_unreadable_slice_is_left_to_the_proxy() {
    let mut world = World::beside_a_healthy_proxy(1);
    world.proxy_counts(1);
    world.apply(Input::Changed(Change::Slices(ObjectChange::Put(Slice::unreadable(
        world.web.clone(),
        Some(world.web.clone()),
    )))));
    assert_eq!(
        (world.assess().action, world.decide().tree.verdict),
        (PortAction::LeaveToProxy(WhyLeft::UnreadableSlice), Verdict::Fail)
    );
}

#[test]
fn while_the_proxy_is_away_only_endpoints_that_it_confirmed_count_and_a_restart_renews_nothing() {
    for mode in [Mode::BesideProxy, Mode::Standalone] {
        let mut world = World::new(mode);
        world.state.settings.follows_proxy = true;
        world.sync(1, "");
        world.apply(Input::ProxyHealth(Ok(true)));
        world.proxy_counts(1);
        world.proxy_goes_away();
        world.set_endpoints(&[(1, "here"), (2, "here")]);
        assert_eq!(world.offered(), Some((200, 1)), "{mode:?}");

        world.now += 50 * SECOND;
        let mut world = world.restart(false);
        world.proxy_goes_away();
        world.sync(2, "");
        assert_eq!(
            (world.offered(), world.decide().again),
            (Some((200, 1)), Some(world.now + 10 * SECOND)),
            "{mode:?}"
        );
        world.set_endpoints(&[(2, "here")]);
        assert_eq!(world.offered(), Some((503, 0)), "{mode:?}");

        world.apply(Input::ProxyHealth(Ok(true)));
        world.proxy_counts(1);
        assert_eq!(world.offered(), Some((200, 1)), "{mode:?}");
    }
}

#[test]
fn a_port_is_left_to_an_absent_proxy_whose_rules_lead_to_an_endpoint_that_has_gone() {
    for noticed_first in [true, false] {
        let mut world = World::beside_a_healthy_proxy(2);
        world.proxy_counts(2);
        if noticed_first {
            world.proxy_goes_away();
        }
        world.set_endpoints(&[(1, "here"), (3, "here")]);
        world.proxy_goes_away();
        assert_eq!(world.assess().action, PortAction::LeaveToProxy(WhyLeft::OutdatedRules), "{noticed_first}");

        world.apply(Input::ProxyHealth(Ok(true)));
        world.proxy_counts(2);
        assert_eq!(world.offered(), Some((200, 2)));
    }
}

#[test]
fn an_absent_proxy_may_have_rules_for_an_endpoint_that_came_and_went_between_two_questions() {
    for noticed_first in [true, false] {
        let mut world = World::beside_a_healthy_proxy(1);
        world.proxy_counts(1);
        world.set_endpoints(&[(1, "here"), (2, "here")]);
        if noticed_first {
            world.proxy_goes_away();
        }
        world.set_endpoints(&[(1, "here")]);
        world.proxy_goes_away();
        assert_eq!(world.assess().action, PortAction::LeaveToProxy(WhyLeft::OutdatedRules), "{noticed_first}");

        world.apply(Input::ProxyHealth(Ok(true)));
        world.proxy_counts(1);
        assert!(matches!((world.offered(), world.pace()), (Some((200, 1)), Some(Pace::Until(_)))));
        world.now += 2 * SECOND;
        world.proxy_counts(1);
        assert_eq!(world.pace(), Some(Pace::Seldom));
        world.proxy_goes_away();
        assert_eq!(world.offered(), Some((200, 1)), "it has caught up since");
    }
}

#[test]
fn an_unchanged_count_confirms_a_replacement_only_once_the_proxy_has_had_time() {
    for (wait, while_away) in [(0, (503, 0)), (2, (200, 1))] {
        let mut world = World::beside_a_healthy_proxy(1);
        world.proxy_counts(1);
        world.set_endpoints(&[(2, "here")]);
        assert!(matches!(world.pace(), Some(Pace::Until(_))));
        world.now += wait * SECOND;
        world.proxy_counts(1);
        world.proxy_goes_away();
        assert_eq!(world.offered(), Some(while_away));
    }
}

#[test]
fn a_port_that_was_handed_back_is_not_taken_again_with_its_old_answer() {
    let mut old = World::beside_a_healthy_proxy(2);
    old.proxy_counts(2);
    assert_eq!(old.restart(false).offered(), Some((200, 2)));
    let mut new = old.restart(true);
    assert_eq!((new.offered(), new.pace()), (None, Some(Pace::First)));
    new.proxy_counts(1);
    assert_eq!(new.offered(), Some((200, 1)));
}

#[test]
fn a_lapsed_lease_is_not_renewed_until_the_watches_have_caught_up() {
    let mut world = World::beside_a_healthy_proxy(1);
    let renews = |world: &World| {
        let node = NodeAssessment::new(&world.state, world.now);
        (node.publishing == Publishing::Serve, node.short_lease == ShortLease::Renew)
    };
    world.apply(Input::LeaseLapsed(Lease::Short));
    world.proxy_counts(1);
    world.proxy_replies(ProxyReply::Unreachable);
    assert_eq!((renews(&world), world.lease()), ((true, false), Some(Lease::Short)));
    world.now += 6 * SECOND;
    assert_eq!(renews(&world), (true, true));

    world.apply(Input::LeaseLapsed(Lease::Long));
    world.apply(Input::SourceLost("the connection is dead".into()));
    world.now += 60 * SECOND;
    assert!(!renews(&world).0);
    world.sync(1, "");
    world.apply(Input::SourceLost("an outage of its own".into()));
    assert_eq!(renews(&world), (true, false), "without the API server, the proxy answers what it can");
}

#[test]
fn the_weight_for_an_agent_check_stays_when_a_port_is_handed_back() {
    let mut world = World::beside_a_healthy_proxy(2);
    world.sync(2, "nodepulse.io/weight-per-endpoint: 4");
    world.set_node(node(&["ignore"]));
    assert_eq!(world.assess().agent_check_weight(), 8);
}
