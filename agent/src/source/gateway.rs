//! HTTPRoutes and ReferenceGrants, whose CRDs may be absent, old, or installed later.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    Backoff, Watcher,
    crd::Crd,
    watch::{self, listed},
};
use crate::model::{
    Change, Input,
    gateway::{GROUP, Gateway, Grant, LABEL, Route},
};

/// How often CRDs that are absent or old are looked at again.
const RECHECK: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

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
    watcher.keep("the Gateway API", Input::GatewayLost, || watcher.with_heartbeat(session(&watcher, routes))).await
}

async fn session(watcher: &Watcher, routes: Routes) -> anyhow::Result<Infallible> {
    let (mut recheck, mut announced) = (RECHECK, false);
    loop {
        match (Crd::fetch(&watcher.client, "httproutes").await?, Crd::fetch(&watcher.client, "referencegrants").await?)
        {
            (Some(route_crd), Some(grant_crd)) if route_crd.has_rates => {
                return follow(watcher, routes, &route_crd, &grant_crd).await;
            }
            // An upgrade of the CRD shows in no watch on its objects.
            (Some(route_crd), Some(grant_crd)) => {
                if let Ok(ended) =
                    timeout(recheck.next_wait() * 10, follow(watcher, routes, &route_crd, &grant_crd)).await
                {
                    return ended;
                }
            }
            _ => {
                if !std::mem::replace(&mut announced, true) {
                    watcher.inputs.send(Input::Changed(Change::Gateway(Gateway::default()))).await;
                    info!(
                        "the HTTPRoute and ReferenceGrant CRDs are not both installed; routes are read once they are"
                    );
                }
                sleep(recheck.next_wait()).await;
            }
        }
    }
}

async fn follow(watcher: &Watcher, which: Routes, route_crd: &Crd, grant_crd: &Crd) -> anyhow::Result<Infallible> {
    let api = |kind, crd: &Crd| Api::<DynamicObject>::all_with(watcher.client.clone(), &resource(kind, crd.version));
    let config = if which == Routes::All { watch::config() } else { watch::config().labels(&format!("{LABEL}=true")) };
    let mut routes =
        watch::collection(api("HTTPRoute", route_crd), config, |route| Route::new(&route.metadata, &route.data));
    let mut grants = watch::collection(api("ReferenceGrant", grant_crd), watch::config(), |grant| {
        Grant::new(&grant.metadata, &grant.data)
    });
    let mut gateway = Gateway {
        routes: listed(&mut routes).await??,
        grants: listed(&mut grants).await??,
        drops_rates: !route_crd.has_rates,
    };
    loop {
        watcher.inputs.send(Input::Changed(Change::Gateway(gateway.clone()))).await;
        tokio::select! {
            all = routes.next() => {
                gateway.routes = all.context("the watch has ended")??;
                // That is what every rate would look like after a downgrade of the CRD.
                if !gateway.drops_rates && gateway.routes.iter().flat_map(Route::mirrors).any(|mirror| mirror.rate.is_all()) {
                    let crd = Crd::fetch(&watcher.client, "httproutes").await?;
                    ensure!(crd.is_some_and(|crd| crd.has_rates), "the HTTPRoute CRD has changed");
                }
            }
            all = grants.next() => gateway.grants = all.context("the watch has ended")??,
        }
    }
}
