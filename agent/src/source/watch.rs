//! Watching Kubernetes objects, each converted to its type in `model`.

use std::{convert::Infallible, mem, sync::Arc};

use kube::Client;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};
use tracing::warn;

use super::{
    Inputs,
    delta::Delta,
    error_log::ErrorLog,
    fields::Kind,
    query::Query,
    reflector::{Reflector, Update, key_of},
    request::ApiError,
};
use crate::{
    model::{Invalid, Key, ObjectChange},
    telemetry::Telemetry,
};

/// What every source that reads the API server needs.
#[derive(Clone)]
pub struct Watcher {
    pub client: Client,
    pub inputs: Inputs,
    pub telemetry: Telemetry,
}

impl Watcher {
    /// Starts a watch. An object that cannot be read is named in the log, and taken to be absent.
    pub(super) fn watch<K: Kind, T: Send + Sync + 'static>(
        &self,
        query: Query<K>,
        to_model: impl Fn(&K) -> Result<T, Invalid> + Send + Sync + 'static,
    ) -> Watch<T> {
        self.watch_with_fallback(query, to_model, |_, _| None)
    }

    /// Starts a watch. An object that cannot be read is named in the log, and replaced with what `fallback` gives.
    pub(super) fn watch_with_fallback<K: Kind, T: Send + Sync + 'static>(
        &self,
        query: Query<K>,
        to_model: impl Fn(&K) -> Result<T, Invalid> + Send + Sync + 'static,
        fallback: fn(&Key, &Value) -> Option<T>,
    ) -> Watch<T> {
        let plural = query.plural().to_owned();
        let errors = ErrorLog::new(format!("watching {plural}"), self.telemetry.clone());
        let convert = move |object: &Value| {
            let converted = deserialize(object).and_then(|typed| to_model(&typed));
            if let Err(invalid) = &converted {
                let namespace = object["metadata"]["namespace"].as_str();
                let name = object["metadata"]["name"].as_str();
                warn!(kind = plural, namespace, name, cause = invalid.to_string(), "cannot read an object");
            }
            let key = key_of(object)?;
            let converted = converted.ok().or_else(|| fallback(&key, object));
            Some((key, converted))
        };
        let (sender, updates) = mpsc::channel(16);
        let mut reflector = JoinSet::new();
        reflector.spawn(Reflector::new(self.client.clone(), query, Arc::new(convert), sender).run());
        Watch { updates, _reflector: reflector, status: WatchStatus::Starting, untaken: Delta::default(), errors }
    }
}

fn deserialize<K: Kind>(object: &Value) -> Result<K, Invalid> {
    serde_path_to_error::deserialize(&*K::supported_part(object)).map_err(|error| {
        // A parser's message can quote a whole value.
        let cause: String = error.inner().to_string().chars().take(300).collect();
        Invalid::new(error.path().to_string(), cause)
    })
}

/// Whether the objects of a watch can be relied on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WatchStatus {
    /// The first list is under way.
    Starting,
    Current,
    /// The watch is known or suspected to be behind the API server.
    Lost(ApiError),
}

impl WatchStatus {
    /// The status of two watches together, which is the worse of the two.
    pub fn and<'a>(&'a self, other: &'a Self) -> &'a Self {
        match (self, other) {
            (Self::Current, _) | (Self::Starting, Self::Lost(_)) => other,
            _ => self,
        }
    }
}

/// A running watch, which recovers from any error by itself and ends when this is dropped.
///
/// Call [`Watch::changed`] in a loop. After it, look at [`Watch::status`], and use either [`Watch::take_changes`] or
/// [`Watch::objects`], but never both on one watch.
pub(super) struct Watch<T> {
    updates: mpsc::Receiver<Update<T>>,
    /// Aborts the task when it is dropped.
    _reflector: JoinSet<Infallible>,
    status: WatchStatus,
    /// The changes since the last [`Watch::take_changes`].
    untaken: Delta<T>,
    errors: ErrorLog,
}

impl<T> Watch<T> {
    /// Waits for a change of the objects or of the status. It is safe to cancel.
    pub async fn changed(&mut self) {
        match self.updates.recv().await.expect("the task runs until the watch is dropped") {
            Update::Current(backlog) => {
                self.untaken.merge(backlog);
                self.status = WatchStatus::Current;
            }
            Update::Changed(key, object) => self.untaken.set(key, object),
            Update::Lost(error) => self.status = WatchStatus::Lost(self.errors.record(error)),
        }
    }

    pub fn status(&self) -> &WatchStatus {
        &self.status
    }

    /// What has changed since the last call. A list comes as one `ObjectChange::All`, with its backlog applied.
    pub fn take_changes(&mut self) -> Vec<ObjectChange<T>> {
        mem::take(&mut self.untaken).into_changes()
    }

    /// All the objects in the order of their keys, provided that [`Watch::take_changes`] is never called.
    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.untaken.objects()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_watches_have_the_worse_status() {
        let best_to_worst = [WatchStatus::Current, WatchStatus::Starting, WatchStatus::Lost(ApiError::new("why"))];
        for (rank, better) in best_to_worst.iter().enumerate() {
            for worse in &best_to_worst[rank..] {
                assert_eq!(better.and(worse), worse);
                assert_eq!(worse.and(better), worse);
            }
        }
    }
}
