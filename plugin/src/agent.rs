//! One node's agent, reached through a port-forward to its pod.

use std::{fmt, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use humantime::format_duration;
use hyper::{Request, Response, client::conn::http1};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::Portforwarder};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::options::api_error;

const DEFAULT_ADMIN_PORT: u16 = 10290;
const MAX_BODY: usize = 64 << 20;

pub struct Agent {
    pod: String,
    admin_port: u16,
    /// Why the pod cannot answer, if its status says so.
    why_not_running: Option<String>,
    is_terminating: bool,
}

/// What an agent has said in place of what it was asked for.
#[derive(Debug)]
pub struct Refusal(pub String);

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the agent says: {}", self.0)
    }
}

impl Agent {
    pub fn new(pod: &Pod) -> Self {
        Self {
            pod: pod.metadata.name.clone().unwrap_or_default(),
            admin_port: admin_port(pod).unwrap_or(DEFAULT_ADMIN_PORT),
            why_not_running: why_not_running(pod),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
        }
    }

    /// Of a node's pods during an upgrade, the one with the highest rank is the likeliest to answer.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.why_not_running.is_none(), !self.is_terminating)
    }

    /// Fetches one of the agent's JSON routes.
    pub async fn fetch<T: DeserializeOwned>(&self, pods: &Api<Pod>, path: &str, limit: Duration) -> anyhow::Result<T> {
        let response = self.get(pods, path, limit).await?;
        if !response.status().is_success() {
            let first_line = response.body().split(|byte| *byte == b'\n').next().unwrap_or_default();
            bail!(Refusal(format!("{:.200}", String::from_utf8_lossy(first_line))));
        }
        serde_json::from_slice(response.body())
            .context("the agent's answer is of a version that this plugin cannot read")
    }

    pub async fn get(&self, pods: &Api<Pod>, path: &str, limit: Duration) -> anyhow::Result<Response<Bytes>> {
        if let Some(why) = &self.why_not_running {
            bail!("its pod is not running: {why}");
        }
        let exchange = async {
            let mut forward = Forward(pods.portforward(&self.pod, &[self.admin_port]).await.map_err(api_error)?);
            forward.get(self.admin_port, path).await
        };
        timeout(limit, exchange).await.ok().with_context(|| format!("no answer within {}", format_duration(limit)))?
    }
}

/// A port-forward that ends when it is dropped, even if the other side hangs.
struct Forward(Portforwarder);

impl Forward {
    async fn get(&mut self, port: u16, path: &str) -> anyhow::Result<Response<Bytes>> {
        let (stream, refusal) = self.0.take_stream(port).zip(self.0.take_error(port)).context("no such port")?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::get(path).header("host", "localhost").body(Empty::<Bytes>::new())?;
        let response = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_BODY).collect().await.map_err(|error| anyhow!(error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::select! {
            biased;
            // The container runtime's own text names the pod, and would keep nodes from being grouped by their cause.
            Some(cause) = refusal => {
                ensure!(!cause.contains("connection refused"), "nothing listens at the agent's admin port {port}");
                Err(anyhow!(cause))
            }
            response = response => response,
        }
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The port of `--admin-addr`, if the pod sets one.
fn admin_port(pod: &Pod) -> Option<u16> {
    let container = pod.spec.as_ref()?.containers.first()?;
    let mut words = container.args.iter().flatten().flat_map(|argument| argument.splitn(2, '='));
    let flag = words.find(|word| *word == "--admin-addr").and_then(|_| words.next());
    let variable = container.env.iter().flatten().find(|variable| variable.name == "NODEPULSE_ADMIN_ADDR");
    flag.or_else(|| variable?.value.as_deref())?.rsplit(':').next()?.parse().ok()
}

fn why_not_running(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let waiting = status.container_statuses.iter().flatten().find_map(|own| own.state.as_ref()?.waiting.as_ref());
    waiting.and_then(|waiting| waiting.reason.clone()).or(status.phase.clone().filter(|phase| phase != "Running"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_admin_port_is_found_in_a_flag_or_a_variable() {
        let port = |args: Value, env: Value| {
            let pod = json!({ "spec": { "containers": [{ "name": "agent", "args": args, "env": env }] } });
            Agent::new(&serde_json::from_value(pod).unwrap()).admin_port
        };
        let variable = json!([{ "name": "NODEPULSE_ADMIN_ADDR", "value": ":3" }]);
        assert_eq!(port(json!(["run", "--monitor-addr=:9"]), json!([])), 10290);
        assert_eq!(port(json!(["run", "--admin-addr=[::1]:1"]), variable.clone()), 1);
        assert_eq!(port(json!(["run", "--admin-addr", "127.0.0.1:2"]), json!([])), 2);
        assert_eq!(port(json!(["run"]), variable), 3);
    }
}
