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
    entries
}

fn entry(state: &State, route: &Route, parent: &Parent, old: &Value) -> Value {
    let condition = |kind: &'static str, objection: Option<Objection>, fine: &str| {
        let status = if objection.is_some() { "False" } else { "True" };
        let Objection { reason, message } = objection.unwrap_or_else(|| Objection::new(kind, fine));
        let mut conditions = old["conditions"].as_array().into_iter().flatten();
        let unchanged = conditions.find(|old| old["type"] == kind && old["status"] == status);
        let since = unchanged.map_or_else(|| json!(Time(Timestamp::now())), |old| old["lastTransitionTime"].clone());
        json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "observedGeneration": route.generation, "lastTransitionTime": since,
        })
    };
    let conditions = [
        condition("Accepted", admission::accept(state, route, parent).err(), "requests are mirrored by a passive tap"),
        condition("ResolvedRefs", admission::unresolved(state, route), "no mirror's backend is missing"),
    ];
    json!({ "parentRef": parent.reference, "controllerName": CONTROLLER, "conditions": conditions })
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
