//! The endpoints of shadow Services, each checked against the Pod that should own its address.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{Api, api::ListParams};
use tokio::{
    sync::watch::Receiver,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Backoff, Watcher,
    watch::{self, HEARTBEAT, listed},
};
use crate::{
    model::{Change, Input, Key, Pod, SERVICE_LABEL, Shadow, Shadows},
    verdict::mirror::Plan,
};

/// Endpoints of one shadow that a node uses. Each node picks its own, which spreads the load and bounds the fetches.
const ENDPOINTS: usize = 8;
/// How long a Pod is taken to keep its address.
const TRUST: Duration = Duration::from_secs(15);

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
    let lost = |cause| Input::Changed(Change::Shadows(service.clone(), Err(cause)));
    watcher.keep(&format!("the shadow {service}"), lost, || session(&watcher, &service)).await
}

async fn session(watcher: &Watcher, service: &Key) -> anyhow::Result<Infallible> {
    let pods = Api::<core::Pod>::namespaced(watcher.client.clone(), service.namespace());
    let mut slices = watch::collection(
        Api::<EndpointSlice>::namespaced(watcher.client.clone(), service.namespace()),
        watch::config().labels(&format!("{SERVICE_LABEL}={}", service.name())),
        |slice| Ok(Shadow::all_in(slice)),
    );
    let (order, mut endpoints) = (RandomState::new(), listed(&mut slices).await??.concat());
    let (mut known, mut expiry) = (HashMap::new(), Instant::now());
    loop {
        if expiry <= Instant::now() {
            (known, expiry) = (HashMap::new(), Instant::now() + Backoff::jitter(TRUST));
        }
        endpoints.sort_by_cached_key(|shadow| order.hash_one(shadow.address));
        let mut shadows = Shadows::default();
        for shadow in endpoints.iter().take(ENDPOINTS) {
            if !known.contains_key(shadow) {
                let owned = timeout(HEARTBEAT, is_owned(&pods, shadow)).await.context("fetching a Pod")??;
                known.insert(shadow.clone(), owned);
            }
            shadows.add(shadow, known[shadow]);
        }
        watcher.inputs.send(Input::Changed(Change::Shadows(service.clone(), Ok(shadows)))).await;
        tokio::select! {
            all = slices.next() => endpoints = all.context("the watch has ended")??.concat(),
            () = sleep_until(expiry) => {}
        }
    }
}

async fn is_owned(pods: &Api<core::Pod>, shadow: &Shadow) -> anyhow::Result<bool> {
    let selector = match &shadow.pod {
        Some(pod) => format!("metadata.name={}", pod.name()),
        None => format!("status.podIP={}", shadow.address),
    };
    // From the API server's cache, since every node with a tapped pod asks.
    let found = pods.list(&ListParams::default().fields(&selector).match_any()).await;
    let found = found.map_err(|error| anyhow!("fetching a Pod: {}", watch::cause(error)))?;
    Ok(found.iter().flat_map(Pod::try_from).any(|pod| pod.addresses.contains(&shadow.address)))
}
