//! What a health port says.

use std::{fmt, net::IpAddr};

use serde::Deserialize;

use super::{Key, Memo, Port};

/// The content of the response to a health check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub service: Key,
    /// Whether the status is 200 rather than 503.
    pub healthy: bool,
    pub local_endpoints: u32,
    pub weight: u32,
    pub proxy_healthy: bool,
}

impl Answer {
    pub const WEIGHT_HEADER: &str = "X-Load-Balancing-Endpoint-Weight";

    pub fn status(&self) -> u16 {
        if self.healthy { 200 } else { 503 }
    }

    /// Reads an answer of the service proxy's, or one that an earlier agent rendered.
    pub fn parse(status: u16, weight: Option<&[u8]>, body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            service: Name,
            local_endpoints: u32,
            /// Absent before Kubernetes 1.28, and from some other proxies.
            service_proxy_healthy: Option<bool>,
        }
        #[derive(Deserialize)]
        struct Name {
            namespace: String,
            name: String,
        }

        let Body { service, local_endpoints, service_proxy_healthy } = serde_json::from_slice(body).ok()?;
        let healthy = status == 200;
        Some(Self {
            service: Key::new(&service.namespace, &service.name).ok()?,
            healthy,
            local_endpoints,
            weight: weight.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).unwrap_or(local_endpoints),
            proxy_healthy: service_proxy_healthy.unwrap_or(healthy || local_endpoints == 0),
        })
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unhealthy = if self.proxy_healthy { "" } else { ", proxy unhealthy" };
        write!(f, "{}, localEndpoints {}, weight {}{unhealthy}", self.status(), self.local_endpoints, self.weight)
    }
}

/// What the service proxy's own health port for a Service gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProxyReply {
    Answer(Answer),
    /// Something answered, but not for this Service.
    Foreign,
    /// The connection was refused, or no answer came in time.
    Unreachable,
}

impl fmt::Display for ProxyReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answer(answer) => answer.fmt(f),
            Self::Foreign => f.write_str("an answer for something else"),
            Self::Unreachable => f.write_str("no answer"),
        }
    }
}

/// An answer that the agent gives, and where it gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub port: Port,
    pub answer: Answer,
    /// Load-balancer IPs at which the port is answered, besides the node's own addresses.
    pub ingress: Vec<IpAddr>,
    /// What the next agent needs, besides the answer, to go on giving it.
    pub memo: Memo,
}
