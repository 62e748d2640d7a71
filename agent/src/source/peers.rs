//! The few other Nodes that a drain depends on. Only a drained node watches any, and each by its name, which the API
//! server has an index for.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
};

use k8s_openapi::api::core::v1 as core;
use tokio::{
    sync::watch::Receiver,
    task::{AbortHandle, JoinSet},
};

use super::{Watcher, query::Query, watch::Status};
use crate::model::{Input, Node};

/// Nodes watched at once. A drain that depends on further ones waits.
const MAX_PEERS: usize = 256;

pub(crate) async fn watch(watcher: Watcher, mut wanted: Receiver<BTreeSet<Box<str>>>) -> Infallible {
    let (mut tasks, mut followed) = (JoinSet::new(), HashMap::<Box<str>, AbortHandle>::new());
    while wanted.changed().await.is_ok() {
        let names = wanted.borrow_and_update().clone();
        let unneeded: Vec<_> = followed.extract_if(|name, _| !names.contains(name)).collect();
        for (name, task) in unneeded {
            task.abort();
            watcher.inputs.send(Input::PeerForgotten(name)).await;
        }
        while tasks.try_join_next().is_some() {}
        for name in names {
            if followed.len() < MAX_PEERS {
                followed.entry(name.clone()).or_insert_with(|| tasks.spawn(follow(watcher.clone(), name)));
            }
        }
    }
    std::future::pending().await
}

/// While the watch is lost, the engine keeps what it last heard, as it does of its own Node.
async fn follow(watcher: Watcher, name: Box<str>) -> Infallible {
    let mut node = watcher.watch(Query::all().named(&name), |node: &core::Node| Ok(Node::from(node)));
    loop {
        node.changed().await;
        if *node.status() == Status::Current {
            let input = Input::Peer(name.clone(), node.objects().next().cloned());
            watcher.inputs.send(input).await;
        }
    }
}
