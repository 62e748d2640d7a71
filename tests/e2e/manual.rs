//! The manual says what the product does.

use std::{collections::BTreeSet, fs};

use nodepulse_lab::{Cluster, Lab, checkout, eventually, haproxy};

use crate::{ALONE, PORT, deploy::metric_names, web, web_node, weights::haproxy_column};

const REFERENCE: &str = include_str!("../../docs/reference.md");

/// The code in the first column of the table under a heading of the reference.
fn documented(heading: &str) -> BTreeSet<&'static str> {
    let section = REFERENCE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    cells.flat_map(|cell| cell.split('`').step_by(2)).filter(|code| !code.is_empty()).collect()
}

/// Each page of the manual, by name.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([checkout().join("README.md")]);
    pages.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_reference_has_every_flag_with_its_default_and_no_other() {
    let (_lab, node) = web_node();
    let mut flags = BTreeSet::new();
    for command in ["run", "status", "explain", "cleanup", "route-status"] {
        let help = node.cli_text(&format!("{command} --help"));
        let options = help.split("\n\nExample").next().unwrap().replace("\n  -o, --", "\n      --");
        for option in options.split("\n      --").skip(1) {
            let flag = format!("--{}", option.split_whitespace().next().unwrap());
            let row = REFERENCE.lines().find(|line| line.starts_with(&format!("| `{flag}"))).unwrap_or_default();
            let default = option.split("[default: ").nth(1).and_then(|rest| rest.split(']').next());
            assert!(
                default.is_none_or(|default| default.contains(char::is_whitespace) || row.contains(default)),
                "{flag}: {default:?}"
            );
            assert!(option.contains(&format!("NODEPULSE_{}=", flag[2..].to_uppercase().replace('-', "_"))), "{flag}");
            flags.insert(flag);
        }
    }
    assert_eq!(flags, documented("Flags").iter().map(|flag| flag.split(' ').next().unwrap().to_owned()).collect());
}

#[test]
fn the_reference_has_every_annotation_and_no_other() {
    // Each is read by a call such as `reader.flag("drain")`.
    let sources = ["annotations.rs", "mirror.rs"]
        .map(|name| fs::read_to_string(checkout().join("agent/src/model").join(name)).unwrap())
        .concat();
    let calls = ["read", "flag", "whole", "duration"].map(|method| format!(".{method}(\""));
    let read: BTreeSet<_> =
        calls.iter().flat_map(|call| sources.split(call).skip(1)).filter_map(|rest| rest.split('"').next()).collect();
    assert_eq!(read, documented("Annotations"));
}

#[test]
fn the_reference_has_every_route_and_no_other() {
    let source = fs::read_to_string(checkout().join("agent/src/admin/routes.rs")).unwrap();
    let arms = source.lines().filter(|line| line.starts_with("        [\"") && line.contains(" => ")).count();
    let (_lab, node) = web_node();
    let agent = node.agent(ALONE);
    for route in documented("Routes") {
        let path = route.replace("{ns}", "default").replace("{name}", "web").replace(['{', '}'], "");
        assert_ne!(agent.admin(&path).body, "no such route\n", "{route}");
    }
    assert_eq!(documented("Routes").len(), arms);
}

/// For a scrape with every feature at work.
pub fn assert_metrics_are_documented(scrape: &str) {
    let types = scrape.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>().join("\n");
    assert_eq!(metric_names(&types), documented("Metrics"));
    for reason in scrape.split("reason=\"").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(REFERENCE.contains(&format!("`{reason}`")), "{reason}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    for (name, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path =
                if file.is_empty() { name.clone().into() } else { std::path::Path::new(&name).with_file_name(file) };
            let has_anchor = |text: String| {
                text.lines().any(|line| line.to_lowercase().replace(' ', "-").ends_with(&format!("#-{anchor}")))
            };
            assert!(
                path.exists() && (anchor.is_empty() || has_anchor(fs::read_to_string(&path).unwrap())),
                "{name}: {link}"
            );
        }
    }
}

/// What the examples do is tested under real kubelets, in `tests/kubelets`.
#[test]
fn the_annotations_of_the_examples_leave_nothing_to_warn_of() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&web(2));
    let mut count = 0;
    for (_, page) in pages() {
        let script = blocks(&page, "sh").collect::<String>().replace("\\\n", " ");
        for line in script.lines().filter(|line| line.starts_with("kubectl annotate ")) {
            cluster.shell(line);
            count += 1;
        }
    }
    assert!(count > 5, "{count} examples");
    let report = node.cli_text(&format!("check {} {ALONE}", cluster.agent_flag()));
    assert!(report.lines().all(|line| line.starts_with("ok")), "{report}");
}

#[test]
fn the_haproxy_recipe_checks_and_weighs_a_node() {
    let (lab, node) = web_node();
    let _agent = node.agent("--agent-check-addr :10292");
    let recipe = blocks(include_str!("../../docs/install.md"), "haproxy").next().unwrap();
    let here = recipe
        .replace("192.0.2.11", &node.v4(0).ip().to_string())
        .replace("192.0.2.12", &node.lb_v4(0).ip().to_string());
    let stats = "listen stats\n mode http\n bind 127.0.0.1:8404\n stats enable\n stats uri /\n";
    let _haproxy = haproxy(&lab.lb, &(here.replace("32080", &PORT.to_string()) + stats));
    let first = |column| haproxy_column(&lab.lb, column).into_iter().next().unwrap_or_default();
    eventually("the check and the weight", ["200", "2"].map(String::from), || ["check_code", "weight"].map(first));
}
