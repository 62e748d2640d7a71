//! Watches on the API server.
//!
//! kube's watcher says nothing when it has recovered, and takes minutes to notice a black hole. So the watches run
//! as one session under a heartbeat: any failure ends it, and the next session's complete list is the all-clear.

use std::{
    convert::Infallible,
    fmt::Debug,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use futures_util::{StreamExt, future::ready, stream, stream::BoxStream};
use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Backoff, Inputs};
use crate::{
    model::{Change, Input, Invalid, Key, Node, Service, Slice},
    telemetry::Telemetry,
};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// A watch is renewed this often, which bounds how long a dead connection or a withdrawn permission goes unseen.
const WATCH_SECONDS: u32 = 60;
/// How long a list may go without progress.
const LIST_PATIENCE: Duration = Duration::from_secs(90);
/// Objects in one page of a list. A page is in memory in its full form.
const PAGE: u32 = 100;
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

/// A client for `kubeconfig`, or else for `KUBECONFIG`, or else for the cluster that the agent runs in.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
            let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            config.with_context(|| format!("cannot use {}", path.display()))?
        }
        None => Config::infer().await.context(
            "found no cluster: give --kubeconfig FILE, set KUBECONFIG, run in a pod, or use --manifests PATH",
        )?,
    };
    config.connect_timeout = Some(HEARTBEAT);
    config.default_retry = false;
    Client::try_from(config).context("cannot make a client for the API server")
}

pub async fn watch(client: Client, node_name: String, inputs: Inputs, telemetry: Telemetry) -> Infallible {
    let (mut backoff, mut complained) = (RETRY, None::<Instant>);
    loop {
        let started = Instant::now();
        let Err(error) = tokio::select! {
            ended = session(&client, &node_name, &inputs) => ended,
            ended = heartbeat(&client) => ended,
        };
        telemetry.source_errors.inc();
        let cause = error.to_string();
        if complained.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
            warn!(cause, "the API server cannot be watched; retrying, and keeping the last state");
            complained = Some(Instant::now());
        }
        inputs.send(Input::SourceLost(cause)).await;
        if started.elapsed() > Duration::from_secs(30) {
            backoff = RETRY;
        }
        sleep(backoff.next()).await;
    }
}

/// Fails when the API server has been silent for two beats.
async fn heartbeat(client: &Client) -> anyhow::Result<Infallible> {
    let mut missed = 0;
    while missed < 2 {
        if missed == 0 {
            sleep(Backoff::jitter(HEARTBEAT)).await;
        }
        // Any answer shows that it is there, a refusal too.
        let beat = timeout(HEARTBEAT, client.apiserver_version()).await;
        missed = if matches!(beat, Ok(Ok(_) | Err(kube::Error::Api(_)))) { 0 } else { missed + 1 };
    }
    bail!("the API server does not answer")
}

async fn session(client: &Client, node_name: &str, inputs: &Inputs) -> anyhow::Result<Infallible> {
    let config = || watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE);
    let (own_node, name) = (config().fields(&format!("metadata.name={node_name}")), node_name.to_owned());
    let watches = [
        changes(
            client,
            config(),
            |service: &core::Service| Service::try_from(service),
            Kind { put: Change::Service, gone: |key| Some(Change::ServiceGone(key?)), all: Change::Services },
        ),
        changes(
            client,
            config(),
            move |slice: &discovery::EndpointSlice| Slice::new(slice, &name),
            Kind { put: Change::Slice, gone: |key| Some(Change::SliceGone(key?)), all: Change::Slices },
        ),
        changes(
            client,
            own_node,
            |node: &core::Node| Ok(Node::from(node)),
            Kind {
                put: |node| Change::Node(Some(node)),
                gone: |_| Some(Change::Node(None)),
                all: |mut nodes| Change::Node(nodes.pop()),
            },
        ),
    ];

    let mut listed = vec![false; watches.len()];
    let numbered = watches.into_iter().enumerate().map(|(kind, watch)| watch.map(move |news| (kind, news)));
    let mut watches = stream::select_all(numbered);
    let mut snapshot = Vec::new();
    while listed.contains(&false) {
        let (kind, news) = timeout(LIST_PATIENCE, watches.next()).await.ok().flatten().context("a list has stalled")?;
        if let Some(change) = news? {
            // A watch's first change is its whole list.
            listed[kind] = true;
            snapshot.push(change);
        }
    }
    inputs.send(Input::Synced(snapshot)).await;
    info!("in step with the API server");

    while let Some((_, news)) = watches.next().await {
        if let Some(change) = news? {
            inputs.send(Input::Changed(change)).await;
        }
    }
    bail!("the watches have ended")
}

/// How the events of one kind of object become changes.
struct Kind<T> {
    put: fn(T) -> Change,
    gone: fn(Option<Key>) -> Option<Change>,
    all: fn(Vec<T>) -> Change,
}

/// Watches one kind. A list, first or repeated, is gathered in slim form and comes out as one change.
fn changes<K, T>(
    client: &Client,
    config: watcher::Config,
    slim: impl Fn(&K) -> Result<T, Invalid> + Send + 'static,
    kind: Kind<T>,
) -> BoxStream<'static, anyhow::Result<Option<Change>>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + 'static,
{
    let slim = move |object: &K| {
        let complain =
            |invalid: &Invalid| warn!(kind = %K::kind(&()), name = object.name_any(), %invalid, "ignoring an object");
        slim(object).inspect_err(complain).ok()
    };
    let key = |object: &K| Key::long(&object.namespace()?, &object.name_any()).ok();
    let mut list = Vec::new();
    watcher::watcher(Api::<K>::all(client.clone()), config)
        // The watcher lists again by itself when its place in history has expired.
        .filter(|event| ready(!matches!(event, Err(watcher::Error::WatchError(status)) if status.code == 410)))
        .map(move |event| {
            Ok(match event.map_err(|error| describe(&K::plural(&()), error))? {
                Event::Init => {
                    list.clear();
                    None
                }
                Event::InitApply(object) => {
                    list.extend(slim(&object));
                    None
                }
                Event::InitDone => Some((kind.all)(std::mem::take(&mut list))),
                Event::Apply(object) => slim(&object).map(kind.put).or_else(|| (kind.gone)(key(&object))),
                Event::Delete(object) => (kind.gone)(key(&object)),
            })
        })
        .boxed()
}

fn describe(plural: &str, error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    let cause = match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => status.message,
        other => anyhow!(other).root_cause().to_string(),
    };
    anyhow!("watching {plural}: {cause}")
}
