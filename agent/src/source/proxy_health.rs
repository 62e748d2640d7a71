//! The service proxy's own opinion of its health.

use std::{convert::Infallible, time::Duration};

use super::Inputs;
use crate::{
    http::client::{self, Url},
    model::Input,
};

const PERIOD: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);
const _: () = assert!(PERIOD.saturating_add(TIMEOUT).as_millis() <= 3000, "as the manual promises");
const BODY_MAX: usize = 64 * 1024;
/// Without this header Cilium calls itself unhealthy while the API server is away, which would fail every node at once.
const HEADERS: &[(&str, &str)] = &[("Require-K8s-Connectivity", "false")];

/// Polls the service proxy's health URL, and reports every change.
pub async fn watch(url: Url, inputs: Inputs) -> Infallible {
    report_changes(|| fetch(&url), Input::ProxyHealth, inputs).await
}

/// Polls `/healthz` on the service proxy's node-level port, at the host of its health URL, and reports every change.
pub(crate) async fn watch_node_port(health_url: Url, port: u16, inputs: Inputs) -> Infallible {
    let url = node_port_url(&health_url, port);
    report_changes(|| async { fetch(&url).await.ok() }, Input::ProxyNodePort, inputs).await
}

pub(crate) fn node_port_url(health_url: &Url, port: u16) -> Url {
    let (host, _) = health_url.authority.rsplit_once(':').unwrap_or_default();
    Url { authority: format!("{host}:{port}"), path: "/healthz".into() }
}

async fn report_changes<T: Clone + PartialEq, F: Future<Output = T>>(
    ask: impl Fn() -> F,
    input: fn(T) -> Input,
    inputs: Inputs,
) -> Infallible {
    let mut reported = None;
    loop {
        let reply = ask().await;
        if reported.as_ref() != Some(&reply) {
            reported = Some(reply.clone());
            inputs.send(input(reply)).await;
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Asks once whether the service proxy is healthy. Only 200 and 503 answer that. Any other status means a wrong URL,
/// which must not fail the node, and is an error.
pub async fn fetch(url: &Url) -> Result<bool, String> {
    let problem = match get_status(url).await {
        Ok(200) => return Ok(true),
        Ok(503) => return Ok(false),
        // Cilium and OVN-Kubernetes have only `/healthz`. That can also fail for reasons that health ports ignore, so
        // only its 200 is taken.
        Ok(404) if url.path == "/livez" => match get_status(&Url { path: "/healthz".into(), ..url.clone() }).await {
            Ok(200) => return Ok(true),
            Ok(status) => format!("status 404, and {status} at /healthz"),
            Err(cause) => cause,
        },
        Ok(status) => format!("status {status}"),
        Err(cause) => cause,
    };
    Err(format!("http://{}{}: {problem}", url.authority, url.path))
}

async fn get_status(url: &Url) -> Result<u16, String> {
    let response = client::get_with(url, HEADERS, TIMEOUT, BODY_MAX).await;
    response.map(|response| response.status().as_u16()).map_err(|error| error.root_cause().to_string())
}
