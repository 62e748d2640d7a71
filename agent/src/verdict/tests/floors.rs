//! No automatic decision takes out the last way into a Service.

use super::*;

impl World {
    fn fail_with_status(&mut self, nth: usize) {
        let id = probes::jobs(&self.state).into_keys().nth(nth).unwrap();
        let result = ProbeResult { passing: Some(false), reason: "HTTP 503".into(), running_since: None };
        self.apply(Input::ProbedWithFailingStatus(id, result));
    }
}

#[test]
fn a_failing_status_takes_the_last_endpoint_only_after_the_declared_tolerance() {
    let mut world = probed();
    for (pod, left) in [(0, 2), (1, 1), (2, 1)] {
        world.fail_with_status(pod);
        assert_eq!(world.offered(), Some((200, left)));
    }
    assert_eq!(world.decide().again, Some(world.now + 30 * SECOND), "three failures, ten seconds apart");
    world.now += 30 * SECOND;
    assert_eq!(world.offered(), Some((503, 0)));
}

#[test]
fn a_pod_that_stops_answering_gets_no_tolerance() {
    let mut world = probed();
    (0..3).for_each(|pod| world.fail_with_status(pod));
    world.probe(2, false);
    assert_eq!(world.offered(), Some((200, 1)), "another one still answers");
    (0..2).for_each(|pod| world.probe(pod, false));
    assert_eq!(world.offered(), Some((503, 0)));
}

#[test]
fn the_annotation_sets_another_tolerance() {
    for (tolerance, at_once) in [("0s", (503, 0)), ("5s", (200, 1))] {
        let mut world = probed();
        world.apply(Input::Changed(
            objects(3, &format!("nodepulse.io/probe-period: 1s, nodepulse.io/probe-tolerance: {tolerance}")).remove(0),
        ));
        (0..3).for_each(|pod| world.fail_with_status(pod));
        assert_eq!(world.offered(), Some(at_once), "{tolerance}");
        world.now += 5 * SECOND;
        assert_eq!(world.offered(), Some((503, 0)), "{tolerance}");
    }
}

#[test]
fn without_the_api_server_the_last_endpoint_stays_as_it_would_for_the_proxy() {
    let mut world = probed();
    world.apply(Input::SourceLost("gone".into()));
    (0..3).for_each(|pod| world.fail_with_status(pod));
    world.now += 200 * SECOND;
    assert_eq!(world.offered(), Some((200, 1)));
}

#[test]
fn too_many_requests_slows_all_pods_of_the_service_until_its_period_changes() {
    let mut world = probed();
    let periods =
        |world: &World| probes::jobs(&world.state).values().map(|job| job.period.as_secs()).collect::<Vec<_>>();
    assert_eq!((periods(&world), world.problems()), (vec![1; 3], vec![]));
    world.apply(Input::ProbeThrottled(probes::jobs(&world.state).into_keys().next().unwrap()));
    assert_eq!((periods(&world), world.problems()), (vec![10; 3], vec!["ProbesThrottled"]));
    world.apply(Input::Changed(objects(3, "nodepulse.io/probe-period: 2s").remove(0)));
    assert_eq!((periods(&world), world.problems()), (vec![2; 3], vec![]));
}

#[test]
fn a_taint_drains_a_service_only_while_an_undrained_node_has_an_endpoint() {
    let mut world = World::beside_a_healthy_proxy(1);
    world.proxy_counts(1);
    world.set_node(node(&["spot"]));
    let seen = |world: &World| (world.offered(), world.assess().drain.peers.join(" "));
    assert_eq!(seen(&world), (Some((200, 1)), "".into()), "no other node has one");

    world.set_endpoints(&[(1, "here"), (2, "a"), (3, "b")]);
    world.now += 2 * SECOND;
    assert_eq!(seen(&world), (Some((200, 1)), "a".into()), "that node may be drained too");
    for drained in
        [node(&["spot"]), node(&["drain"]), Node { deleting: true, ..node(&[]) }, Node { excluded: true, ..node(&[]) }]
    {
        world.apply(Input::Peer("a".into(), Some(drained)));
        assert_eq!(seen(&world), (Some((200, 1)), "a b".into()));
    }
    world.apply(Input::Peer("b".into(), Some(node(&[]))));
    assert_eq!(seen(&world), (Some((503, 0)), "b".into()));
    world.apply(Input::Peer("b".into(), Some(node(&["spot"]))));
    assert_eq!((seen(&world), world.problems()), ((Some((200, 1)), "a b".into()), vec![]));
}

#[test]
fn the_drain_annotation_does_not_wait_and_says_when_it_takes_the_last_node() {
    let mut world = World::beside_a_healthy_proxy(1);
    world.set_node(node(&["drain"]));
    assert_eq!((world.offered(), world.problems()), (Some((503, 0)), vec!["LastNodeDrained"]));
    world.set_endpoints(&[(1, "here"), (2, "a")]);
    assert_eq!((world.offered(), world.problems()), (Some((503, 0)), vec![]));
    world.apply(Input::Peer("a".into(), Some(node(&["drain"]))));
    assert_eq!(world.problems(), ["LastNodeDrained"]);
}

#[test]
fn a_drain_that_waits_for_one_service_still_does_after_a_restart() {
    let mut old = World::beside_a_healthy_proxy(1);
    old.proxy_counts(1);
    old.set_node(node(&["spot"]));
    let other = "default/other".parse().unwrap();
    let offers = |world: &World| {
        [world.decide(), decide(&world.state, &other, None, world.now)]
            .map(|decision| decision.offers().next().unwrap().clone())
    };
    assert_eq!(offers(&old).map(|offer| offer.memo.drained), [0, 1]);

    let mut new = World::new(Mode::BesideProxy);
    new.apply(Input::Restored(offers(&old).into()));
    assert_eq!(offers(&new), offers(&old));
}

/// A tainted node with one endpoint, at the moment when the undrained node `a` gets its first.
fn tainted_as_a_gets_an_endpoint() -> World {
    let mut world = World::beside_a_healthy_proxy(1);
    world.proxy_counts(1);
    world.set_node(node(&["spot"]));
    world.set_endpoints(&[(1, "here"), (2, "a")]);
    world.apply(Input::Peer("a".into(), Some(node(&[]))));
    world
}

/// A tainted node with one endpoint, whose port has been decided to be drained since the node `a` has one too.
fn drained_in_favour_of_a() -> World {
    let mut world = tainted_as_a_gets_an_endpoint();
    world.now += 2 * SECOND;
    for effect in
        DecisionCache::new(&world.state, world.now).update(&world.state, Touched::every_health_port(), world.now)
    {
        if let Effect::Drained(service, ports) = effect {
            world.apply(Input::Drained { service, ports });
        }
    }
    world
}

#[test]
fn a_drain_that_is_in_force_holds_until_it_is_known_to_take_the_last_node() {
    let mut world = drained_in_favour_of_a();

    world.set_endpoints(&[(1, "here"), (2, "a"), (3, "b")]);
    world.now += 2 * SECOND;
    world.set_endpoints(&[(1, "here"), (3, "b")]);
    assert_eq!(world.offered(), Some((503, 0)), "a rollout has moved the other pod");
    for (peer, status) in [(Some(Node { excluded: true, ..node(&[]) }), 200), (Some(node(&[])), 503), (None, 200)] {
        world.apply(Input::Peer("b".into(), peer));
        assert_eq!(world.offered().unwrap().0, status);
    }
}

#[test]
fn a_taints_drain_lets_go_while_the_only_other_node_may_lack_its_rules() {
    let mut world = drained_in_favour_of_a();
    assert_eq!(world.offered(), Some((503, 0)));

    world.set_endpoints(&[(1, "here"), (3, "b")]);
    assert_eq!((world.offered(), world.assess().drain.peers.join(" ")), (Some((200, 1)), "b".into()));
    world.apply(Input::Peer("b".into(), Some(node(&[]))));
    assert_eq!((world.offered(), world.decide().again), (Some((200, 1)), Some(world.now + 2 * SECOND)));
    world.now += 2 * SECOND;
    assert_eq!(world.offered(), Some((503, 0)));
}

#[test]
fn a_taint_does_not_keep_a_port_without_endpoints_from_going_back_to_the_proxy() {
    for (mark, count, lease) in [("spot", 0, Lease::Short), ("spot", 1, Lease::Long), ("drain", 0, Lease::Long)] {
        let mut world = World::beside_a_healthy_proxy(0);
        world.set_node(node(&[mark]));
        world.set_endpoints(&[(2, "a"), (1, "here")][..=count]);
        world.apply(Input::Peer("a".into(), Some(node(&[]))));
        world.now += 2 * SECOND;
        let action::PortAction::Answer(offer, given) = world.assess().action else { panic!("{mark}: no answer") };
        assert_eq!((offer.answer.status(), given), (503, lease), "{mark}, with {count} endpoints");
    }
}

#[test]
fn a_taint_waits_until_the_next_nodes_proxy_has_had_time_for_its_rules() {
    let mut world = tainted_as_a_gets_an_endpoint();
    assert_eq!((world.offered(), world.decide().again), (Some((200, 1)), Some(world.now + 2 * SECOND)));
    world.now += 2 * SECOND;
    assert_eq!(world.offered(), Some((503, 0)));
}

#[test]
fn the_proxy_says_when_a_last_endpoint_that_may_still_serve_stops_counting_unless_other_nodes_serve() {
    let after = |before: &[(u8, &str)], marks: &[&str], now: &[(u8, &str)]| {
        let mut world = World::beside_a_healthy_proxy(1);
        world.set_endpoints(before);
        world.set_node(node(marks));
        world.proxy_counts(1);
        world.now += 10 * SECOND;
        world.set_endpoints(now);
        let at_once = (world.offered(), world.decide().again.map(|at| at - world.now));
        world.now += 2 * SECOND;
        assert_eq!(world.offered(), Some((503, 0)));
        at_once
    };
    let (left, ours) = ((None, Some(2 * SECOND)), (Some((503, 0)), None));
    let (alone, with_a) = (&[(1, "here")], &[(1, "here"), (2, "a")]);
    assert_eq!(after(alone, &[], &[(1, TERMINATING)]), left);
    assert_eq!(after(alone, &[], &[(1, UNREADY)]), left);
    assert_eq!(after(alone, &[], &[(1, TERMINATING), (2, "a")]), left);
    assert_eq!(after(alone, &["spot"], &[(1, TERMINATING), (2, "a")]), left);
    assert_eq!(after(with_a, &[], &[(1, TERMINATING), (2, "a"), (3, "b")]), left, "a may be drained for b's sake");

    assert_eq!(after(with_a, &[], &[(1, TERMINATING), (2, "a")]), ours);
    assert_eq!(after(with_a, &[], &[(1, UNREADY), (2, "a")]), ours);
    assert_eq!(after(alone, &[], &[(2, "a")]), ours, "it serves no more");
    assert_eq!(after(alone, &["drain"], &[(1, TERMINATING)]).0, ours.0, "an order does not wait");
}

#[test]
fn endpoints_that_were_vetoed_do_not_get_the_proxys_200_back_when_they_turn_unready() {
    for marked in [UNREADY, TERMINATING] {
        let mut world = probed();
        (0..3).for_each(|pod| world.probe(pod, false));
        world.now += 30 * SECOND;
        world.set_endpoints(&[(1, marked), (2, marked), (3, marked)]);
        assert_eq!(world.offered(), Some((503, 0)), "{marked}");
    }
}
