//! The kubectl plugin, with fleets that the lab cannot run. `tests/kubelets` has it on real nodes.

use nodepulse_lab::{
    Artefact, Lab, eventually,
    fake_fleet::{FakeFleet, FakeNode, node_name},
    objects::*,
    run,
};
use serde_json::{Value, json};

use crate::{PORT, assert_has, web, web_node};

pub fn json_of(fleet: &FakeFleet, arguments: &str) -> Value {
    serde_json::from_str(&run(&mut fleet.plugin(&format!("{arguments} -o json")))).unwrap()
}

/// The text with single spaces, whatever the columns' widths.
pub fn text_of(fleet: &FakeFleet, arguments: &str) -> String {
    let text = run(&mut fleet.plugin(arguments));
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn of_500_agents_each_that_hangs_is_named_and_each_other_is_counted() {
    let (lab, node) = web_node();
    let _agent = node.agent("");
    let fleet = FakeFleet::with_a_tenth_hanging(&lab, &node, 500);
    // The other tests may leave little of the machine to the 450.
    let report = json_of(&fleet, "status --request-timeout 20s");
    let unanswered: Vec<_> = report["unanswered"].as_object().unwrap().keys().cloned().collect();
    assert_eq!(unanswered, (9..500).step_by(10).map(node_name).collect::<Vec<_>>());
    let totals =
        json!({ "namespace": "default", "name": "web", "port": PORT, "nodesIn": 450, "nodesOut": 0, "endpoints": 900 });
    assert_eq!(report["services"], json!([totals]));
}

#[test]
fn releases_may_be_mixed_and_every_node_is_accounted_for() {
    let lab = Lab::new();
    let [current, released, emptied, stopped] = [(); 4].map(|()| lab.node());
    for (node, count) in [(&current, 3), (&released, 1), (&emptied, 1)] {
        node.set_manifests(&web(count));
    }
    let _agents = [
        current.agent(""),
        released.start_build(&Artefact::ReleasedAgent.path(), None, &released.manifests_flag()).ready(),
    ];
    let agent = emptied.agent("");
    emptied.set_manifests(&web(0));
    eventually("the verdict changes", 503, || agent.admin("/health/default/web").status);
    let agents = [&current, &released, &emptied, &stopped].map(|node| FakeNode::Agent(node.host.clone()));
    let fleet = FakeFleet::start(&lab, agents.into_iter().chain([FakeNode::CrashLoops, FakeNode::NoAgent]).collect());

    let missing = [
        "No answer from 1 node (nothing listens at the agent's admin port 10290): node-003\n",
        "No answer from 1 node (its pod is not running: CrashLoopBackOff): node-004\n",
        "No agent on 1 node: node-005\n",
    ];
    let status = text_of(&fleet, "status");
    assert_has(&status, &missing);
    assert_has(&status, &["node-001 ready 0.1.0 standalone\n", "\nweb 30000 2 1 4\n"]);
    assert_has(&text_of(&fleet, "status -n other"), &["No Service in the namespace other"]);
    assert_has(&text_of(&fleet, "-n other status -A"), &["\ndefault/web 30000 2 1 4\n"]);

    let explained = text_of(&fleet, "explain svc/web");
    assert_has(&explained, &missing);
    assert_has(&explained, &["default/web: 2 in, 1 out", "node-000 3 75.0% over ", "node-001 1 25.0% -\n"]);
    assert_has(&explained, &["[empty] no ready endpoint on this node (1 node, 0.0% of the traffic)"]);
    assert!(json_of(&fleet, "explain web")["groups"][2]["nodes"][0]["sinceSeconds"].is_f64());
    assert_has(&text_of(&fleet, "explain web --node node-002"), &["├─", "ago empty no ready endpoint on this node"]);
    assert_has(&text_of(&fleet, "explain web --node node/node-001"), &["[ok] default/web"]);

    let drained = text_of(&fleet, "drain node-001 --wait --fallback 1s");
    assert_has(&drained, &["the agent may be too old", "not known to be released"]);
}

#[test]
fn what_cannot_be_done_is_an_error_that_names_the_cause() {
    let lab = Lab::new();
    let node = lab.node();
    node.set_manifests(&[service("web", PORT)]);
    let _agent = node.agent("");
    let fleet =
        FakeFleet::start(&lab, vec![FakeNode::Agent(node.host.clone()), FakeNode::CrashLoops, FakeNode::NoAgent]);
    for (arguments, code, cause) in [
        ("explain shop", 1, "there is no Service default/shop"),
        ("explain web --node node-001", 1, "CrashLoopBackOff"),
        ("explain web --node elsewhere", 1, "there is no node elsewhere"),
        ("drain node-002", 1, "no agent runs on node-002"),
        ("status --agent-namespace other", 1, "in the namespace other (--agent-namespace)"),
        ("status --context elsewhere", 1, "elsewhere"),
        ("status --kubeconfig /no/such/file", 1, "/no/such/file"),
        ("top web", 1, "annotate it with nodepulse.io/adaptive-weight=true"),
        ("top shop", 1, "there is no Service default/shop"),
        ("diff web", 1, "error: default/web is not compared"),
        ("status -o html", 2, "only diff"),
        ("explain Web", 2, "lower-case"),
    ] {
        let output = fleet.plugin(arguments).output().unwrap();
        assert_has(&String::from_utf8_lossy(&output.stderr), &[cause]);
        assert_eq!(output.status.code(), Some(code), "{arguments}");
    }
}
