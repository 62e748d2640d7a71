//! The few other Nodes that a drain depends on. Only a drained node watches any, and each by its name, which the API
//! server has an index for.

use std::{collections::BTreeSet, convert::Infallible};

use k8s_openapi::api::core::v1 as core;
use tokio::sync::watch::Receiver;

use super::{Watcher, query::Query, watch::WatchStatus};
use crate::{
    model::{Input, Node},
    tasks::TaskSet,
};

/// Nodes watched at once. A drain that depends on further ones waits.
const MAX_PEERS: usize = 256;

/// Watches the Nodes whose names are `wanted`, and no others.
pub(crate) async fn watch(watcher: Watcher, mut wanted: Receiver<BTreeSet<Box<str>>>) -> Infallible {
    let mut tasks = TaskSet::default();
    while wanted.changed().await.is_ok() {
        let names = wanted.borrow_and_update().clone();
        let reconciled = tasks.reconcile_keys(&names, MAX_PEERS, |name| watch_node(watcher.clone(), name.clone()));
        for name in reconciled.stopped {
            watcher.inputs.send(Input::PeerForgotten(name)).await;
        }
    }
    std::future::pending().await
}

/// Reports every change of one Node. While the watch is lost, the engine keeps what it was last sent.
async fn watch_node(watcher: Watcher, name: Box<str>) -> Infallible {
    let mut node = watcher.watch(Query::all().named(&name), |node: &core::Node| Ok(Node::from(node)));
    loop {
        node.changed().await;
        if *node.status() == WatchStatus::Current {
            let input = Input::Peer(name.clone(), node.objects().next().cloned());
            watcher.inputs.send(input).await;
        }
    }
}
