//! The node-level `/healthz` and `/livez` through hyper: at the listener of a standalone agent, and after a handoff.

use std::time::{Instant, SystemTime};

use nodepulse_common::wire::request::NodePath;

use crate::{
    http::{self, Request, Response},
    model::NodeAnswer,
    snapshot::{Snapshot, Snapshots},
    verdict::{NodeAssessment, NodePortAssessment, response},
};

pub(super) fn path(request: &Request) -> Option<NodePath> {
    match request.uri().path() {
        "/healthz" => Some(NodePath::Healthz),
        "/livez" => Some(NodePath::Livez),
        _ => None,
    }
}

/// A request that comes before there is a true answer waits for one.
pub(super) async fn respond(path: NodePath, mut snapshots: Snapshots) -> Response {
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
