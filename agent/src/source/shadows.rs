//! The endpoints of shadow Services, each checked against the Pod that should own its address.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use tokio::sync::watch::Receiver;

use super::{
    Watcher,
    query::Query,
    watch::{Watch, WatchStatus},
};
use crate::{
    model::{Change, Input, Key, Pod, SERVICE_LABEL, Shadow, Shadows},
    tasks::TaskSet,
    verdict::mirror::Plan,
};

/// Endpoints of one shadow that a node uses. Each node picks its own, which spreads the load and bounds the watches.
const MAX_ENDPOINTS: usize = 8;

/// Watches the shadow Services that the mirror's plan needs, and no others.
pub async fn watch(watcher: Watcher, mut plans: Receiver<Arc<Plan>>) -> Infallible {
    let mut tasks = TaskSet::default();
    while plans.changed().await.is_ok() {
        let plan = plans.borrow_and_update().clone();
        let reconciled =
            tasks.reconcile_keys(&plan.backends, usize::MAX, |service| watch_service(watcher.clone(), service.clone()));
        for service in reconciled.stopped {
            watcher.inputs.send(Input::Changed(Change::ShadowsGone(service))).await;
        }
    }
    std::future::pending().await
}

/// Reports every change of the endpoints that this node uses of one shadow Service.
async fn watch_service(watcher: Watcher, service: Key) -> Infallible {
    let query = Query::all().in_namespace(service.namespace()).with_label(SERVICE_LABEL, service.name());
    let mut slices = watcher.watch(query, |slice: &EndpointSlice| Ok(Shadow::all_in(slice)));
    // Orders the endpoints at random, but the same way each time, so that the choice seldom changes.
    let hasher = RandomState::new();
    let mut chosen: Vec<WatchedEndpoint> = Vec::new();
    let mut reported = None;
    loop {
        let mut owners: FuturesUnordered<_> = chosen.iter_mut().map(|endpoint| endpoint.owner.changed()).collect();
        tokio::select! {
            () = slices.changed() => {}
            Some(()) = owners.next() => {}
        }
        drop(owners);

        let mut wanted: Vec<_> = slices.objects().flatten().collect();
        wanted.sort_by_cached_key(|shadow| hasher.hash_one(shadow.address));
        wanted.truncate(MAX_ENDPOINTS);
        chosen.retain(|endpoint| wanted.contains(&&endpoint.shadow));
        for shadow in wanted {
            if chosen.iter().all(|endpoint| endpoint.shadow != *shadow) {
                chosen.push(WatchedEndpoint::start(&watcher, service.namespace(), shadow));
            }
        }

        let status = chosen.iter().fold(slices.status(), |status, endpoint| status.and(endpoint.owner.status()));
        let shadows = match status {
            WatchStatus::Lost(error) => Err(error.cause.clone()),
            WatchStatus::Starting if reported.is_none() => continue,
            // An endpoint that has gone is dropped at once, and a new one waits for its Pod.
            WatchStatus::Starting | WatchStatus::Current => Ok(check_owners(&chosen)),
        };
        if reported.as_ref() != Some(&shadows) {
            reported = Some(shadows.clone());
            watcher.inputs.send(Input::Changed(Change::Shadows(service.clone(), shadows))).await;
        }
    }
}

/// An endpoint of a shadow, and a watch on the Pod that should own its address.
struct WatchedEndpoint {
    shadow: Shadow,
    owner: Watch<Pod>,
}

impl WatchedEndpoint {
    fn start(watcher: &Watcher, namespace: &str, shadow: &Shadow) -> Self {
        let pods = Query::all().in_namespace(namespace);
        let query = match &shadow.pod {
            Some(pod) => pods.named(pod.name()),
            None => pods.with_field("status.podIP", &shadow.address.to_string()),
        };
        Self { shadow: shadow.clone(), owner: watcher.watch(query, |pod: &core::Pod| Pod::try_from(pod)) }
    }
}

/// Sorts the endpoints by whether a Pod owns their address. One whose Pod's watch is not current is left out.
fn check_owners(endpoints: &[WatchedEndpoint]) -> Shadows {
    let mut shadows = Shadows::default();
    for WatchedEndpoint { shadow, owner } in endpoints {
        if *owner.status() == WatchStatus::Current {
            let is_owned = owner.objects().any(|pod| pod.addresses.contains(&shadow.address));
            shadows.add(shadow, is_owned);
        }
    }
    shadows
}
