//! What the manual says that only a lab can check. The agent's unprivileged tests check the rest.

use nodepulse_lab::{
    Cluster, Lab, eventually, haproxy,
    manual::{REFERENCE, code_blocks, documented, pages},
};

use crate::{PORT, WITHOUT_PROXY, assert_all_ok, deploy::metric_names, web, web_node, weights::haproxy_column};

/// Checks that the reference has exactly the metrics of a scrape with every feature at work, and all of its reasons.
pub fn assert_metrics_are_documented(scrape: &str) {
    let types = scrape.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>().join("\n");
    assert_eq!(metric_names(&types), documented("Metrics"));
    let reasons: Vec<_> = scrape.split("reason=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(!reasons.is_empty(), "{scrape}");
    for reason in reasons {
        assert!(REFERENCE.contains(&format!("`{reason}`")), "{reason}");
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
    for page in pages() {
        let script = code_blocks(&page.text, "sh").collect::<String>().replace("\\\n", " ");
        for line in script.lines().filter(|line| line.starts_with("kubectl annotate ")) {
            cluster.shell(line);
            count += 1;
        }
    }
    assert!(count > 5, "{count} examples");
    let check = || node.cli_text(&format!("check {} {WITHOUT_PROXY}", cluster.agent_flag()));
    assert_all_ok(&check());

    cluster.shell("kubectl annotate service web nodepulse.io/misspelt=true");
    eventually("a wrong example would be warned of", true, || check().contains("nodepulse.io/misspelt"));
}

#[test]
fn the_haproxy_recipe_checks_and_weighs_a_node() {
    let (lab, node) = web_node();
    let _agent = node.agent("--agent-check-addr :10292");
    let recipe = code_blocks(include_str!("../../docs/install.md"), "haproxy").next().unwrap();
    let here = recipe
        .replace("192.0.2.11", &node.v4(0).ip().to_string())
        .replace("192.0.2.12", &node.lb_v4(0).ip().to_string());
    let stats = "listen stats\n mode http\n bind 127.0.0.1:8404\n stats enable\n stats uri /\n";
    let _haproxy = haproxy(&lab.lb, &(here.replace("32080", &PORT.to_string()) + stats));
    let first = |column| haproxy_column(&lab.lb, column).into_iter().next().unwrap_or_default();
    eventually("the check and the weight", ["200", "2"].map(String::from), || ["check_code", "weight"].map(first));
}
