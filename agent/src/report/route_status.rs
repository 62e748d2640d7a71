//! `Accepted` and `ResolvedRefs` on the HTTPRoutes that ask for mirroring.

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
    model::gateway::{Objection, Parent, Route},
    source::{
        Backoff, Stamped, gateway,
        request::{self, Failure},
    },
    state::{Settings, State},
    verdict::mirror::admission,
};

const CONTROLLER: &str = "nodepulse.io/mirror";
/// How long a write that failed waits.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(client: Client, mut inputs: mpsc::Receiver<Stamped>) -> Infallible {
    let (mut state, mut batch) = (State::new(Settings::default()), Vec::new());
    let mut retry_at = None;
    loop {
        let _ = timeout(PATIENCE, inputs.recv_many(&mut batch, 256)).await;
        batch.drain(..).for_each(|(at, input)| state.apply(input, at));
        // No verdicts are decided here, and the keys would pile up.
        state.take_dirty();
        // With an old picture of the Services, a backend could be reported missing that is not.
        if state.is_stale()
            || state.gateway_lost.is_some()
            || !state.take_replan() && retry_at.is_none_or(|at| Instant::now() < at)
        {
            continue;
        }
        retry_at = None;
        for route in &state.gateway.routes {
            let parents = parents(&state, route);
            if parents != route.status
                && let Err(failure) = write(&client, route, parents).await
            {
                warn!(route = %route.key, cause = failure.cause, "cannot write a route's status; retrying");
                retry_at = Some(Instant::now() + PATIENCE);
                // An API server that asks for a pause is not sent the other routes meanwhile.
                if failure.retry_after.is_some() {
                    sleep(failure.wait(&mut Backoff::new(Duration::from_secs(1), PATIENCE))).await;
                    retry_at = Some(Instant::now());
                    break;
                }
            }
        }
    }
}

/// The route's `status.parents` with our entries brought up to date, and every entry where it was.
fn parents(state: &State, route: &Route) -> Vec<Value> {
    let mut unwritten: Vec<_> = route.parents.iter().collect();
    let mut entries = Vec::new();
    for old in &route.status {
        if old["controllerName"] != CONTROLLER {
            entries.push(old.clone());
        } else if let Some(at) = unwritten.iter().position(|parent| parent.reference == old["parentRef"]) {
            entries.push(entry(state, route, unwritten.remove(at), old));
        }
    }
    entries.extend(unwritten.into_iter().map(|parent| entry(state, route, parent, &Value::Null)));
    // A route that has lost its label or its parents may get them back.
    if route.parents.is_empty()
        && let Some(old) = route.status.iter().find(|old| old["controllerName"] == CONTROLLER)
        && let Some(mark) = lost_rate_mark(state, route, old)
    {
        entries.push(json!({ "parentRef": old["parentRef"], "controllerName": CONTROLLER, "conditions": [mark] }));
    }
    entries
}

fn entry(state: &State, route: &Route, parent: &Parent, old: &Value) -> Value {
    let unless = |kind, objection, fine: &str| match objection {
        Some(Objection { reason, message }) => condition(route, old, kind, "False", reason, &message),
        None => condition(route, old, kind, "True", kind, fine),
    };
    let warning = admission::mesh_warning(state, route, parent).map(|text| format!("; warning: {text}"));
    let accepted = format!("requests are mirrored by a passive tap{}", warning.unwrap_or_default());
    let mut conditions = vec![
        unless("Accepted", admission::accept(state, route, parent).err(), &accepted),
        unless("ResolvedRefs", admission::unresolved(state, route), "no mirror's backend is missing"),
    ];
    conditions.extend(lost_rate_mark(state, route, old));
    json!({ "parentRef": parent.reference, "controllerName": CONTROLLER, "conditions": conditions })
}

/// The mark is a condition of its own, so that no other objection to the route displaces it.
fn lost_rate_mark(state: &State, route: &Route, old: &Value) -> Option<Value> {
    admission::has_lost_rate(state, route)
        .then(|| condition(route, old, admission::RATE_DROPPED, "True", "StoredUnderOldCRD", admission::DROPS_RATES))
}

/// A condition, which keeps its time from the `old` entry unless its status has changed.
fn condition(route: &Route, old: &Value, kind: &str, status: &str, reason: &str, message: &str) -> Value {
    let mut conditions = old["conditions"].as_array().into_iter().flatten();
    let unchanged = conditions.find(|old| old["type"] == kind && old["status"] == status);
    let since = unchanged.map_or_else(|| json!(Time(Timestamp::now())), |old| old["lastTransitionTime"].clone());
    json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "observedGeneration": route.generation, "lastTransitionTime": since,
    })
}

/// The version in the patch keeps it from undoing another controller's write.
async fn write(client: &Client, route: &Route, parents: Vec<Value>) -> Result<(), Failure> {
    let routes = DynamicObject::url_path(&gateway::resource("HTTPRoute", "v1"), Some(route.key.namespace()));
    let patch = json!({ "metadata": { "resourceVersion": route.resource_version }, "status": { "parents": parents } });
    let patch = Request::new(routes).patch_subresource(
        "status",
        route.key.name(),
        &PatchParams::default(),
        &Patch::Merge(patch),
    );
    match request::send(client, patch.map_err(Failure::caused_by)?).await {
        Ok(_) => info!(route = %route.key, "wrote a route's status"),
        // The watch is about to bring the newer version, or the route's end.
        Err(failure) if failure.is(StatusCode::NOT_FOUND) || failure.is(StatusCode::CONFLICT) => {}
        Err(failure) => return Err(failure),
    }
    Ok(())
}
