//! The endpoints of shadow Services, each checked against the Pod that should own its address.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use tokio::{
    sync::watch::Receiver,
    task::{AbortHandle, JoinSet},
};

use super::{
    Watcher,
    query::Query,
    watch::{Status, Watch},
};
use crate::{
    model::{Change, Input, Key, Pod, SERVICE_LABEL, Shadow, Shadows},
    verdict::mirror::Plan,
};

/// Endpoints of one shadow that a node uses. Each node picks its own, which spreads the load and bounds the watches.
const ENDPOINTS: usize = 8;

/// Follows the shadows that the plan needs, and no others.
pub async fn watch(watcher: Watcher, mut plans: Receiver<Arc<Plan>>) -> Infallible {
    let (mut tasks, mut followed) = (JoinSet::new(), HashMap::<Key, AbortHandle>::new());
    while plans.changed().await.is_ok() {
        let plan = plans.borrow_and_update().clone();
        let unneeded: Vec<_> = followed.extract_if(|key, _| !plan.backends.contains(key)).collect();
        for (key, task) in unneeded {
            task.abort();
            watcher.inputs.send(Input::Changed(Change::ShadowsGone(key))).await;
        }
        while tasks.try_join_next().is_some() {}
        for key in &plan.backends {
            followed.entry(key.clone()).or_insert_with(|| tasks.spawn(follow(watcher.clone(), key.clone())));
        }
    }
    std::future::pending().await
}

async fn follow(watcher: Watcher, service: Key) -> Infallible {
    let query = Query::all().within(service.namespace()).with_label(SERVICE_LABEL, service.name());
    let mut slices = watcher.watch(query, |slice: &EndpointSlice| Ok(Shadow::all_in(slice)));
    let (order, mut chosen, mut told) = (RandomState::new(), Vec::<Endpoint>::new(), None);
    loop {
        let mut owners: FuturesUnordered<_> = chosen.iter_mut().map(|endpoint| endpoint.owner.changed()).collect();
        tokio::select! {
            () = slices.changed() => {}
            Some(()) = owners.next() => {}
        }
        drop(owners);

        let mut wanted: Vec<_> = slices.objects().flatten().collect();
        wanted.sort_by_cached_key(|shadow| order.hash_one(shadow.address));
        wanted.truncate(ENDPOINTS);
        chosen.retain(|endpoint| wanted.contains(&&endpoint.shadow));
        for shadow in wanted {
            if chosen.iter().all(|endpoint| endpoint.shadow != *shadow) {
                chosen.push(Endpoint::new(&watcher, service.namespace(), shadow));
            }
        }

        let shadows = match chosen.iter().fold(slices.status(), |all, endpoint| all.and(endpoint.owner.status())) {
            Status::Lost(failure) => Err(failure.cause.clone()),
            Status::Starting if told.is_none() => continue,
            // An endpoint that has gone is dropped at once, and a new one waits for its Pod.
            Status::Starting | Status::Current => Ok(checked(&chosen)),
        };
        if told.as_ref() != Some(&shadows) {
            told = Some(shadows.clone());
            watcher.inputs.send(Input::Changed(Change::Shadows(service.clone(), shadows))).await;
        }
    }
}

/// An endpoint of a shadow, and a watch on the Pod that should own its address.
struct Endpoint {
    shadow: Shadow,
    owner: Watch<Pod>,
}

impl Endpoint {
    fn new(watcher: &Watcher, namespace: &str, shadow: &Shadow) -> Self {
        let pods = Query::all().within(namespace);
        let query = match &shadow.pod {
            Some(pod) => pods.named(pod.name()),
            None => pods.with_field("status.podIP", &shadow.address.to_string()),
        };
        Self { shadow: shadow.clone(), owner: watcher.watch(query, |pod: &core::Pod| Pod::try_from(pod)) }
    }
}

/// The endpoints whose Pods are known.
fn checked(endpoints: &[Endpoint]) -> Shadows {
    let mut shadows = Shadows::default();
    for Endpoint { shadow, owner } in endpoints.iter().filter(|endpoint| *endpoint.owner.status() == Status::Current) {
        shadows.add(shadow, owner.objects().any(|pod| pod.addresses.contains(&shadow.address)));
    }
    shadows
}
