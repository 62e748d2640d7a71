//! The node-level `/healthz` and `/livez` through hyper: at the listener of a standalone agent, and after a handoff.

use std::{
    convert::Infallible,
    time::{Instant, SystemTime},
};

use nodepulse_common::wire::request::NodePath;
use tokio::net::TcpListener;

use crate::{
    http::{self, Request, Response, Server},
    model::NodeAnswer,
    snapshot::{Snapshot, Snapshots},
    telemetry::Telemetry,
    verdict::{NodeAssessment, NodePortAssessment, response},
};

pub async fn run(listener: TcpListener, snapshots: Snapshots, telemetry: Telemetry) -> Infallible {
    let server = Server::new(1024, telemetry);
    loop {
        let (stream, _) = http::accept(&listener).await;
        let snapshots = snapshots.clone();
        server.serve(stream, Vec::new(), move |request| respond(request, snapshots.clone()));
    }
}

/// A request that comes before there is a true answer waits for one.
pub(super) async fn respond(request: Request, mut snapshots: Snapshots) -> Response {
    let path = match request.uri().path() {
        "/healthz" => NodePath::Healthz,
        "/livez" => NodePath::Livez,
        _ => return http::response(404, "text/plain", "try /healthz or /livez\n"),
    };
    let (_, answer) = snapshots.wait_for_some(answer).await;
    http::response(answer.status(path), "application/json", response::node_body(&answer, path, SystemTime::now()))
}

/// `None` while there is nothing true to say. A healthy answer holds only within the lease.
fn answer(snapshot: &Snapshot) -> Option<NodeAnswer> {
    let now = Instant::now();
    let node = NodeAssessment::new(&snapshot.state, now);
    let answer = NodePortAssessment::new(&snapshot.state, &node, now)?.answer?;
    (!answer.healthy || snapshot.is_within_lease()).then_some(answer)
}
