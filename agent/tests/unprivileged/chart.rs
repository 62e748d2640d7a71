//! The Helm chart, its alerts and its dashboard, as far as they can be checked without a cluster.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::tools::{checkout, run, tool};

const CHART: &str = "deploy/helm/nodepulse";

/// A command line, whose words hold no spaces, to be run in the checkout.
fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(tool(words.next().unwrap()));
    command.current_dir(checkout()).args(words);
    command
}

fn template(flags: &str) -> String {
    run(&mut command(&format!("helm template nodepulse {CHART} --namespace kube-system {flags}")))
}

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

#[test]
fn the_chart_is_sound_and_the_plain_manifests_are_what_it_renders() {
    run(&mut command(&format!("helm lint --strict {CHART}")));
    for (file, flags) in [("deploy/nodepulse.yaml", ""), ("deploy/cleanup.yaml", "--set cleanup=true")] {
        let committed = objects(&fs::read_to_string(checkout().join(file)).unwrap());
        assert!(committed == objects(&template(flags)), "render {file} again: see docs/architecture.md");
    }
    assert!(template("").contains(&format!("image: \"nodepulse:{}\"", env!("CARGO_PKG_VERSION"))));
}

#[test]
fn a_bad_value_is_refused_and_named() {
    for (value, complaint) in [
        ("mode=alone", "mode"),
        ("priviliged=false", "priviliged"),
        ("image.digest=abc", "digest"),
        ("datapath=userspace", "needs mode=standalone"),
        ("holdNodeRemoval.enabled=true,holdNodeRemoval.tolerations[0].operator=Exists", "karpenter.sh/disrupted"),
        ("nodeHealthPort=10256,proxyHealthUrl=none", "proxyHealthUrl=none"),
    ] {
        let output = command(&format!("helm template {CHART} --set {value}")).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(complaint), "{value}");
    }
}

#[test]
fn permissions_and_mounts_come_only_with_the_feature_that_needs_them() {
    let mentions = |flags: &str| {
        let rendered = template(flags);
        ["[pods]", "httproutes", "kind: Deployment", "/host/cgroup"].map(|word| rendered.contains(word))
    };
    assert_eq!(mentions(""), [false; 4]);
    assert_eq!(mentions("--set probes.enabled=true"), [true, false, false, false]);
    assert_eq!(mentions("--set adaptiveWeights.enabled=true"), [true, false, false, true]);
    assert_eq!(mentions("--set mirroring.enabled=true"), [true; 4]);
}

#[test]
fn the_alerts_pass_their_tests() {
    run(&mut command(&format!("promtool check rules {CHART}/files/alerts.yaml")));
    run(&mut command("promtool test rules deploy/alerts.test.yaml"));
}

/// promtool parses queries only in rules, so each becomes a recording rule.
#[test]
fn the_dashboards_queries_parse() {
    let dashboard = fs::read(checkout().join(CHART).join("files/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let mut rules = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
            rules.push(json!({ "record": format!("q{}", rules.len()), "expr": query }));
        }
    }
    assert!(!rules.is_empty(), "the dashboard has no query");

    let file = NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string()).unwrap();
    let report = run(command("promtool check rules").arg(file.path()));
    assert!(report.contains(&format!("SUCCESS: {} rules found", rules.len())), "{report}");
}

#[test]
fn the_rollout_gates_count_the_nodes_that_differ_and_have_no_value_without_a_verdict() {
    let templates = objects(include_str!("../../../examples/shadow-analysis.yaml"));
    let queries =
        [&templates[0]["spec"]["metrics"][0]["provider"]["prometheus"]["query"], &templates[1]["spec"]["query"]];
    let fill = |query: &Value| {
        let arguments = [
            ("{{args.namespace}}", "shop"),
            ("{{args.service}}", "web"),
            ("{{ namespace }}", "shop"),
            ("{{ variables.service }}", "web"),
        ];
        arguments.iter().fold(query.as_str().unwrap().to_owned(), |query, (name, value)| query.replace(name, value))
    };
    let case = |verdicts: &[&str], expected: Option<u32>| {
        let nodes = verdicts.iter().map(|verdict| ("web", *verdict)).chain([("other", "differs")]).enumerate();
        let series = nodes.flat_map(|(node, (service, verdict))| {
            ["same", "unknown", "differs"].map(|word| {
                let labels = format!(r#"namespace="shop", service="{service}", node="{node}", verdict="{word}""#);
                json!({ "series": format!("nodepulse_shadow_verdict{{{labels}}}"), "values": u8::from(word == verdict).to_string() })
            })
        });
        let samples: Vec<_> = expected.iter().map(|value| json!({ "labels": "{}", "value": value })).collect();
        let checks = queries.map(|query| json!({ "expr": fill(query), "eval_time": "0m", "exp_samples": samples }));
        json!({ "interval": "1m", "input_series": series.collect::<Vec<_>>(), "promql_expr_test": checks })
    };
    let tests = [
        case(&[], None),
        case(&["unknown"], None),
        case(&["same", "unknown"], Some(0)),
        case(&["same", "differs"], Some(1)),
    ];
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "tests": tests }).to_string()).unwrap();
    run(command("promtool test rules").arg(file.path()));
}
