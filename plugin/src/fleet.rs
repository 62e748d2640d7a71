//! Finding the agents, asking many at once, and accounting for the nodes that give no answer.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, future::join, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodepulse_cli::terminal::plain;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    agent::{Agent, Refusal},
    options::{Options, api_error},
};

/// The chart's pods that run an agent.
const AGENTS: &str = "app.kubernetes.io/name=nodepulse,app.kubernetes.io/component in (agent,canary)";
/// Each takes a connection to the API server, and macOS gives a process 256 descriptors.
const AT_ONCE: usize = 128;

pub struct Fleet {
    pub client: Client,
    pods: Api<Pod>,
    /// By node.
    agents: BTreeMap<String, Agent>,
    /// `Err` says why the Nodes cannot be listed.
    without_agent: Result<Vec<String>, String>,
    request_timeout: Duration,
}

/// The nodes that a report lacks.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Missing {
    /// Why each has not answered, by node.
    pub unanswered: BTreeMap<String, String>,
    /// `None` if the Nodes cannot be listed.
    pub without_agent: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    why_nodes_unknown: Option<String>,
}

impl Fleet {
    /// The agents of all nodes, or of `only_node`. There is at least one.
    pub async fn find(options: &Options, only_node: Option<&str>) -> anyhow::Result<Self> {
        let (client, namespace) = (options.client().await?, &options.agent_namespace);
        let (pods, nodes) = (Api::<Pod>::namespaced(client.clone(), namespace), Api::<Node>::all(client.clone()));
        let selecting = |field: &str| {
            let all = ListParams::default().match_any();
            only_node.map_or(all.clone(), |node| all.fields(&format!("{field}={node}")))
        };
        let (listed, nodes) = join(
            pods.list(&selecting("spec.nodeName").labels(AGENTS)),
            nodes.list_metadata(&selecting("metadata.name")),
        )
        .await;
        let listed = listed.map_err(api_error).context("cannot list the agents")?;

        let on_node = |pod: &Pod| Some((pod.spec.as_ref()?.node_name.clone()?, Agent::new(pod)));
        let mut agents: Vec<_> = listed.iter().filter_map(on_node).collect();
        agents.sort_by_key(|(_, agent)| agent.rank());
        let agents = BTreeMap::from_iter(agents);

        let nodes = nodes.map(|nodes| nodes.iter().map(ResourceExt::name_any).collect::<Vec<_>>());
        if let (Some(node), Ok(nodes)) = (only_node, &nodes) {
            ensure!(!nodes.is_empty(), "there is no node {node}");
        }
        let place = only_node.map(|node| format!(" on {node}")).unwrap_or_default();
        ensure!(!agents.is_empty(), "no agent runs{place} in the namespace {namespace} (--agent-namespace)");
        let without_agent = match nodes {
            Ok(nodes) => Ok(nodes.into_iter().filter(|node| !agents.contains_key(node)).collect()),
            Err(error) => Err(format!("{:#}", api_error(error))),
        };
        Ok(Self { client, pods, agents, without_agent, request_timeout: options.request_timeout })
    }

    /// Fetches a JSON route from every agent, and gives each answer to `take` as it comes. Fails if none answers.
    pub async fn ask_all<T: DeserializeOwned>(
        &self,
        path: &str,
        mut take: impl FnMut(&str, T),
    ) -> anyhow::Result<Missing> {
        let ask = async |(node, agent): (&String, &Agent)| {
            (node.clone(), agent.fetch(&self.pods, path, self.request_timeout).await)
        };
        let mut answers = stream::iter(&self.agents).map(ask).buffer_unordered(AT_ONCE);
        let mut missing = Missing {
            unanswered: BTreeMap::new(),
            without_agent: self.without_agent.clone().ok(),
            why_nodes_unknown: self.without_agent.clone().err(),
        };
        let mut refusal = None;
        while let Some((node, answer)) = answers.next().await {
            match answer {
                Ok(answer) => take(&node, answer),
                Err(error) => {
                    missing.unanswered.insert(node, format!("{error:#}"));
                    refusal = refusal.or(error.downcast::<Refusal>().ok());
                }
            }
        }
        let cause = refusal.map_or("no agent has answered".into(), |Refusal(text)| plain(&text).to_string());
        ensure!(missing.unanswered.len() < self.agents.len(), "{cause}\n{}", missing.render());
        Ok(missing)
    }

    pub async fn get(&self, node: &str, path: &str) -> anyhow::Result<hyper::Response<Bytes>> {
        self.agents.get(node).context("the node has no agent")?.get(&self.pods, path, self.request_timeout).await
    }
}

impl Missing {
    /// Names every node, after an empty line. It is empty if none is missing.
    pub fn render(&self) -> String {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (node, cause) in &self.unanswered {
            by_cause.entry(cause).or_default().push(node.as_str());
        }
        let mut lines = Vec::new();
        for (cause, nodes) in by_cause {
            lines.push(format!("No answer from {} ({cause}): {}", count_of_nodes(nodes.len()), nodes.join(", ")));
        }
        if let Some(nodes) = self.without_agent.as_ref().filter(|nodes| !nodes.is_empty()) {
            lines.push(format!("No agent on {}: {}", count_of_nodes(nodes.len()), nodes.join(", ")));
        }
        lines.extend(self.why_nodes_unknown.iter().map(|why| format!("There may be nodes without an agent: {why}")));
        lines
            .iter()
            .enumerate()
            .map(|(at, line)| format!("{}{}\n", if at == 0 { "\n" } else { "" }, plain(line)))
            .collect()
    }
}

pub fn count_of_nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}
