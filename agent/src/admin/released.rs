//! `/released`: whether the load balancers have let go of a pod or of the node.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hyper::header::HeaderValue;
use nodepulse_api::{Leaving, Release, ReleaseState, parse_duration};
use tokio::time::timeout;

use super::view::{Sources, View};
use crate::{
    http::{self, Request, Response},
    model::Key,
    verdict::release::{self, Awaited, Leaver},
};

/// The server cannot tell a client that has gone from one that has only closed its half, so it holds on for both.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// How long one round of observations may take, with its turn.
const ROUND_TIMEOUT: Duration = Duration::from_secs(4);

/// Answers once the leaver is released, or the time of `?wait` is over.
pub(super) async fn respond(request: &Request, leaver: Leaver, with_reasons: bool, sources: &Sources) -> Response {
    let wait = http::parameter(request, "wait").map_or(Some(Duration::ZERO), parse_duration);
    let Some(wait) = wait.filter(|wait| *wait <= LONGEST_WAIT) else {
        return http::text(400, "wait is a duration of up to 2m, such as 30s");
    };
    let until = Instant::now() + wait;
    let mut release = ask(sources, leaver.clone()).await;
    while release.state != ReleaseState::Released {
        http::keep_open(request);
        let next = async {
            // An agent that is starting answers at once.
            tokio::time::sleep(Duration::from_millis(50)).await;
            ask(sources, leaver.clone()).await
        };
        let Ok(next) = tokio::time::timeout_at(until.into(), next).await else { break };
        release = next;
    }

    if !with_reasons {
        release.awaited.clear();
    }
    let mut response = http::text(if release.state == ReleaseState::Released { 200 } else { 503 }, &release.body());
    response.headers_mut().insert(Release::HEADER, HeaderValue::from_static(release.state.word()));
    response
}

/// How far each of those has come that are on their way out of a Service.
pub(super) async fn leaving(view: &View, service: &Key) -> Vec<Leaving> {
    let Some(service) = view.state().objects.service(service) else { return Vec::new() };
    let progress =
        |leaver: Leaver| async { Leaving { name: leaver.to_string(), release: ask(&view.sources, leaver).await } };
    join_all(release::leavers(view.state(), service, view.now).into_iter().map(progress)).await
}

async fn ask(sources: &Sources, leaver: Leaver) -> Release {
    let mut release = None;
    if sources.snapshots.latest().is_some() {
        release = timeout(ROUND_TIMEOUT, sources.releases.ask(leaver)).await.ok().flatten();
    }
    release.unwrap_or_else(|| release::in_words(&[Awaited::AgentBlind]))
}
