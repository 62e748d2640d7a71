//! `kubectl nodepulse top`.

use std::{cmp::Reverse, collections::BTreeMap, net::SocketAddr};

use anyhow::ensure;
use nodepulse_api::{EndpointPerformance, Explanation, Performance, Verdict};
use nodepulse_cli::{
    names::{self, ServiceName},
    terminal::{self, plain, table},
    values::Output,
};
use serde::Serialize;

use crate::fleet::{Fleet, Missing, count_of_nodes};

#[derive(clap::Args)]
pub struct Flags {
    /// A Service with nodepulse.io/adaptive-weight, such as `web` or `svc/web`
    #[arg(value_name = "SERVICE", value_parser = names::service)]
    service: ServiceName,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    service: String,
    /// The worst first.
    endpoints: Vec<Endpoint>,
    /// The pod ports that a node leaves out while it measures others.
    unmeasured_endpoints: Vec<UnmeasuredEndpoint>,
    /// The nodes that have answered and measure nothing, by the reason.
    not_measured: BTreeMap<String, Vec<String>>,
    #[serde(flatten)]
    missing: Missing,
}

#[derive(Serialize)]
struct Endpoint {
    node: String,
    #[serde(flatten)]
    performance: EndpointPerformance,
}

#[derive(Serialize)]
struct UnmeasuredEndpoint {
    node: String,
    address: SocketAddr,
    reason: String,
}

pub async fn run(fleet: &Fleet, flags: &Flags, output: Output) -> anyhow::Result<()> {
    let service = flags.service.key(fleet.client.default_namespace());
    let mut answers = BTreeMap::new();
    let mut exists = false;
    let take = |node: &str, explanation: Explanation| {
        exists |= explanation.tree.verdict != Verdict::Neg;
        answers.insert(node.to_owned(), explanation.performance);
    };
    let missing = fleet.ask_all(&format!("/v1/services/{service}"), take).await?;
    ensure!(exists, "there is no Service {service}");
    ensure!(
        answers.values().any(Option::is_some),
        "no agent measures the pods of {service}: annotate it with nodepulse.io/adaptive-weight=true"
    );

    let mut report = Report {
        service,
        endpoints: Vec::new(),
        unmeasured_endpoints: Vec::new(),
        not_measured: BTreeMap::new(),
        missing,
    };
    answers.into_iter().for_each(|(node, performance)| report.add(node, performance));
    report.endpoints.sort_by_key(|endpoint| Reverse(badness(&endpoint.performance)));
    match output {
        Output::Json => terminal::print_json(&report),
        Output::Text => terminal::print(&report.render()),
    }
}

/// By the factor as it is shown, then by failures, and then by latency.
fn badness(endpoint: &EndpointPerformance) -> [i64; 3] {
    let EndpointPerformance { factor, failure_share, latency_seconds, .. } = endpoint;
    [-1e2 * factor, 1e3 * failure_share.unwrap_or(0.0), 1e6 * latency_seconds.unwrap_or(0.0)]
        .map(|value| value.round() as i64)
}

impl Report {
    fn add(&mut self, node: String, performance: Option<Performance>) {
        let why = match performance {
            None => "its agent is of an older release, or has not seen the annotation".into(),
            Some(Performance { why_not_measured: Some(why), .. }) => why,
            Some(Performance { endpoints, unmeasured_endpoints, .. }) => {
                for (address, reason) in unmeasured_endpoints {
                    self.unmeasured_endpoints.push(UnmeasuredEndpoint { node: node.clone(), address, reason });
                }
                let on_node = |performance| Endpoint { node: node.clone(), performance };
                return self.endpoints.extend(endpoints.into_iter().map(on_node));
            }
        };
        self.not_measured.entry(why).or_default().push(node);
    }

    fn render(&self) -> String {
        let header = ["POD", "NODE", "ADDRESS", "EXCHANGES/S", "FAILURES", "LATENCY", "FACTOR"];
        let mut text = table(header, self.endpoints.iter().map(row));
        if !self.unmeasured_endpoints.is_empty() {
            text.push('\n');
        }
        for UnmeasuredEndpoint { node, address, reason } in &self.unmeasured_endpoints {
            text += &format!("{}\n", plain(&format!("{address} on {node} is not measured: {reason}")));
        }
        for (why, nodes) in &self.not_measured {
            let line = format!("Not measured on {} ({why}): {}", count_of_nodes(nodes.len()), nodes.join(", "));
            text += &format!("\n{}\n", plain(&line));
        }
        text + &self.missing.render()
    }
}

fn row(Endpoint { node, performance }: &Endpoint) -> [String; 7] {
    let cells = [
        performance.pod.clone(),
        Some(node.clone()),
        Some(performance.address.to_string()),
        Some(format!("{:.1}", performance.exchanges_per_second)),
        performance.failure_share.map(|share| format!("{:.1}%", 100.0 * share)),
        performance.latency_seconds.map(|latency| format!("{:.1} ms", 1e3 * latency)),
        Some(format!("{:.2}", performance.factor)),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
}
