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

/// Only 200 and 503 are a proxy's word. Any other status means a wrong URL, which must not fail the node.
pub async fn fetch(url: &Url) -> Result<bool, String> {
    let outcome = match client::get(url, Duration::from_secs(2), 64 * 1024).await {
        Ok(response) if response.status() == 200 => return Ok(true),
        Ok(response) if response.status() == 503 => return Ok(false),
        Ok(response) => format!("status {}", response.status().as_u16()),
        Err(error) => error.root_cause().to_string(),
    };
    Err(format!("http://{}{}: {outcome}", url.authority, url.path))
}
