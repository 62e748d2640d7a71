//! HTTPRoutes and ReferenceGrants, whose CRDs may be absent, old, or installed later.

use std::{convert::Infallible, time::Duration};

use hyper::StatusCode;
use kube::api::{ApiResource, GroupVersionKind};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    Backoff, Watcher,
    crd::Crd,
    fields::Custom,
    query::Query,
    reflector::RETRY,
    watch::{Complaints, Status},
};
use crate::model::{
    Change, Input,
    gateway::{GROUP, Gateway, Grant, LABEL, Route},
};

/// How often absent CRDs are looked for. The agent may get them, but not watch them.
const RECHECK: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(300));
/// One edit of a route can make every node fetch the CRD. Their requests are spread over this long.
const FETCH_SPREAD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routes {
    Labelled,
    /// A route that has lost its label may still have our entry in its status.
    All,
}

pub fn resource(kind: &str, version: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, kind))
}

pub async fn watch(watcher: Watcher, routes: Routes) -> Infallible {
    loop {
        let (route_crd, grant_crd) = installed_crds(&watcher).await;
        follow(&watcher, routes, &route_crd, &grant_crd).await;
        sleep(Backoff::jitter(FETCH_SPREAD)).await;
    }
}

/// Waits for the CRDs of HTTPRoutes and of ReferenceGrants.
async fn installed_crds(watcher: &Watcher) -> (Crd, Crd) {
    let (mut recheck, mut announced) = (RECHECK, false);
    loop {
        if let Some(grant_crd) = fetch(watcher, "referencegrants").await
            && let Some(route_crd) = fetch(watcher, "httproutes").await
        {
            return (route_crd, grant_crd);
        }
        // Each time, since it is also the all-clear after a fetch that failed.
        watcher.inputs.send(Input::Changed(Change::Gateway(Gateway::default()))).await;
        if !std::mem::replace(&mut announced, true) {
            info!("the HTTPRoute and ReferenceGrant CRDs are not both installed; routes are read once they are");
        }
        sleep(recheck.next_wait()).await;
    }
}

/// Tries until the API server has answered. Meanwhile the routes count as lost.
async fn fetch(watcher: &Watcher, plural: &str) -> Option<Crd> {
    let (mut backoff, mut complaints) = (RETRY, Complaints::new(format!("reading the CRD of {plural}"), watcher));
    loop {
        let failure = match Crd::fetch(&watcher.client, plural).await {
            Ok(crd) => return crd,
            Err(failure) => complaints.note(failure),
        };
        watcher.inputs.send(Input::GatewayLost(failure.cause.clone())).await;
        sleep(failure.wait(&mut backoff)).await;
    }
}

/// Follows routes and grants until these versions of them are no longer served.
async fn follow(watcher: &Watcher, which: Routes, route_crd: &Crd, grant_crd: &Crd) {
    let query = |kind, crd: &Crd| Query::<Custom>::custom(resource(kind, crd.version));
    let routes = query("HTTPRoute", route_crd);
    let routes = if which == Routes::All { routes } else { routes.with_label(LABEL, "true") };
    let mut routes = watcher.watch(routes, |route| Route::new(&route.metadata, &route.rest));
    let mut grants =
        watcher.watch(query("ReferenceGrant", grant_crd), |grant| Grant::new(&grant.metadata, &grant.rest));
    let mut told = None::<Gateway>;
    loop {
        tokio::select! {
            () = routes.changed() => {}
            () = grants.changed() => {}
        }
        let must_fetch = told.as_ref().is_some_and(|told| routes.objects().any(|route| depends_on_crd(told, route)));
        if must_fetch {
            // One fetch then serves a whole burst of edits.
            let gather = async {
                while *routes.status() == Status::Current {
                    routes.changed().await;
                }
            };
            let _ = timeout(Backoff::spread(FETCH_SPREAD), gather).await;
        }
        match routes.status().and(grants.status()) {
            Status::Starting => continue,
            Status::Lost(failure) => {
                watcher.inputs.send(Input::GatewayLost(failure.cause.clone())).await;
                if failure.is(StatusCode::NOT_FOUND) {
                    return;
                }
                continue;
            }
            Status::Current => {}
        }
        let mut gateway = Gateway {
            routes: routes.objects().cloned().collect(),
            grants: grants.objects().cloned().collect(),
            drops_rates: told.as_ref().map_or(!route_crd.has_rates, |told| told.drops_rates),
        };
        if must_fetch {
            gateway.drops_rates = fetch(watcher, "httproutes").await.is_none_or(|crd| !crd.has_rates);
        }
        watcher.inputs.send(Input::Changed(Change::Gateway(gateway.clone()))).await;
        told = Some(gateway);
    }
}

/// Whether a route has been stored that must be judged by the CRD as it is now. A change of the CRD shows in no
/// watch on its objects, and matters only then: after an upgrade a rate counts again, and after a downgrade every
/// rate looks like none.
fn depends_on_crd(before: &Gateway, route: &Route) -> bool {
    let old = before.routes.binary_search_by_key(&&route.key, |old| &old.key).map(|at| &before.routes[at]);
    let is_unchanged = old.is_ok_and(|old| (old.generation, &old.rules) == (route.generation, &route.rules));
    !is_unchanged && !route.parents.is_empty() && (before.drops_rates || route.omits_rate)
}
