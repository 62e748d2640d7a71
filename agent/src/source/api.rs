//! The API server's Services, EndpointSlices, Node and Pods.

use std::{convert::Infallible, path::Path};

use anyhow::{Context, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tracing::info;

use super::{
    Watcher,
    watch::{self, HEARTBEAT, Watch, listed},
};
use crate::model::{Change, Input, News, Node, Pod, Service, Slice};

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

/// Watches all that the health ports depend on.
pub async fn watch(watcher: Watcher, node_name: String) -> Infallible {
    let watches = || {
        let (client, name) = (&watcher.client, node_name.clone());
        let slices = watch::news(Api::all(client.clone()), watch::config(), move |slice: &EndpointSlice| {
            Slice::new(slice, &name)
        });
        let own = watch::config().fields(&format!("metadata.name={node_name}"));
        let node = watch::news(Api::all(client.clone()), own, |node: &core::Node| Ok(Node::from(node)));
        let own_node = |news| match news {
            News::Put(node) => Change::Node(Some(node)),
            News::Gone(_) => Change::Node(None),
            News::All(mut nodes) => Change::Node(nodes.pop()),
        };
        vec![services(client), changes(slices, Change::Slices), changes(node, own_node)]
    };
    watcher.keep("the API server", Input::SourceLost, || watcher.with_heartbeat(session(&watcher, watches()))).await
}

pub async fn watch_services(watcher: Watcher) -> Infallible {
    let session = || watcher.with_heartbeat(session(&watcher, vec![services(&watcher.client)]));
    watcher.keep("the API server", Input::SourceLost, session).await
}

/// Watches this node's Pods, in sessions of their own: the health ports must not wait for a permission that only
/// probes and mirroring need.
pub async fn watch_pods(watcher: Watcher, node_name: String) -> Infallible {
    let session = || async {
        // From the API server's cache, which alone has an index by node.
        let here = watch::config().any_semantic().fields(&format!("spec.nodeName={node_name}"));
        let mut pods = changes(
            watch::news(Api::all(watcher.client.clone()), here, |pod: &core::Pod| Pod::try_from(pod)),
            Change::Pods,
        );
        let list = loop {
            if let Some(list) = listed(&mut pods).await?? {
                break list;
            }
        };
        watcher.inputs.send(Input::Changed(list)).await;
        forward(&watcher, pods).await
    };
    watcher.keep("the Pods", Input::PodsLost, || watcher.with_heartbeat(session())).await
}

fn services(client: &Client) -> Watch<Change> {
    let slim = |service: &core::Service| Service::try_from(service);
    changes(watch::news(Api::all(client.clone()), watch::config(), slim), Change::Services)
}

fn changes<T: 'static>(news: Watch<News<T>>, change: fn(News<T>) -> Change) -> Watch<Change> {
    news.map_ok(move |news| news.map(change)).boxed()
}

/// Gathers every watch's first list into one step, and then passes changes on as they come.
async fn session(watcher: &Watcher, watches: Vec<Watch<Change>>) -> anyhow::Result<Infallible> {
    let mut has_list = vec![false; watches.len()];
    let numbered = watches.into_iter().enumerate().map(|(kind, watch)| watch.map(move |news| (kind, news)));
    let mut watches = stream::select_all(numbered);
    let mut snapshot = Vec::new();
    while has_list.contains(&false) {
        let (kind, news) = listed(&mut watches).await?;
        if let Some(change) = news? {
            // A watch's first change is its whole list.
            has_list[kind] = true;
            snapshot.push(change);
        }
    }
    watcher.inputs.send(Input::Synced(snapshot)).await;
    info!("in step with the API server");
    forward(watcher, watches.map(|(_, news)| news).boxed()).await
}

async fn forward(watcher: &Watcher, mut watch: Watch<Change>) -> anyhow::Result<Infallible> {
    while let Some(news) = watch.try_next().await? {
        if let Some(change) = news {
            watcher.inputs.send(Input::Changed(change)).await;
        }
    }
    bail!("the watches have ended")
}
