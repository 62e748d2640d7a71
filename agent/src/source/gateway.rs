//! HTTPRoutes and ReferenceGrants, whose CRDs may be absent, old, or installed later.

use std::{convert::Infallible, time::Duration};

use hyper::StatusCode;
use kube::api::{ApiResource, GroupVersionKind};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    Watcher,
    backoff::{Backoff, jitter, spread},
    crd::Crd,
    error_log::ErrorLog,
    fields::CustomObject,
    query::Query,
    request::read_backoff,
    watch::WatchStatus,
};
use crate::model::{
    Change, Input,
    gateway::{GROUP, Gateway, Grant, LABEL, Route},
};

/// The first wait before absent CRDs are looked for again. The agent has permission to get them, but not to watch them.
const MIN_RECHECK: Duration = Duration::from_millis(500);
/// The longest wait before absent CRDs are looked for again.
const MAX_RECHECK: Duration = Duration::from_secs(300);
/// One edit of a route can make every node fetch the CRD. Their requests are spread over this long.
const FETCH_SPREAD: Duration = Duration::from_secs(1);

/// Which HTTPRoutes to watch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routes {
    /// Those that have opted in with our label.
    Labelled,
    /// Every route, since one that has lost its label may still have our entry in its status.
    All,
}

/// Names a version of one of the Gateway API's kinds.
pub fn resource(kind: &str, version: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, kind))
}

/// Watches HTTPRoutes and ReferenceGrants, whenever their CRDs are installed.
pub async fn watch(watcher: Watcher, routes: Routes) -> Infallible {
    loop {
        let (route_crd, grant_crd) = wait_for_crds(&watcher).await;
        watch_objects(&watcher, routes, &route_crd, &grant_crd).await;
        sleep(jitter(FETCH_SPREAD)).await;
    }
}

/// Waits for the CRDs of HTTPRoutes and of ReferenceGrants.
async fn wait_for_crds(watcher: &Watcher) -> (Crd, Crd) {
    let mut recheck = Backoff::new(MIN_RECHECK, MAX_RECHECK);
    let mut has_logged = false;
    loop {
        if let Some(grant_crd) = fetch_crd(watcher, "referencegrants").await
            && let Some(route_crd) = fetch_crd(watcher, "httproutes").await
        {
            return (route_crd, grant_crd);
        }
        // Sent each time, since it also ends the `GatewayLost` of a fetch that failed.
        watcher.inputs.send(Input::Changed(Change::Gateway(Gateway::default()))).await;
        if !has_logged {
            has_logged = true;
            info!("the HTTPRoute and ReferenceGrant CRDs are not both installed; routes are read once they are");
        }
        sleep(recheck.next_wait()).await;
    }
}

/// Reads a CRD, and tries until the API server has answered. Meanwhile the routes count as lost.
async fn fetch_crd(watcher: &Watcher, plural: &str) -> Option<Crd> {
    let mut backoff = read_backoff();
    let mut errors = ErrorLog::new(format!("reading the CRD of {plural}"), watcher.telemetry.clone());
    loop {
        let error = match Crd::fetch(&watcher.client, plural).await {
            Ok(crd) => return crd,
            Err(error) => errors.record(error),
        };
        watcher.inputs.send(Input::GatewayLost(error.cause.clone())).await;
        sleep(error.retry_delay(&mut backoff)).await;
    }
}

/// Watches routes and grants until these versions of them are no longer served.
async fn watch_objects(watcher: &Watcher, which: Routes, route_crd: &Crd, grant_crd: &Crd) {
    let query = |kind, crd: &Crd| Query::<CustomObject>::of_resource(resource(kind, crd.version));
    let route_query = match which {
        Routes::All => query("HTTPRoute", route_crd),
        Routes::Labelled => query("HTTPRoute", route_crd).with_label(LABEL, "true"),
    };
    let mut routes = watcher.watch(route_query, |route| Route::new(&route.metadata, &route.rest));
    let mut grants =
        watcher.watch(query("ReferenceGrant", grant_crd), |grant| Grant::new(&grant.metadata, &grant.rest));
    let mut reported: Option<Gateway> = None;
    loop {
        tokio::select! {
            () = routes.changed() => {}
            () = grants.changed() => {}
        }
        let must_refetch_crd =
            reported.as_ref().is_some_and(|reported| routes.objects().any(|route| depends_on_crd(reported, route)));
        if must_refetch_crd {
            // Edits are gathered during the wait, so that one fetch serves a whole burst of them.
            let gather = async {
                while *routes.status() == WatchStatus::Current {
                    routes.changed().await;
                }
            };
            let _ = timeout(spread(FETCH_SPREAD), gather).await;
        }
        match routes.status().and(grants.status()) {
            WatchStatus::Starting => continue,
            WatchStatus::Lost(error) => {
                watcher.inputs.send(Input::GatewayLost(error.cause.clone())).await;
                if error.is(StatusCode::NOT_FOUND) {
                    return;
                }
                continue;
            }
            WatchStatus::Current => {}
        }
        let mut gateway = Gateway {
            routes: routes.objects().cloned().collect(),
            grants: grants.objects().cloned().collect(),
            drops_rates: reported.as_ref().map_or(!route_crd.has_rates, |reported| reported.drops_rates),
        };
        if must_refetch_crd {
            gateway.drops_rates = fetch_crd(watcher, "httproutes").await.is_none_or(|crd| !crd.has_rates);
        }
        watcher.inputs.send(Input::Changed(Change::Gateway(gateway.clone()))).await;
        reported = Some(gateway);
    }
}

/// Whether a route is new or edited since `before`, and means something else if the CRD has changed meanwhile.
///
/// A change of the CRD shows in no watch on its objects, and matters only to routes that are stored after it. After an
/// upgrade a mirror's rate counts again, and after a downgrade every rate looks like none.
fn depends_on_crd(before: &Gateway, route: &Route) -> bool {
    let old = before.routes.binary_search_by_key(&&route.key, |old| &old.key).map(|at| &before.routes[at]);
    let is_unchanged = old.is_ok_and(|old| (old.generation, &old.rules) == (route.generation, &route.rules));
    let crd_may_have_changed = before.drops_rates || route.omits_rate;
    !is_unchanged && !route.parents.is_empty() && crd_may_have_changed
}
