//! HTTPRoutes, GRPCRoutes and ReferenceGrants, whose CRDs may be absent, old, or installed later.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use hyper::StatusCode;
use kube::api::{ApiResource, GroupVersionKind};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::info;

pub(crate) use super::crd::KNOWN_VERSIONS;
use super::{
    Watcher,
    backoff::{Backoff, jitter, spread},
    crd::Crd,
    error_log::ErrorLog,
    fields::CustomObject,
    query::Query,
    request::{ApiError, read_backoff},
    watch::WatchStatus,
};
use crate::model::{
    Change, Input,
    gateway::{GROUP, Gateway, Grant, LABEL, Route, RouteKind},
};

/// The first wait before absent CRDs are looked for again. The agent has permission to get them, but not to watch them.
const MIN_RECHECK: Duration = Duration::from_millis(500);
/// The longest wait before absent CRDs are looked for again.
const MAX_RECHECK: Duration = Duration::from_secs(300);
/// One edit of a route can make every node fetch the CRD. Their requests are spread over this long.
const FETCH_SPREAD: Duration = Duration::from_secs(1);

/// Which routes to watch.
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

/// What is known of the objects of one kind.
#[derive(Clone, Default, PartialEq)]
enum Known {
    #[default]
    NotYet,
    Lost(String),
    Current(Listing),
}

/// It is empty if the CRD is absent.
#[derive(Clone, Default, PartialEq)]
struct Listing {
    /// In the order of their keys.
    routes: Vec<Route>,
    drops_rates: bool,
}

/// Watches routes and ReferenceGrants, whenever their CRDs are installed.
pub async fn watch(watcher: Watcher, which: Routes) -> Infallible {
    loop {
        let grants = KindWatch::new(&watcher, "referencegrants");
        let grant_crd = tokio::select! {
            never = report_no_routes(&watcher, grants.known.subscribe()) => match never {},
            crd = grants.wait_for_crd() => crd,
        };
        let [http, grpc] = RouteKind::ALL.map(|kind| KindWatch::new(&watcher, kind.plural()));
        tokio::select! {
            () = report(&watcher, &grant_crd, [&http, &grpc].map(|routes| routes.known.subscribe())) => {}
            never = http.watch_routes(RouteKind::Http, which) => match never {},
            never = grpc.watch_routes(RouteKind::Grpc, which) => match never {},
        }
        sleep(jitter(FETCH_SPREAD)).await;
    }
}

/// Without the CRD of grants there are no routes, and while that cannot be read they count as lost.
async fn report_no_routes(watcher: &Watcher, mut grants: watch::Receiver<Known>) -> Infallible {
    loop {
        let _ = grants.changed().await;
        let input = match &*grants.borrow() {
            Known::Lost(cause) => Input::GatewayLost(cause.clone()),
            Known::NotYet | Known::Current(_) => Input::Changed(Change::Gateway(Gateway::default())),
        };
        watcher.inputs.send(input).await;
    }
}

/// Watches the grants, and reports them with the routes, until this version of them is no longer served.
async fn report(watcher: &Watcher, grant_crd: &Crd, [mut http, mut grpc]: [watch::Receiver<Known>; 2]) {
    let query = Query::<CustomObject>::of_resource(resource("ReferenceGrant", grant_crd.version));
    let mut grants = watcher.watch(query, |grant| Grant::new(&grant.metadata, &grant.rest));
    loop {
        tokio::select! {
            () = grants.changed() => {}
            _ = http.changed() => {}
            _ = grpc.changed() => {}
        }
        let input = match (grants.status(), &*http.borrow_and_update(), &*grpc.borrow_and_update()) {
            (WatchStatus::Lost(ApiError { cause, .. }), ..) | (_, Known::Lost(cause), _) | (.., Known::Lost(cause)) => {
                Input::GatewayLost(cause.clone())
            }
            (WatchStatus::Current, Known::Current(http), Known::Current(grpc)) => {
                Input::Changed(Change::Gateway(Gateway {
                    routes: [&http.routes[..], &grpc.routes].concat(),
                    grants: grants.objects().cloned().collect(),
                    drops_rates: http.drops_rates,
                    drops_grpc_rates: grpc.drops_rates,
                }))
            }
            _ => continue,
        };
        watcher.inputs.send(input).await;
        if matches!(grants.status(), WatchStatus::Lost(error) if error.is(StatusCode::NOT_FOUND)) {
            return;
        }
    }
}

/// One kind's CRD, and what is known of its objects.
struct KindWatch<'a> {
    watcher: &'a Watcher,
    plural: &'static str,
    known: watch::Sender<Known>,
    has_had_routes: AtomicBool,
}

impl<'a> KindWatch<'a> {
    fn new(watcher: &'a Watcher, plural: &'static str) -> Self {
        Self { watcher, plural, known: watch::Sender::default(), has_had_routes: AtomicBool::new(false) }
    }

    async fn watch_routes(&self, kind: RouteKind, which: Routes) -> Infallible {
        loop {
            let crd = self.wait_for_crd().await;
            self.watch_version(kind, which, &crd).await;
            sleep(jitter(FETCH_SPREAD)).await;
        }
    }

    /// Watches the routes until this version of them is no longer served.
    async fn watch_version(&self, kind: RouteKind, which: Routes, crd: &Crd) {
        let query = Query::<CustomObject>::of_resource(resource(kind.name(), crd.version));
        let query = if which == Routes::Labelled { query.with_label(LABEL, "true") } else { query };
        let mut routes = self.watcher.watch(query, move |route| Route::of_kind(kind, &route.metadata, &route.rest));
        let mut reported: Option<Listing> = None;
        loop {
            routes.changed().await;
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
            match routes.status() {
                WatchStatus::Starting => continue,
                WatchStatus::Lost(error) => {
                    self.lose(error);
                    if error.is(StatusCode::NOT_FOUND) {
                        return;
                    }
                    continue;
                }
                WatchStatus::Current => {}
            }
            let mut drops_rates = reported.as_ref().map_or(!crd.has_rates, |reported| reported.drops_rates);
            if must_refetch_crd {
                drops_rates = self.fetch_crd().await.is_none_or(|crd| !crd.has_rates);
            }
            let listing = reported.insert(Listing { routes: routes.objects().cloned().collect(), drops_rates });
            self.has_had_routes.store(!listing.routes.is_empty(), Relaxed);
            self.set(Known::Current(listing.clone()));
        }
    }

    async fn wait_for_crd(&self) -> Crd {
        let mut recheck = Backoff::new(MIN_RECHECK, MAX_RECHECK);
        let mut has_logged = false;
        loop {
            if let Some(crd) = self.fetch_crd().await {
                return crd;
            }
            self.set(Known::Current(Listing::default()));
            if !has_logged {
                has_logged = true;
                info!(
                    "the CRD of {} is missing or forbidden; the routes that need it are read once it is there",
                    self.plural
                );
            }
            sleep(recheck.next_wait()).await;
        }
    }

    /// Reads the CRD, and tries until the API server has answered. Meanwhile the routes count as lost.
    async fn fetch_crd(&self) -> Option<Crd> {
        let mut backoff = read_backoff();
        let mut errors = ErrorLog::new(format!("reading the CRD of {}", self.plural), self.watcher.telemetry.clone());
        loop {
            let error = match Crd::fetch(&self.watcher.client, self.plural).await {
                Ok(crd) => return crd,
                Err(error) if self.is_left_out(&error) => return None,
                Err(error) => errors.record(error),
            };
            self.lose(&error);
            sleep(error.retry_delay(&mut backoff)).await;
        }
    }

    fn lose(&self, error: &ApiError) {
        self.set(if self.is_left_out(error) {
            Known::Current(Listing::default())
        } else {
            Known::Lost(error.cause.clone())
        });
    }

    /// Whether the agent's role leaves out GRPCRoutes, as one for release 0.1.0 does. That must not stop other mirroring.
    /// Where some have been listed, though, the calls that they exempt must not fall to other rules.
    fn is_left_out(&self, error: &ApiError) -> bool {
        self.plural == RouteKind::Grpc.plural() && error.is(StatusCode::FORBIDDEN) && !self.has_had_routes.load(Relaxed)
    }

    fn set(&self, new: Known) {
        self.known.send_if_modified(|known| std::mem::replace(known, new) != *known);
    }
}

/// Whether a route is new or edited since `before`, and means something else if the CRD has changed meanwhile.
///
/// A change of the CRD shows in no watch on its objects, and matters only to routes that are stored after it. After an
/// upgrade a mirror's rate counts again, and after a downgrade every rate looks like none.
fn depends_on_crd(before: &Listing, route: &Route) -> bool {
    let old = before.routes.binary_search_by_key(&&route.key, |old| &old.key).map(|at| &before.routes[at]);
    let is_unchanged = old.is_ok_and(|old| (old.generation, &old.rules) == (route.generation, &route.rules));
    let crd_may_have_changed = before.drops_rates || route.omits_rate;
    !is_unchanged && !route.parents.is_empty() && crd_may_have_changed
}
