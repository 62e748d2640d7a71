//! The API server's Services, EndpointSlices, Node and Pods.

use std::convert::Infallible;

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use serde_json::Value;

pub use super::client::connect;
use super::{
    Watcher,
    query::Query,
    request::ApiError,
    sync_reporter::SyncReporter,
    watch::{Watch, WatchStatus},
};
use crate::model::{Change, Input, Key, Node, ObjectChange, Pod, SERVICE_LABEL, Service, Slice};

/// Watches all that the health ports depend on: Services, EndpointSlices and the agent's own Node.
pub async fn watch(watcher: Watcher, node_name: String) -> Infallible {
    let mut services = start_service_watch(&watcher);
    let mut node = OwnNodeWatch::start(&watcher, &node_name);
    let to_model = move |slice: &EndpointSlice| Slice::stored(slice, &node_name);
    let mut slices = watcher.watch_with_fallback(Query::all(), to_model, unreadable_slice);
    let mut reporter = SyncReporter::new(watcher.inputs);
    loop {
        tokio::select! {
            () = services.changed() => {}
            () = slices.changed() => {}
            () = node.changed() => {}
        }
        let status = services.status().and(slices.status()).and(&node.status).clone();
        let take_changes = || {
            let services = services.take_changes().into_iter().map(Change::Services);
            let slices = slices.take_changes().into_iter().map(Change::Slices);
            services.chain(slices).chain(node.unreported.take()).collect()
        };
        reporter.report(status, take_changes).await;
    }
}

/// Watches Services alone, for a process that answers no health check.
pub async fn watch_services(watcher: Watcher) -> Infallible {
    let mut services = start_service_watch(&watcher);
    let mut reporter = SyncReporter::new(watcher.inputs);
    loop {
        services.changed().await;
        let status = services.status().clone();
        reporter.report(status, || services.take_changes().into_iter().map(Change::Services).collect()).await;
    }
}

/// Watches this node's Pods. This is separate from [`watch`], since the health ports must not wait for a permission
/// that only pod probes and mirroring need.
pub async fn watch_pods(watcher: Watcher, node_name: String) -> Infallible {
    let on_this_node = Query::all().with_field("spec.nodeName", &node_name);
    let mut pods = watcher.watch(on_this_node, |pod: &core::Pod| Pod::try_from(pod));
    let mut reported: Option<Vec<Pod>> = None;
    loop {
        pods.changed().await;
        match pods.status() {
            WatchStatus::Starting => {}
            WatchStatus::Lost(error) => {
                reported = None;
                watcher.inputs.send(Input::PodsLost(error.cause.clone())).await;
            }
            WatchStatus::Current => {
                if reported.as_ref().is_some_and(|reported| pods.objects().eq(reported)) {
                    continue;
                }
                // A node has few Pods, so each change is sent as all of them. That also ends a `PodsLost`.
                let all: Vec<_> = pods.objects().cloned().collect();
                reported = Some(all.clone());
                watcher.inputs.send(Input::Changed(Change::Pods(ObjectChange::All(all)))).await;
            }
        }
    }
}

fn start_service_watch(watcher: &Watcher) -> Watch<Service> {
    watcher.watch(Query::all(), |service: &core::Service| Service::try_from(service))
}

/// What stands in for an EndpointSlice that cannot be read, so that its Service knows of the gap.
fn unreadable_slice(key: &Key, object: &Value) -> Option<Slice> {
    let service = object["metadata"]["labels"][SERVICE_LABEL].as_str();
    Some(Slice::unreadable(key.clone(), service.and_then(|name| Key::new(key.namespace(), name).ok())))
}

/// The watch on the agent's own Node. It counts as lost while the Node cannot be read: such a Node has not been
/// deleted, but may ask for a drain.
struct OwnNodeWatch {
    watch: Watch<OwnNode>,
    status: WatchStatus,
    /// The change that the engine has yet to be sent.
    unreported: Option<Change>,
}

enum OwnNode {
    Readable(Node),
    Unreadable,
}

impl OwnNodeWatch {
    fn start(watcher: &Watcher, name: &str) -> Self {
        let to_model = |node: &core::Node| Ok(OwnNode::Readable(Node::from(node)));
        let watch = watcher.watch_with_fallback(Query::all().named(name), to_model, |_, _| Some(OwnNode::Unreadable));
        Self { watch, status: WatchStatus::Starting, unreported: None }
    }

    async fn changed(&mut self) {
        self.watch.changed().await;
        self.status = self.watch.status().clone();
        if self.status != WatchStatus::Current {
            return;
        }
        match self.watch.objects().next() {
            Some(OwnNode::Readable(node)) => self.unreported = Some(Change::Node(Some(node.clone()))),
            None => self.unreported = Some(Change::Node(None)),
            Some(OwnNode::Unreadable) => {
                self.status = WatchStatus::Lost(ApiError::new("the Node cannot be read; the log says why"));
            }
        }
    }
}
