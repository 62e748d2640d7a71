//! `kubectl nodepulse explain`.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write};

use anyhow::ensure;
use nodepulse_api::{Explanation, Leaving, Verdict};
use nodepulse_cli::{
    explanation,
    names::{self, ServiceName},
    terminal::{self, paint, plain, seconds, table},
    values::Output,
};
use serde::Serialize;

use crate::fleet::{Fleet, Missing, count_of_nodes};

/// How many of a group's nodes the text lists.
const ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Flags {
    /// Such as `web` or `svc/web`
    #[arg(value_name = "SERVICE", value_parser = names::service)]
    service: ServiceName,
    /// Show this node's tree of reasons, and its last changes of verdict
    #[arg(long, value_name = "NODE", value_parser = names::node)]
    pub node: Option<String>,
}

#[derive(Serialize)]
struct Report {
    service: String,
    /// Those that take traffic first, and then the largest.
    groups: Vec<Group>,
    #[serde(flatten)]
    missing: Missing,
}

/// The nodes that have the same verdict for the same reason.
#[derive(Serialize)]
struct Group {
    verdict: Verdict,
    reason: String,
    /// The latest to change first.
    nodes: Vec<NodeSummary>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeSummary {
    node: String,
    /// `None` without a health port.
    weight: Option<u32>,
    /// The node's part of the weights of all that have answered, from 0 to 1.
    share: Option<f64>,
    /// How long the verdict has held, if the agent saw it change.
    since_seconds: Option<f64>,
    /// How long the agent has run, if its release says.
    observed_seconds: Option<f64>,
    leaving: Vec<Leaving>,
}

pub async fn run(fleet: &Fleet, flags: &Flags, output: Output) -> anyhow::Result<()> {
    let service = flags.service.key(fleet.client.default_namespace());
    let mut answers = Vec::new();
    let take = |node: &str, explanation: Explanation| answers.push((node.to_owned(), explanation));
    let missing = fleet.ask_all(&format!("/v1/services/{service}"), take).await?;
    let exists = answers.iter().any(|(_, explanation)| explanation.tree.verdict != Verdict::Neg);
    ensure!(exists, "there is no Service {service}");

    if let (Some(_), [(_, explanation)]) = (&flags.node, &answers[..]) {
        return match output {
            Output::Json => terminal::print_json(explanation),
            Output::Text => terminal::print(&explanation::render(explanation)),
        };
    }
    let report = Report { service, groups: group(answers), missing };
    match output {
        Output::Json => terminal::print_json(&report),
        Output::Text => terminal::print(&render(&report)),
    }
}

/// The weight that a node is given, in the IP family in which that is most. `None` without a health port.
fn weight(explanation: &Explanation) -> Option<u32> {
    let ports = explanation.ports.iter().map(|port| &port.status);
    ports.map(|port| if port.verdict == Verdict::Bound { port.weight } else { 0 }).max()
}

fn group(answers: Vec<(String, Explanation)>) -> Vec<Group> {
    let total: f64 = answers.iter().filter_map(|(_, explanation)| weight(explanation)).map(f64::from).sum();
    let mut by_reason = BTreeMap::new();
    for (node, explanation) in answers {
        let weight = weight(&explanation);
        let Explanation { tree, history, leaving, .. } = explanation;
        let summary = NodeSummary {
            node,
            weight,
            share: weight.map(|weight| f64::from(weight) / total.max(1.0)),
            since_seconds: history.as_ref().and_then(|history| history.changes.first()).map(|last| last.age_seconds),
            observed_seconds: history.map(|history| history.observed_seconds),
            leaving,
        };
        let group = by_reason.entry((tree.verdict.word(), tree.reason.clone()));
        group.or_insert(Group { verdict: tree.verdict, reason: tree.reason, nodes: Vec::new() }).nodes.push(summary);
    }

    let mut groups: Vec<_> = by_reason.into_values().collect();
    for group in &mut groups {
        group
            .nodes
            .sort_by_cached_key(|node| (node.since_seconds.map_or(u64::MAX, |age| age as u64), node.node.clone()));
    }
    groups.sort_by_key(|group| (group.verdict != Verdict::Bound, Reverse(group.nodes.len())));
    groups
}

fn render(Report { service, groups, missing }: &Report) -> String {
    let nodes = || groups.iter().flat_map(|group| group.nodes.iter().map(|node| (group.verdict, node)));
    let bound = nodes().filter(|(verdict, _)| *verdict == Verdict::Bound).count();
    let mut text = format!("{service}: {bound} in, {} out\n", nodes().count() - bound);
    if nodes().all(|(_, node)| node.weight.is_none()) {
        text += "It has no health port, so no load balancer is told these verdicts.\n";
    }
    groups.iter().for_each(|group| render_group(&mut text, group));
    for (_, summary) in nodes().filter(|(_, node)| !node.leaving.is_empty()).take(ROWS) {
        text.extend(summary.leaving.iter().map(|leaving| explanation::describe_leaving(leaving, Some(&summary.node))));
    }
    text + &missing.render()
}

fn render_group(text: &mut String, Group { verdict, reason, nodes }: &Group) {
    let share = nodes.iter().filter_map(|node| node.share).reduce(|sum, share| sum + share);
    let share = share.map(|share| format!(", {} of the traffic", percent(share))).unwrap_or_default();
    let word = paint(*verdict, &format!("[{}]", terminal::label(*verdict)));
    let _ = writeln!(text, "\n{word} {} ({}{share})", plain(reason), count_of_nodes(nodes.len()));
    let rows = table(["NODE", "WEIGHT", "SHARE", "SINCE"], nodes.iter().take(ROWS).map(row));
    text.extend(rows.lines().map(|line| format!("  {line}\n")));
    if nodes.len() > ROWS {
        let _ = writeln!(text, "  and {} more, which -o json lists", nodes.len() - ROWS);
    }
}

fn row(node: &NodeSummary) -> [String; 4] {
    let since = node.since_seconds.map(seconds).or(node.observed_seconds.map(|age| format!("over {}", seconds(age))));
    let cells = [Some(node.node.clone()), node.weight.map(|weight| weight.to_string()), node.share.map(percent), since];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
