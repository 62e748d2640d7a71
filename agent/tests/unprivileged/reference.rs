//! The reference lists the flags, annotations and routes that the built agent has, and no others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use serde_json::{Value, json};

use crate::{
    agent::{Agent, NODE_NAME, nodepulse},
    manual::{REFERENCE, documented, reference_table},
    tools::{checkout, run},
    wait::eventually,
};

#[test]
fn has_every_flag_with_its_default_and_no_other() {
    let mut documented_defaults = BTreeMap::new();
    for row in reference_table("Flags") {
        let flag = row[0].trim_matches('`').split(' ').next().unwrap();
        documented_defaults.insert(flag.to_owned(), row[1].trim_matches('`'));
    }

    let mut flags = BTreeSet::new();
    for command in ["run", "status", "explain", "diff", "wait", "hold", "cleanup", "route-status"] {
        let help = run(&mut nodepulse(&format!("{command} --help")));
        let options = help.split("\n\nExample").next().unwrap().replace("\n  -o, --", "\n      --");
        let options = options.replace("\n  -n, --", "\n      --");
        for option in options.split("\n      --").skip(1) {
            let words: Vec<_> = option.split_whitespace().collect();
            let flag = format!("--{}", words[0]);
            let variable = format!("NODEPULSE_{}=", words[0].to_uppercase().replace('-', "_"));
            assert!(option.contains(&variable), "{flag} has no variable");
            // A default of several words is prose, which the reference may word differently.
            let after_label = words.iter().skip_while(|word| **word != "[default:").nth(1);
            if let Some(default) = after_label.and_then(|word| word.strip_suffix(']')) {
                assert_eq!(documented_defaults.get(&flag), Some(&default), "the default of {flag}");
            }
            flags.insert(flag);
        }
    }
    assert_eq!(flags, documented_defaults.into_keys().collect());
}

/// Names to ask the agent about, since it has no way to list its annotations or routes: the words of the reference,
/// and those of every string in one of its modules. Which of them it knows is for the agent alone to say.
fn candidate_names(module: &str) -> BTreeSet<String> {
    fn read_all(folder: &Path) -> String {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| if path.is_dir() { read_all(&path) } else { fs::read_to_string(path).unwrap() }).collect()
    }
    let source = read_all(&checkout().join("agent/src").join(module));
    let pieces = source.split(['"', '/']).chain(REFERENCE.split(['`', '/']));
    let is_name = |piece: &&str| {
        piece.starts_with(|c: char| c.is_ascii_lowercase())
            && piece.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    pieces.filter(is_name).map(String::from).collect()
}

/// The agent warns in one way of an annotation that it does not know, and in another of one with a bad value.
#[test]
fn has_every_annotation_on_its_kinds_and_no_other() {
    let with_bad_value = |name: &String| (format!("nodepulse.io/{name}"), json!("not a value"));
    let annotations: serde_json::Map<_, _> = candidate_names("model").iter().map(with_bad_value).collect();
    let agent = Agent::start(&[
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": NODE_NAME, "annotations": annotations } }),
        json!({
            "apiVersion": "v1", "kind": "Service", "spec": { "ports": [{ "port": 80 }] },
            "metadata": { "name": "web", "namespace": "default", "annotations": annotations },
        }),
    ]);

    for kind in ["Service", "Node"] {
        // The unknown ones are reported last.
        let last_warning = format!("a {kind} has no such annotation");
        eventually("the agent has read the annotations", true, || agent.log().contains(&last_warning));
        let log = agent.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let mut known = BTreeSet::new();
        for line in lines.filter(|line| line["kind"] == kind) {
            let message = line["message"].as_str().unwrap();
            if let Some((annotation, _)) = message.split_once(" is ignored: \"not a value\"") {
                known.insert(annotation.trim_start_matches("nodepulse.io/").to_owned());
            }
        }
        let rows = reference_table("Annotations").into_iter().filter(|row| row[1].contains(kind));
        assert_eq!(known, rows.map(|row| row[0].trim_matches('`').to_owned()).collect(), "on a {kind}");
    }
}

#[test]
fn has_every_route_and_no_other() {
    /// Stands for a namespace, a name, or any other segment that varies.
    const ANY: &str = "/0";
    const MOST_VARYING_SEGMENTS: usize = 4;
    let agent = Agent::start(&[]);
    let no_such_route = agent.get("/no-such-route").unwrap();

    let mut expected = BTreeSet::new();
    for route in documented("Routes") {
        let fixed = route.split("/{").next().unwrap();
        expected.insert(format!("{fixed}{}", ANY.repeat(route.matches('{').count())));
    }

    let mut served = BTreeSet::new();
    for name in candidate_names("admin") {
        for fixed in [format!("/{name}"), format!("/v1/{name}")] {
            let paths = (0..=MOST_VARYING_SEGMENTS).map(|count| format!("{fixed}{}", ANY.repeat(count)));
            served.extend(paths.filter(|path| agent.get(path).unwrap() != no_such_route));
        }
    }
    assert_eq!(served, expected);
}
