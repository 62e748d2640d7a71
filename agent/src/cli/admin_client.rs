//! Asking a running agent, at `--admin-addr`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::Args;
use serde::de::DeserializeOwned;

use super::values::socket_address;
use crate::{
    admin::STARTING,
    http::client::{self, Url},
    model::quoted,
};

#[derive(Args)]
pub struct Admin {
    /// The address of the agent's admin API
    #[arg(long, env = "NODEPULSE_ADMIN_ADDR", value_name = "ADDR", default_value = "127.0.0.1:10290", value_parser = socket_address)]
    pub admin_addr: SocketAddr,
}

impl Admin {
    pub async fn get(&self, path: &str, timeout: Duration) -> anyhow::Result<hyper::Response<Bytes>> {
        let url = Url { authority: self.admin_addr.to_string(), path: path.into() };
        let response = client::get(&url, timeout, 64 << 20).await;
        response.with_context(|| format!("no agent answers at {} (--admin-addr)", self.admin_addr))
    }

    /// `None` if no agent answers.
    pub async fn status_of(&self, path: &str) -> Option<u16> {
        Some(self.get(path, Duration::from_secs(2)).await.ok()?.status().as_u16())
    }

    pub async fn is_starting(&self) -> bool {
        self.get("/readyz", Duration::from_secs(2))
            .await
            .is_ok_and(|response| response.body().starts_with(STARTING.as_bytes()))
    }

    /// Fetches one of the agent's JSON routes.
    pub async fn fetch<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let (response, address) = (self.get(path, Duration::from_secs(10)).await?, self.admin_addr);
        let (status, body) = (response.status(), response.body());
        ensure!(status == 200, "the agent at {address} says: {}", quoted(String::from_utf8_lossy(body).trim()));
        serde_json::from_slice(body)
            .with_context(|| format!("what answers at {address} is not this version of the agent"))
    }
}
