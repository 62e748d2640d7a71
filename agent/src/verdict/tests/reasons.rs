//! What users are told: the explain tree, the weight's arithmetic, and the effects that reach logs and Events.

use super::{weight::Weight, *};

/// A tree as indented lines.
fn lines(reason: &Reason, depth: usize) -> String {
    let below: String = reason.children.iter().map(|child| lines(child, depth + 1)).collect();
    format!("{}{} {}: {}\n{below}", "  ".repeat(depth), reason.verdict.word(), reason.name, reason.reason)
}

#[test]
fn the_tree_gives_the_reason_for_every_endpoint() {
    let mut world = probed();
    world.probe(0, false);
    world.set_endpoints(&[(1, "here"), (2, "here"), (3, TERMINATING), (4, "a")]);
    assert_eq!(
        lines(&world.decide().tree, 0),
        "\
bound default/web: 1 ready endpoint on this node
  bound checks: none fails
    bound sync: up to date
    bound node: Node \"here\"
    bound proxy: healthy
    bound health port: 30000
  bound IPv4: 1 ready endpoint on this node
    bound proxy's port: counts 3 ready endpoints
    bound weight: 1 × 1 per endpoint × 1 for the node = 1
    bound slice web: 1 ready here, 1 elsewhere, on port 80
      empty 10.0.0.1: ready by its slice, but its readiness probe fails
        empty readiness probe of \"app\": failing: as asked
      bound 10.0.0.2: ready
        bound readiness probe of \"app\": passing: as asked
      empty 10.0.0.3: terminating
        bound readiness probe of \"app\": passing: as asked
"
    );
}

#[test]
fn the_headline_names_the_one_thing_that_decides() {
    let headline = |scope, change: fn(&mut World)| {
        let mut world = World::beside_a_healthy_proxy(1);
        world.set_endpoints(&[(1, "here"), (2, "a"), (3, "a")]);
        world.proxy_counts(1);
        change(&mut world);
        let tree = decide(&world.state, &world.web, scope, world.now).tree;
        assert_eq!(summary(&world.state, &world.web, scope, world.now), (tree.verdict, tree.reason.clone()));
        format!("{}: {} ({})", tree.verdict.word(), tree.reason, tree.children[0].reason)
    };
    let drain = |world: &mut World| world.set_node(node(&["drain"]));
    assert_eq!(headline(None, drain), "fail: node drained by nodepulse.io/drain (1 failing)");
    assert_eq!(headline(Some(Scope::Cluster), drain), "bound: 3 ready endpoints in the cluster (1 failing)");
    assert_eq!(headline(None, |world| world.proxy_counts(0)), "fail: waiting for the proxy (none fails)");
    assert_eq!(headline(None, |world| world.sync(0, "")), "empty: no ready endpoint on this node (none fails)");
    assert_eq!(
        headline(None, |world| world.apply(Input::ProxyHealth(Ok(false)))),
        "fail: the service proxy is unhealthy (1 failing)"
    );
    assert_eq!(headline(None, |world| world.web = "default/x".parse().unwrap()), "neg: no such Service (none fails)");
}

#[test]
fn a_weight_says_how_it_was_rounded_and_warns_only_if_that_matters() {
    for (count, per_endpoint, factor, result, warnings) in [
        (0, 1.0, 0.3, "0", 0),
        (4, 5.0, 0.5, "10", 0),
        (3, 7.0, 0.5, "10.50, rounded to 11", 0),
        (3, 1.0, 0.5, "1.50, rounded to 2", 1),
        (1, 1.0, 0.25, "0.25, raised to 1", 1),
        (2, 500.0, 1.0, "1000", 0),
        (3, 500.0, 1.0, "1500, capped at 1000", 1),
        (1001, 1.0, 1.0, "1001, capped at 1000", 0),
    ] {
        let weight = Weight::of_no_endpoint(per_endpoint, factor).with_count(count);
        assert!(weight.arithmetic().ends_with(&format!("= {result}")), "{}", weight.arithmetic());
        assert_eq!(weight.problems(&ServiceOptions::default()).len(), warnings, "{weight:?}");
    }
}

#[test]
fn a_verdict_and_a_problem_are_reported_when_they_arise_and_not_again() {
    let mut world = World::new(Mode::Standalone);
    world.sync(1, "");
    let mut cache = DecisionCache::new(&world.state, world.now);
    cache.update(&world.state, Touched::every_health_port(), world.now);
    let mut reported = |change: Change| {
        let touched = world.state.update([Input::Changed(change)], world.now);
        let effects = cache.update(&world.state, touched, world.now).into_iter();
        let reports = effects.filter_map(|effect| match effect {
            Effect::VerdictChanged(_, cause) => Some(cause?.verdict().word()),
            Effect::ServiceProblem(_, problem) | Effect::NodeProblem(problem) => Some(problem.reason),
            _ => None,
        });
        reports.collect::<Vec<_>>()
    };
    let endpoints = |endpoints| Change::Slices(ObjectChange::Put(slice("web", endpoints)));
    assert_eq!(reported(objects(1, "nodepulse.io/ignore: true").remove(0)), ["IneffectiveIgnore"]);
    assert_eq!(reported(Change::Node(Some(node(&["ignore"])))), ["IneffectiveIgnore"]);
    assert_eq!(reported(endpoints(&[(1, "here"), (2, "here")])), [""; 0]);
    assert_eq!(reported(endpoints(&[])), ["empty"]);
    assert_eq!(reported(Change::Services(ObjectChange::Gone("default/web".parse().unwrap()))), ["neg"]);
}
