//! `kubectl nodepulse status`.

use std::collections::BTreeMap;

use nodepulse_api::{Agent, AgentMode, Status, Verdict};
use nodepulse_cli::{
    terminal::{self, table},
    values::Output,
};
use serde::Serialize;

use crate::fleet::{Fleet, Missing};

#[derive(clap::Args)]
pub struct Flags {
    /// Show the Services of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Serialize)]
struct Report {
    agents: Vec<AgentHealth>,
    services: Vec<ServiceTotals>,
    #[serde(flatten)]
    missing: Missing,
}

#[derive(Serialize)]
struct AgentHealth {
    node: String,
    version: String,
    mode: AgentMode,
    ready: bool,
    /// The checks that fail, and the drain.
    notes: Vec<String>,
}

/// One Service with a health port, on the nodes that have answered.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ServiceTotals {
    namespace: String,
    name: String,
    port: u16,
    nodes_in: u32,
    nodes_out: u32,
    /// The endpoints on the nodes that are in.
    endpoints: u64,
}

pub async fn run(fleet: &Fleet, flags: &Flags, output: Output) -> anyhow::Result<()> {
    let namespace = (!flags.all_namespaces).then(|| fleet.client.default_namespace());
    let mut agents = Vec::new();
    let mut services = BTreeMap::new();
    let take = |node: &str, status: Status| {
        add_ports(&mut services, &status, namespace);
        agents.extend(status.agent.map(|agent| health(node, agent)));
    };
    let missing = fleet.ask_all("/v1/status", take).await?;
    agents.sort_by(|a, b| a.node.cmp(&b.node));
    let report = Report { agents, services: services.into_values().collect(), missing };
    match output {
        Output::Json => terminal::print_json(&report),
        Output::Text => terminal::print(&render(&report, namespace)),
    }
}

/// Counts one node for each of its Services. It is in if it is so in either IP family.
fn add_ports(services: &mut BTreeMap<(String, String), ServiceTotals>, status: &Status, namespace: Option<&str>) {
    for ports in status.ports.chunk_by(|a, b| (&a.namespace, &a.name) == (&b.namespace, &b.name)) {
        let Some(first) = ports.first().filter(|port| namespace.is_none_or(|wanted| port.namespace == wanted)) else {
            continue;
        };
        let (namespace, name) = (first.namespace.clone(), first.name.clone());
        let totals = services.entry((namespace.clone(), name.clone()));
        let totals = totals.or_insert(ServiceTotals { namespace, name, port: first.port, ..ServiceTotals::default() });
        match ports.iter().filter(|port| port.verdict == Verdict::Bound).map(|port| port.local_endpoints).max() {
            Some(endpoints) => {
                totals.nodes_in += 1;
                totals.endpoints += u64::from(endpoints);
            }
            None => totals.nodes_out += 1,
        }
    }
}

fn health(node: &str, agent: Agent) -> AgentHealth {
    let ready = agent.checks.iter().all(|check| check.ok);
    let failing = agent.checks.into_iter().filter(|check| !check.ok).map(|check| check.detail);
    let notes = failing.chain(agent.drain).collect();
    AgentHealth { node: node.into(), version: agent.version, mode: agent.mode, ready, notes }
}

fn render(report: &Report, namespace: Option<&str>) -> String {
    let agent_row = |AgentHealth { node, version, mode, ready, notes }: &AgentHealth| {
        let state = if *ready { "ready" } else { "not ready" };
        [node.clone(), state.into(), version.clone(), mode.name().into(), notes.join("; ")]
    };
    let service_row = |ServiceTotals { namespace: own, name, port, nodes_in, nodes_out, endpoints }: &ServiceTotals| {
        let name = if namespace.is_some() { name.clone() } else { format!("{own}/{name}") };
        [name, port.to_string(), nodes_in.to_string(), nodes_out.to_string(), endpoints.to_string()]
    };
    let agents = table(["NODE", "AGENT", "VERSION", "MODE", "NOTES"], report.agents.iter().map(agent_row));
    let services = if report.services.is_empty() {
        let place = namespace.map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
        format!("No Service{place} has a health port.\n")
    } else {
        table(["SERVICE", "PORT", "IN", "OUT", "ENDPOINTS"], report.services.iter().map(service_row))
    };
    format!("{agents}\n{services}{}", report.missing.render())
}
