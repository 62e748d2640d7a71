//! `Accepted`, `ResolvedRefs` and `PartiallyInvalid` on the routes that ask for mirroring.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use hyper::StatusCode;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Client, Resource,
    api::{DynamicObject, Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    model::gateway::{Condition, ConditionKind, ConditionStatus, Objection, Parent, Route},
    source::{
        Stamped,
        backoff::Backoff,
        gateway,
        request::{self, ApiError},
    },
    state::{Settings, State},
    verdict::mirror::admission,
};

const CONTROLLER: &str = "nodepulse.io/mirror";
/// How long a write that has failed waits to be tried again.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub async fn run(client: Client, mut inputs: mpsc::Receiver<Stamped>) -> Infallible {
    let mut state = State::new(Settings::default());
    let mut batch = Vec::new();
    // When the statuses must be written next. `None` while they are up to date.
    let mut due_at = None;
    loop {
        let _ = timeout(RETRY_AFTER, inputs.recv_many(&mut batch, 256)).await;
        for (arrived_at, input) in batch.drain(..) {
            if state.update([input], arrived_at).plans {
                due_at = Some(arrived_at);
            }
        }
        // With stale Services, a backend could be reported missing that is not.
        let is_current = !state.is_stale() && state.mirroring.gateway_freshness().is_current();
        if is_current && due_at.is_some_and(|at| at <= Instant::now()) {
            due_at = write_all(&client, &state).await;
        }
    }
}

/// Writes the status of every route that needs another. Says when to try again if a write has failed.
async fn write_all(client: &Client, state: &State) -> Option<Instant> {
    let mut retry_at = None;
    for route in &state.mirroring.gateway().routes {
        let parents = parents(state, route);
        if parents != route.status
            && let Err(failure) = write(client, route, parents).await
        {
            warn!(kind = %route.kind, route = %route.key, cause = failure.cause, "cannot write a route's status; retrying");
            // An API server that asks for a pause is not sent the other routes meanwhile.
            if failure.retry_after.is_some() {
                sleep(failure.retry_delay(&mut Backoff::new(Duration::from_secs(1), RETRY_AFTER))).await;
                return Some(Instant::now());
            }
            retry_at = Some(Instant::now() + RETRY_AFTER);
        }
    }
    retry_at
}

/// The route's `status.parents` with our entries brought up to date, and every entry where it was.
fn parents(state: &State, route: &Route) -> Vec<Value> {
    let is_ours = |entry: &Value| entry["controllerName"] == CONTROLLER;
    let mut unwritten: Vec<_> = route.parents.iter().collect();
    let mut entries = Vec::new();
    for old in &route.status {
        if !is_ours(old) {
            entries.push(old.clone());
        } else if let Some(at) = unwritten.iter().position(|parent| parent.reference == old["parentRef"]) {
            let parent = unwritten.remove(at);
            entries.push(entry(route, &parent.reference, conditions(state, route, parent), old));
        }
    }
    for parent in unwritten {
        entries.push(entry(route, &parent.reference, conditions(state, route, parent), &Value::Null));
    }
    // A route that has lost its label or its parents may get them back.
    if route.parents.is_empty()
        && let Some(old) = route.status.iter().find(|entry| is_ours(entry))
        && let Some(mark) = lost_rate_mark(state, route)
    {
        entries.push(entry(route, &old["parentRef"], vec![mark], old));
    }
    entries
}

/// An entry of `status.parents`. A condition keeps its time from the `old` entry unless its status has changed.
fn entry(route: &Route, parent_ref: &Value, mut conditions: Vec<Condition>, old: &Value) -> Value {
    for condition in &mut conditions {
        let unchanged = Condition::all_in(old).find(|old| old.kind == condition.kind && old.status == condition.status);
        condition.last_transition_time =
            unchanged.map_or_else(|| json!(Time(Timestamp::now())), |old| old.last_transition_time);
        condition.observed_generation = route.generation;
    }
    json!({ "parentRef": parent_ref, "controllerName": CONTROLLER, "conditions": conditions })
}

fn conditions(state: &State, route: &Route, parent: &Parent) -> Vec<Condition> {
    let rules = admission::accept(state, route, parent);
    let refusals: Vec<_> =
        rules.iter().copied().flatten().flat_map(|rule| &rule.refusal).map(ToString::to_string).collect();
    // The Gateway API prescribes how this message starts.
    let message = format!("Dropped Rule(s), which mirror nothing: {}", refusals.join("; "));
    let partly = (!refusals.is_empty()).then(|| holds(ConditionKind::PartiallyInvalid, "UnsupportedValue", &message));
    let accepted = match rules {
        Ok(_) => {
            let warning = admission::mesh_warning(state, route, parent).map(|text| format!("; warning: {text}"));
            let message = format!("requests are mirrored by a passive tap{}", warning.unwrap_or_default());
            holds(ConditionKind::Accepted, "Accepted", &message)
        }
        Err(objection) => fails(ConditionKind::Accepted, objection),
    };
    let resolved = match admission::unresolved(state, route) {
        None => holds(ConditionKind::ResolvedRefs, "ResolvedRefs", "no mirror's backend is missing"),
        Some(objection) => fails(ConditionKind::ResolvedRefs, objection),
    };
    [accepted, resolved].into_iter().chain(partly).chain(lost_rate_mark(state, route)).collect()
}

/// The mark is a condition of its own, so that no other objection to the route displaces it.
fn lost_rate_mark(state: &State, route: &Route) -> Option<Condition> {
    admission::has_lost_rate(state, route)
        .then(|| holds(ConditionKind::RateDropped, "StoredUnderOldCRD", &admission::lost_rate_message(route)))
}

fn holds(kind: ConditionKind, reason: &str, message: &str) -> Condition {
    let status = ConditionStatus::True;
    Condition { kind, status, reason: reason.into(), message: message.into(), ..Condition::default() }
}

fn fails(kind: ConditionKind, Objection { reason, message }: Objection) -> Condition {
    Condition { kind, status: ConditionStatus::False, reason: reason.into(), message, ..Condition::default() }
}

/// Writes a route's `status.parents`. The resource version in the patch keeps this from undoing another controller's
/// write.
async fn write(client: &Client, route: &Route, parents: Vec<Value>) -> Result<(), ApiError> {
    let patch = json!({ "metadata": { "resourceVersion": route.resource_version }, "status": { "parents": parents } });
    for version in gateway::KNOWN_VERSIONS {
        let routes =
            DynamicObject::url_path(&gateway::resource(route.kind.name(), version), Some(route.key.namespace()));
        let request = Request::new(routes).patch_subresource(
            "status",
            route.key.name(),
            &PatchParams::default(),
            &Patch::Merge(&patch),
        );
        match request::send(client, request.map_err(ApiError::caused_by)?).await {
            Ok(_) => info!(kind = %route.kind, route = %route.key, "wrote a route's status"),
            // The version is not served, or else the watch is about to bring the route's end.
            Err(failure) if failure.is(StatusCode::NOT_FOUND) => continue,
            // The watch is about to bring the newer route.
            Err(failure) if failure.is(StatusCode::CONFLICT) => {}
            Err(failure) => return Err(failure),
        }
        break;
    }
    Ok(())
}
