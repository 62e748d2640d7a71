//! The routes of `--admin-addr` and `--monitor-addr`.

use std::{fmt::Write, time::Instant};

use hyper::{Method, header::HeaderValue};
use serde::Serialize;

use super::metrics;
use crate::{
    engine::{Engine, Handle},
    http::{self, Request, Response},
    model::{Key, ProbeKind},
    source::proxy_ports,
    state::Mode,
    verdict::{Check, Scope, Verdict, probes},
};

const STARTING: &str = "starting: loading the programs, or waiting for another agent to leave the pin directory";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// On the node: everything.
    Operator,
    /// On the network: status codes, verdicts and metrics, and no reasons.
    Monitor,
}

pub async fn route(request: Request, audience: Audience, engine: Handle) -> Response {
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

    let response = match path[..] {
        // An engine that is stuck never replies, and the prober's own timeout tells.
        ["livez"] => {
            engine.ask(|_| ()).await;
            Some(readiness(&[Check::new("engine", Ok("running".into()))], verbose, operator))
        }
        ["readyz"] => engine.ask(Engine::checks).await.map(|checks| readiness(&checks, verbose, operator)),
        ["metrics"] => engine.ask(metrics::render).await.map(|body| http::response(200, metrics::CONTENT_TYPE, body)),
        ["health", namespace, name] => Some(verdict(health(&engine, namespace, name, scope).await, operator)),
        ["probes", namespace, pod, container, kind] => {
            Some(verdict(probe(&engine, namespace, pod, container, kind).await, operator))
        }
        ["v1", "status"] if operator => engine.ask(Engine::status).await.map(|status| json(&status)),
        ["v1", "services"] if operator => {
            let explain_all =
                move |engine: &Engine| engine.keys().iter().map(|key| engine.explain(key, scope)).collect::<Vec<_>>();
            engine.ask(explain_all).await.map(|all| json(&all))
        }
        ["v1", "services", namespace, name] if operator => match Key::new(namespace, name) {
            Ok(key) => explain(&engine, key, scope).await,
            Err(invalid) => Some(text(400, &invalid.cause)),
        },
        _ => Some(text(404, "no such route")),
    };
    response.unwrap_or_else(|| text(503, if operator { STARTING } else { "not ready" }))
}

/// One line, or a line for each check. An operator gets those unasked when one fails.
fn readiness(checks: &[Check], verbose: bool, operator: bool) -> Response {
    let ready = checks.iter().all(|check| check.ok);
    let mut body = String::new();
    for Check { name, ok, detail } in checks.iter().filter(|_| verbose || operator && !ready) {
        let _ = writeln!(body, "[{}] {name}: {}", if *ok { '+' } else { '-' }, detail.replace(char::is_control, " "));
    }
    text(if ready { 200 } else { 503 }, &(body + if ready { "ok" } else { "not ready" }))
}

async fn health(engine: &Handle, namespace: &str, name: &str, scope: Option<Scope>) -> Option<(Verdict, String)> {
    let Ok(key) = Key::new(namespace, name) else {
        return Some((Verdict::Neg, "no Service can have that name".into()));
    };
    engine.ask(move |engine| engine.decide(&key, scope).tree).await.map(|tree| (tree.verdict, tree.reason))
}

/// Only reads the last result: no request starts a probe.
async fn probe(engine: &Handle, namespace: &str, pod: &str, container: &str, kind: &str) -> Option<(Verdict, String)> {
    let (Ok(pod), Some(kind)) = (Key::long(namespace, pod), ProbeKind::ALL.into_iter().find(|own| own.route() == kind))
    else {
        return Some((Verdict::Neg, "expected /probes/NAMESPACE/POD/CONTAINER/ and readyz, livez or startupz".into()));
    };
    let container = container.to_owned();
    engine.ask(move |engine| probes::report(engine.state(), &pod, &container, kind, Instant::now())).await
}

/// A verdict as a status code. There is none while the engine has not started.
fn verdict(judged: Option<(Verdict, String)>, operator: bool) -> Response {
    let (verdict, reason) = judged.unwrap_or_else(|| (Verdict::Fail, STARTING.into()));
    let word = verdict.word();
    let body = if operator { format!("{word}: {}", reason.replace(char::is_control, " ")) } else { word.into() };
    let mut response = text(verdict.status(), &body);
    response.headers_mut().insert("x-nodepulse-verdict", HeaderValue::from_static(word));
    response
}

async fn explain(engine: &Handle, key: Key, scope: Option<Scope>) -> Option<Response> {
    let service = key.clone();
    let view = move |engine: &Engine| {
        let (explanation, state) = (engine.explain(&service, scope), engine.state());
        let beside_proxy = explanation.ports.iter().filter(|_| state.settings.mode == Mode::BesideProxy);
        let addresses: Vec<_> = beside_proxy.map(|port| state.proxy_addresses(port.status.ip_family)).collect();
        (explanation, addresses)
    };
    let (mut explanation, addresses) = engine.ask(view).await?;
    for (detail, addresses) in explanation.ports.iter_mut().zip(addresses) {
        let port = detail.status.ip_family.port(detail.status.port);
        detail.proxy = Some(proxy_ports::ask(&key, port, &addresses).await.to_string());
    }
    Some(json(&explanation))
}

fn text(status: u16, body: &str) -> Response {
    http::response(status, "text/plain; charset=utf-8", format!("{body}\n"))
}

fn json(value: &impl Serialize) -> Response {
    match serde_json::to_string_pretty(value) {
        Ok(body) => http::response(200, "application/json", body + "\n"),
        Err(error) => text(500, &error.to_string()),
    }
}
