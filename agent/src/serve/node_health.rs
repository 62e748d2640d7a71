//! The node-level `/healthz` and `/livez` of kube-proxy, which load balancers use for the Cluster policy.

use std::{
    convert::Infallible,
    time::{Instant, SystemTime},
};

use serde_json::{Value, json};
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
    let (snapshot, answer) = snapshots.wait_for_some(answer).await;
    let now = SystemTime::now();
    let updated = snapshot.state.updated_at.and_then(|at| now.checked_sub(at.elapsed()));
    match status_and_body(request.uri().path(), answer, updated.unwrap_or(SystemTime::UNIX_EPOCH), now) {
        Some((status, body)) => http::response(status, "application/json", body.to_string()),
        None => http::response(404, "text/plain", "try /healthz or /livez\n"),
    }
}

/// `None` for a path that kube-proxy does not serve.
fn status_and_body(path: &str, answer: NodeAnswer, updated: SystemTime, now: SystemTime) -> Option<(u16, Value)> {
    let NodeAnswer { healthy, eligible } = answer;
    // The formatter panics on a time before 1970.
    let format = |time: SystemTime| humantime::format_rfc3339_nanos(time.max(SystemTime::UNIX_EPOCH)).to_string();
    let mut body = json!({ "lastUpdated": format(updated), "currentTime": format(now), "healthy": healthy });
    let passes = match path {
        "/livez" => healthy,
        "/healthz" => {
            body["nodeEligible"] = eligible.into();
            healthy && eligible
        }
        _ => return None,
    };
    Some((if passes { 200 } else { 503 }, body))
}

/// `None` while there is nothing true to say. A healthy answer holds only within the lease.
fn answer(snapshot: &Snapshot) -> Option<NodeAnswer> {
    let answer = NodeAssessment::new(&snapshot.state, Instant::now()).answer(&snapshot.state)?;
    (!answer.healthy || snapshot.is_within_lease()).then_some(answer)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_node_that_is_not_eligible_fails_healthz_alone() {
        let statuses = |healthy, eligible| {
            ["/livez", "/healthz", "/"].map(|path| {
                let response =
                    status_and_body(path, NodeAnswer { healthy, eligible }, SystemTime::now(), SystemTime::now());
                response.map(|(status, _)| status)
            })
        };
        assert_eq!(statuses(true, true), [Some(200), Some(200), None]);
        assert_eq!(statuses(true, false), [Some(200), Some(503), None]);
        assert_eq!(statuses(false, true), [Some(503), Some(503), None]);
    }

    #[test]
    fn the_body_has_kube_proxys_keys_even_with_a_clock_before_1970() {
        let (before, after) =
            (SystemTime::UNIX_EPOCH - Duration::from_secs(1), SystemTime::UNIX_EPOCH + Duration::from_secs(1));
        let (_, body) =
            status_and_body("/healthz", NodeAnswer { healthy: true, eligible: false }, before, after).unwrap();
        let expected = json!({
            "lastUpdated": "1970-01-01T00:00:00.000000000Z", "currentTime": "1970-01-01T00:00:01.000000000Z",
            "healthy": true, "nodeEligible": false,
        });
        assert_eq!(body, expected);
    }
}
