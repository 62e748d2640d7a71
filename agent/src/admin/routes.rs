//! The routes of `--admin-addr` and `--monitor-addr`.

use std::{fmt::Write, sync::Arc, time::Duration};

use bytes::Bytes;
use hyper::{Method, header::HeaderValue};
use serde::Serialize;
use tokio::runtime::Handle;

use super::{
    bulk::{ServiceTrees, SharedPage},
    metrics, released, shadows,
    view::{Sources, View},
};
use crate::{
    http::{self, Request, Response, text},
    model::{Family, Key, ProbeKind},
    source::proxy_ports,
    verdict::{self, Check, Scope, Verdict, probes, release::Leaver},
};

pub const STARTING: &str =
    "starting: reading the manifests, loading the programs, or waiting for another agent to leave the pin directory";
/// The engine takes a step every second. One that has taken none for this long is stuck.
const STUCK: Duration = Duration::from_secs(10);

/// What the admin address and the monitor address share.
pub struct Api {
    pub(super) sources: Sources,
    metrics: SharedPage,
    status: SharedPage,
    services: ServiceTrees,
}

impl Api {
    /// Long listings are written on `listing_thread`.
    pub fn new(sources: Sources, listing_thread: Handle) -> Self {
        Self {
            sources,
            metrics: SharedPage::default(),
            status: SharedPage::default(),
            services: ServiceTrees::new(listing_thread),
        }
    }
}

/// Who can reach an address, which decides what it tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// On the node: everything.
    Operator,
    /// On the network: status codes, verdicts and metrics, and no reasons.
    Monitor,
}

pub async fn route(request: Request, audience: Audience, api: Arc<Api>) -> Response {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = text(405, "only GET and HEAD");
        response.headers_mut().insert("allow", HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let scope = match http::parameter(&request, "scope") {
        None => None,
        Some("node") => Some(Scope::Node),
        Some("cluster") => Some(Scope::Cluster),
        Some(_) => return text(400, "scope is node or cluster"),
    };
    let operator = audience == Audience::Operator;
    let verbose = operator && http::has_parameter(&request, "verbose");
    let path: Vec<_> = request.uri().path().trim_matches('/').split('/').collect();

    let sources = &api.sources;
    let view = || View::take(sources);
    // `None` while the engine has not started.
    let response = match path[..] {
        ["livez"] => Some(readiness(&[liveness(sources)], verbose, operator)),
        ["readyz"] => {
            view().await.map(|view| readiness(&verdict::readiness(view.state(), view.now), verbose, operator))
        }
        ["metrics"] => {
            api.metrics.get(sources, metrics::render).await.map(|body| http::response(200, metrics::CONTENT_TYPE, body))
        }
        ["health", namespace, name] => {
            Some(verdict_response(service_verdict(view().await, namespace, name, scope), operator))
        }
        ["probes", namespace, pod, container, kind] => {
            Some(verdict_response(pod_probe_verdict(view().await, namespace, pod, container, kind), operator))
        }
        ["released"] => Some(released::respond(&request, Leaver::Node, operator, sources).await),
        ["released", namespace, pod] => match Key::long(namespace, pod) {
            Ok(pod) => Some(released::respond(&request, Leaver::Pod(pod), operator, sources).await),
            Err(invalid) => Some(text(400, &invalid.cause)),
        },
        ["shadows", namespace, name] => match Key::new(namespace, name) {
            Ok(key) => view().await.map(|view| shadows::verdict(&view, &key, operator)),
            Err(invalid) => Some(text(404, &invalid.cause)),
        },
        ["v1", "shadows", namespace, name] if operator => match Key::new(namespace, name) {
            Ok(key) => view().await.map(|view| match shadows::tallies(&view, &key) {
                Some(tallies) => json(serde_json::to_string(&tallies).unwrap_or_default()),
                None => shadows::not_compared(&key),
            }),
            Err(invalid) => Some(text(400, &invalid.cause)),
        },
        ["v1", "status"] if operator => api.status.get(sources, |view| pretty(&view.status())).await.map(json),
        ["v1", "services"] if operator => api.services.get(sources, scope).await,
        ["v1", "services", namespace, name] if operator => match Key::new(namespace, name) {
            Ok(key) => explain(view().await, &key, scope).await,
            Err(invalid) => Some(text(400, &invalid.cause)),
        },
        _ => Some(text(404, "no such route")),
    };
    response.unwrap_or_else(|| text(503, if operator { STARTING } else { "not ready" }))
}

fn liveness(sources: &Sources) -> Check {
    let idle = sources.snapshots.latest().map(|snapshot| snapshot.taken_at.elapsed()).unwrap_or_default();
    let outcome = if idle < STUCK { Ok("running".into()) } else { Err(format!("stuck for {}s", idle.as_secs())) };
    Check::new("engine", outcome)
}

/// One line, after a line for each check if those are asked for. An operator gets them unasked when one fails.
fn readiness(checks: &[Check], verbose: bool, operator: bool) -> Response {
    let ready = checks.iter().all(|check| check.ok);
    let mut body = String::new();
    if verbose || (operator && !ready) {
        for Check { name, ok, detail } in checks {
            let mark = if *ok { '+' } else { '-' };
            let _ = writeln!(body, "[{mark}] {name}: {}", detail.replace(char::is_control, " "));
        }
    }
    if ready { text(200, &(body + "ok")) } else { text(503, &(body + "not ready")) }
}

fn service_verdict(view: Option<View>, namespace: &str, name: &str, scope: Option<Scope>) -> Option<(Verdict, String)> {
    let Ok(key) = Key::new(namespace, name) else {
        return Some((Verdict::Neg, "no Service can have that name".into()));
    };
    view.map(|view| verdict::summary(view.state(), &key, scope, view.now))
}

/// Only reads the last result: no request starts a probe.
fn pod_probe_verdict(
    view: Option<View>,
    namespace: &str,
    pod: &str,
    container: &str,
    kind: &str,
) -> Option<(Verdict, String)> {
    let (Ok(pod), Some(kind)) = (Key::long(namespace, pod), ProbeKind::ALL.into_iter().find(|own| own.route() == kind))
    else {
        return Some((Verdict::Neg, "expected /probes/NAMESPACE/POD/CONTAINER/ and readyz, livez or startupz".into()));
    };
    view.map(|view| probes::report(view.state(), &pod, container, kind, view.now))
}

/// A verdict as a status code. There is none while the engine has not started.
fn verdict_response(verdict: Option<(Verdict, String)>, operator: bool) -> Response {
    let (verdict, reason) = verdict.unwrap_or_else(|| (Verdict::Fail, STARTING.into()));
    let word = verdict.word();
    let body = if operator { format!("{word}: {}", reason.replace(char::is_control, " ")) } else { word.into() };
    let mut response = text(verdict.status(), &body);
    response.headers_mut().insert("x-nodepulse-verdict", HeaderValue::from_static(word));
    response
}

async fn explain(view: Option<View>, key: &Key, scope: Option<Scope>) -> Option<Response> {
    let view = view?;
    let mut explanation = view.explain(key, scope);
    if view.state().settings.is_beside_proxy() {
        for detail in &mut explanation.ports {
            let family = Family::from(detail.status.ip_family);
            let addresses = view.state().proxy_addresses(family);
            let reply = proxy_ports::ask(key, family.port(detail.status.port), &addresses).await;
            detail.proxy = Some(reply.to_string());
        }
    }
    explanation.leaving = released::leaving(&view, key).await;
    Some(json(pretty(&explanation)))
}

fn pretty(value: &impl Serialize) -> String {
    // Only a map with keys that are not text could fail, and there is none.
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}

fn json(body: impl Into<Bytes>) -> Response {
    http::response(200, "application/json", body)
}
