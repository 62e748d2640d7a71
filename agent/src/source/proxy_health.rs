//! The service proxy's own opinion of its health.

use std::{convert::Infallible, time::Duration};

use super::Inputs;
use crate::{
    http::client::{self, Url},
    model::Input,
};

const PERIOD: Duration = Duration::from_secs(1);

pub async fn watch(url: Url, inputs: Inputs) -> Infallible {
    let mut last = None;
    loop {
        let health = fetch(&url).await;
        if last.as_ref() != Some(&health) {
            last = Some(health.clone());
            inputs.send(Input::ProxyHealth(health)).await;
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Cilium otherwise calls itself unhealthy without the API server, which would fail every node at once.
const HEADERS: &[(&str, &str)] = &[("Require-K8s-Connectivity", "false")];

/// Only 200 and 503 are a proxy's word. Any other status means a wrong URL, which must not fail the node.
pub async fn fetch(url: &Url) -> Result<bool, String> {
    let outcome = match status(url).await {
        Ok(200) => return Ok(true),
        Ok(503) => return Ok(false),
        // Cilium and OVN-Kubernetes have only `/healthz`. That can also fail for reasons that health ports ignore, so
        // only its 200 is taken.
        Ok(404) if url.path == "/livez" => match status(&Url { path: "/healthz".into(), ..url.clone() }).await {
            Ok(200) => return Ok(true),
            Ok(status) => format!("status 404, and {status} at /healthz"),
            Err(cause) => cause,
        },
        Ok(status) => format!("status {status}"),
        Err(cause) => cause,
    };
    Err(format!("http://{}{}: {outcome}", url.authority, url.path))
}

async fn status(url: &Url) -> Result<u16, String> {
    let response = client::get_with(url, HEADERS, Duration::from_secs(2), 64 * 1024).await;
    response.map(|response| response.status().as_u16()).map_err(|error| error.root_cause().to_string())
}
