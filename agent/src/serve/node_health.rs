//! The node-level `/healthz` and `/livez` of kube-proxy, which load balancers use for the Cluster policy.

use std::{convert::Infallible, future::ready, time::SystemTime};

use serde_json::json;
use tokio::net::TcpListener;

use super::{Board, NodeHealth};
use crate::{
    http::{self, Response, Server},
    telemetry::Telemetry,
};

pub async fn run(listener: TcpListener, board: Board, telemetry: Telemetry) -> Infallible {
    let server = Server::new(1024, telemetry);
    loop {
        let (stream, _) = http::accept(&listener).await;
        let board = board.clone();
        server.serve(stream, Vec::new(), move |request| ready(respond(request.uri().path(), &board.node())));
    }
}

fn respond(path: &str, node: &NodeHealth) -> Response {
    let healthy = node.serving && node.proxy_healthy;
    let now = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
    let mut body = json!({ "lastUpdated": now, "currentTime": now, "healthy": healthy });
    let eligible = match path {
        "/livez" => true,
        "/healthz" => {
            let eligible = !node.leaving && !node.drained;
            body["nodeEligible"] = eligible.into();
            eligible
        }
        _ => return http::response(404, "text/plain", "try /healthz or /livez\n"),
    };
    http::response(if healthy && eligible { 200 } else { 503 }, "application/json", body.to_string())
}
