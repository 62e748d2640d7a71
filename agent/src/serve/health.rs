//! A health port's answer, through hyper.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Instant};

use hyper::header::{HeaderName, HeaderValue};
use nodepulse_common::wire::request::NodePath;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use super::{TrafficLog, node_health};
use crate::{
    http::{self, Request, Response, Server},
    model::{Answer, Family, Port},
    snapshot::Snapshots,
    state::State,
    telemetry::Telemetry,
    verdict::{self, PortDecision, response},
};

/// The most connections that are served at once. Handoffs, listeners and the node-level port each have this many.
const CONNECTIONS: usize = 1024;

#[derive(Clone)]
pub struct HealthServer {
    server: Server,
    snapshots: Snapshots,
    traffic: TrafficLog,
    pub(super) telemetry: Arc<Telemetry>,
}

impl HealthServer {
    pub fn new(snapshots: Snapshots, traffic: TrafficLog, telemetry: Telemetry) -> Self {
        Self { server: Server::new(CONNECTIONS, telemetry.clone()), snapshots, traffic, telemetry: Arc::new(telemetry) }
    }

    /// Serves the node-level port of a standalone agent, whose listener takes both families.
    pub async fn serve_node_port(self, listener: TcpListener, number: u16) -> Infallible {
        loop {
            let (stream, peer) = http::accept(&listener).await;
            let (this, from) = (self.clone(), peer.ip().to_canonical());
            self.server.serve(stream, Vec::new(), move |request| {
                let this = this.clone();
                async move { this.respond_for_node(&request, Family::of(from).port(number), from).await }
            });
        }
    }

    /// Answers a connection to `port`, whose first bytes may have been `read` already.
    pub(super) fn serve(&self, stream: TcpStream, read: Vec<u8>, port: Port, from: IpAddr) {
        let this = self.clone();
        self.server.serve(stream, read, move |request| {
            let this = this.clone();
            async move {
                if this.is_node_port(port) {
                    return this.respond_for_node(&request, port, from).await;
                }
                this.respond(port, from, http::has_parameter(&request, "verbose"))
            }
        });
    }

    /// Whether a port is the node-level one, and no Service's.
    pub(super) fn is_node_port(&self, port: Port) -> bool {
        self.snapshots.latest().is_some_and(|snapshot| {
            snapshot.state.settings.node_health_port == Some(port.number) && !snapshot.ports.contains_key(&port)
        })
    }

    async fn respond_for_node(&self, request: &Request, port: Port, from: IpAddr) -> Response {
        let Some(path) = node_health::path(request) else {
            return http::response(404, "text/plain", "try /healthz or /livez\n");
        };
        let response = node_health::respond(path, self.snapshots.clone()).await;
        if path == NodePath::Healthz {
            self.traffic.note_prober(port, from, response.status().is_success());
        }
        response
    }

    fn respond(&self, port: Port, from: IpAddr, verbose: bool) -> Response {
        let Some(snapshot) = self.snapshots.latest().filter(|snapshot| snapshot.is_within_lease()) else {
            return http::response(503, "text/plain", "the agent's lease has ended\n");
        };
        let Some(decision) = snapshot.ports.get(&port) else {
            return http::response(503, "text/plain", "this is no longer a health port\n");
        };
        let answer = &decision.offer.answer;
        self.traffic.note_health_check(&answer.service, port, from);
        self.traffic.note_prober(port, from, answer.healthy);
        let answered = if answer.healthy { &self.telemetry.healthy } else { &self.telemetry.unhealthy };
        answered.inc();
        with_headers(answer, if verbose { verbose_body(decision, &snapshot.state) } else { response::body(answer) })
    }
}

fn with_headers(answer: &Answer, body: String) -> Response {
    let mut reply = http::response(answer.status(), "application/json", body);
    for (name, value) in response::headers(answer) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            reply.headers_mut().insert(name, value);
        }
    }
    reply
}

/// The body for `?verbose`. Health ports are often open to a wide network, so it has checks and counts, and no
/// name or address of a pod or a node.
fn verbose_body(decision: &PortDecision, state: &State) -> String {
    let (offer, answer) = (&decision.offer, &decision.offer.answer);
    let body = json!({
        "service": { "namespace": answer.service.namespace(), "name": answer.service.name() },
        "localEndpoints": answer.local_endpoints,
        "serviceProxyHealthy": answer.proxy_healthy,
        "verdict": decision.verdict,
        "weight": answer.weight,
        "ipFamily": Family::of_port(offer.port),
        "remoteEndpoints": decision.remote_endpoints,
        "checks": {
            "upToDate": !state.is_stale(),
            "proxyHealthy": verdict::proxy_healthy(state, Instant::now()) == Some(true),
            "drained": offer.memo.drained != 0,
        },
    });
    format!("{body:#}\n")
}
