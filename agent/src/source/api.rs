//! The API server's Services, EndpointSlices, Node and Pods.

use std::{convert::Infallible, mem, path::Path};

use anyhow::Context;
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::Value;
use tracing::info;

use super::{
    Inputs, Watcher, client,
    query::Query,
    request::Failure,
    watch::{Status, Watch},
};
use crate::model::{Change, Input, Key, News, Node, Pod, SERVICE_LABEL, Service, Slice};

/// A client for `kubeconfig`, or else for `KUBECONFIG`, or else for the cluster that the agent runs in.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
            let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            config.with_context(|| format!("cannot use {}", path.display()))?
        }
        None => Config::infer().await.context(
            "found no cluster: give --kubeconfig FILE, set KUBECONFIG, run in a pod, or use --manifests PATH",
        )?,
    };
    client::new(&config).context("cannot make a client for the API server")
}

/// Watches all that the health ports depend on.
pub async fn watch(watcher: Watcher, node_name: String) -> Infallible {
    let mut services = services(&watcher);
    let mut node = OwnNode::new(&watcher, &node_name);
    let slim = move |slice: &EndpointSlice| Slice::stored(slice, &node_name);
    let mut slices = watcher.watch_or(Query::all(), slim, unreadable_slice);
    let mut feed = Feed::new(watcher.inputs);
    loop {
        tokio::select! {
            () = services.changed() => {}
            () = slices.changed() => {}
            () = node.changed() => {}
        }
        let status = services.status().and(slices.status()).and(&node.status).clone();
        let take_changes = || {
            let services = services.take_news().into_iter().map(Change::Services);
            let slices = slices.take_news().into_iter().map(Change::Slices);
            services.chain(slices).chain(node.change.take()).collect()
        };
        feed.tell(status, take_changes).await;
    }
}

pub async fn watch_services(watcher: Watcher) -> Infallible {
    let (mut services, mut feed) = (services(&watcher), Feed::new(watcher.inputs));
    loop {
        services.changed().await;
        let status = services.status().clone();
        feed.tell(status, || services.take_news().into_iter().map(Change::Services).collect()).await;
    }
}

/// Watches this node's Pods, apart from the rest: the health ports must not wait for a permission that only probes
/// and mirroring need.
pub async fn watch_pods(watcher: Watcher, node_name: String) -> Infallible {
    let here = Query::all().with_field("spec.nodeName", &node_name);
    let mut pods = watcher.watch(here, |pod: &core::Pod| Pod::try_from(pod));
    let mut told = None;
    loop {
        pods.changed().await;
        match pods.status() {
            Status::Starting => {}
            Status::Lost(failure) => {
                told = None;
                watcher.inputs.send(Input::PodsLost(failure.cause.clone())).await;
            }
            // A node has few Pods, so each change comes as all of them, which is also the all-clear.
            Status::Current if told.as_ref().is_none_or(|told| !pods.objects().eq(told)) => {
                let all: &Vec<_> = told.insert(pods.objects().cloned().collect());
                watcher.inputs.send(Input::Changed(Change::Pods(News::All(all.clone())))).await;
            }
            Status::Current => {}
        }
    }
}

fn services(watcher: &Watcher) -> Watch<Service> {
    watcher.watch(Query::all(), |service: &core::Service| Service::try_from(service))
}

fn unreadable_slice(key: &Key, object: &Value) -> Option<Slice> {
    let service = object["metadata"]["labels"][SERVICE_LABEL].as_str();
    Some(Slice::unreadable(key.clone(), service.and_then(|name| Key::new(key.namespace(), name).ok())))
}

/// The agent's own Node. While it cannot be read it counts as lost: it has not been deleted, but may ask for a drain.
struct OwnNode {
    /// `None` stands for a Node that cannot be read.
    watch: Watch<Option<Node>>,
    status: Status,
    /// What the engine has yet to hear.
    change: Option<Change>,
}

impl OwnNode {
    fn new(watcher: &Watcher, name: &str) -> Self {
        let slim = |node: &core::Node| Ok(Some(Node::from(node)));
        let watch = watcher.watch_or(Query::all().named(name), slim, |_, _| Some(None));
        Self { watch, status: Status::Starting, change: None }
    }

    async fn changed(&mut self) {
        self.watch.changed().await;
        self.status = self.watch.status().clone();
        if self.status == Status::Current {
            match self.watch.objects().next() {
                Some(None) => self.status = Status::Lost(Failure::new("the Node cannot be read; the log says why")),
                node => self.change = Some(Change::Node(node.cloned().flatten())),
            }
        }
    }
}

/// Tells the engine of the changes and the status of a group of watches.
struct Feed {
    inputs: Inputs,
    status: Status,
    has_synced: bool,
}

impl Feed {
    fn new(inputs: Inputs) -> Self {
        Self { inputs, status: Status::Starting, has_synced: false }
    }

    async fn tell(&mut self, status: Status, take_changes: impl FnOnce() -> Vec<Change>) {
        let is_new = mem::replace(&mut self.status, status) != self.status;
        if is_new && let Status::Lost(failure) = &self.status {
            self.inputs.send(Input::SourceLost(failure.cause.clone())).await;
        }
        let is_all_clear = is_new && self.status == Status::Current;
        // The first picture is one step. Later, a kind that is current does not wait for one that is not.
        if !self.has_synced && !is_all_clear {
            return;
        }
        let mut lists = Vec::new();
        for change in take_changes() {
            let is_list = matches!(change, Change::Services(News::All(_)) | Change::Slices(News::All(_)));
            if is_all_clear && (is_list || !self.has_synced) {
                lists.push(change);
            } else {
                self.inputs.send(Input::Changed(change)).await;
            }
        }
        if is_all_clear {
            self.has_synced = true;
            self.inputs.send(Input::Synced(lists)).await;
            info!("in step with the API server");
        }
    }
}
