//! A health port's answer, through hyper.

use std::{future::ready, net::IpAddr};

use hyper::header::{HeaderName, HeaderValue};
use serde_json::json;
use tokio::net::TcpStream;

use super::{Board, NodeHealth, Posted};
use crate::{
    http::{self, Response, Server},
    model::{Family, Port},
    telemetry::Telemetry,
    verdict::response,
};

/// Connections served at once, from handoffs and from listeners each.
const CONNECTIONS: usize = 1024;

#[derive(Clone)]
pub struct HealthServer {
    server: Server,
    pub(super) board: Board,
    pub(super) telemetry: Telemetry,
}

impl HealthServer {
    pub fn new(board: Board, telemetry: Telemetry) -> Self {
        Self { server: Server::new(CONNECTIONS, telemetry.clone()), board, telemetry }
    }

    /// Answers a connection to `port`, whose first bytes may have been `read` already.
    pub(super) fn serve(&self, stream: TcpStream, read: Vec<u8>, port: Port, from: IpAddr) {
        let Self { board, telemetry, .. } = self.clone();
        self.server.serve(stream, read, move |request| {
            let Some(posted) = board.posted(port) else {
                return ready(http::response(503, "text/plain", "this is no longer a health port\n"));
            };
            board.note_probe(port, from);
            if posted.answer.healthy { &telemetry.healthy } else { &telemetry.unhealthy }.inc();
            let verbose = http::has_parameter(&request, "verbose");
            let body =
                if verbose { verbose_body(port, &posted, &board.node()) } else { response::body(&posted.answer) };
            ready(respond(&posted, body))
        });
    }
}

fn respond(posted: &Posted, body: String) -> Response {
    let mut reply = http::response(posted.answer.status(), "application/json", body);
    for (name, value) in response::headers(&posted.answer) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            reply.headers_mut().insert(name, value);
        }
    }
    reply
}

/// Health ports are often open to a wide network, so this has checks and counts, and no name or address.
fn verbose_body(port: Port, posted: &Posted, node: &NodeHealth) -> String {
    let Posted { answer, verdict, remote_endpoints } = posted;
    let body = json!({
        "service": { "namespace": answer.service.namespace(), "name": answer.service.name() },
        "localEndpoints": answer.local_endpoints,
        "serviceProxyHealthy": answer.proxy_healthy,
        "verdict": verdict,
        "weight": answer.weight,
        "ipFamily": Family::of_port(port),
        "remoteEndpoints": remote_endpoints,
        "checks": { "upToDate": node.fresh, "proxyHealthy": node.proxy_healthy, "drained": node.drained },
    });
    format!("{body:#}\n")
}
