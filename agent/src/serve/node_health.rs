//! The node-level `/healthz` and `/livez` of kube-proxy, which load balancers use for the Cluster policy.

use std::{
    convert::Infallible,
    time::{Instant, SystemTime},
};

use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    http::{self, Request, Response, Server},
    snapshot::{Snapshot, Snapshots},
    telemetry::Telemetry,
    verdict::{NodeAnswer, NodeAssessment},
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
async fn respond(request: Request, mut snapshots: Snapshots) -> Response {
    let (snapshot, NodeAnswer { healthy, eligible }) = snapshots.wait_for_some(answer).await;
    let now = SystemTime::now();
    let updated =
        snapshot.state.updated_at.and_then(|at| now.checked_sub(at.elapsed())).unwrap_or(SystemTime::UNIX_EPOCH);
    let [updated, now] =
        [updated, now].map(|time| humantime::format_rfc3339_nanos(time.max(SystemTime::UNIX_EPOCH)).to_string());
    let mut body = json!({ "lastUpdated": updated, "currentTime": now, "healthy": healthy });
    let passes = match request.uri().path() {
        "/livez" => healthy,
        "/healthz" => {
            body["nodeEligible"] = eligible.into();
            healthy && eligible
        }
        _ => return http::response(404, "text/plain", "try /healthz or /livez\n"),
    };
    http::response(if passes { 200 } else { 503 }, "application/json", body.to_string())
}

fn answer(snapshot: &Snapshot) -> Option<NodeAnswer> {
    let answer = NodeAssessment::new(&snapshot.state, Instant::now()).answer(&snapshot.state)?;
    (!answer.healthy || snapshot.is_within_lease()).then_some(answer)
}
