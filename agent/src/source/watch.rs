//! Following Kubernetes objects in their slim form.

use std::{
    convert::Infallible,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::StatusCode;
use kube::Client;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};
use tracing::warn;

use super::{
    Inputs,
    delta::Delta,
    fields::Object,
    query::Query,
    reflector::{Reflector, Update, key_of},
    request::Failure,
};
use crate::{
    model::{Invalid, Key, News},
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
    pub(super) fn watch<K: Object, T: Send + Sync + 'static>(
        &self,
        query: Query<K>,
        slim: impl Fn(&K) -> Result<T, Invalid> + Send + Sync + 'static,
    ) -> Watch<T> {
        self.watch_or(query, slim, |_, _| None)
    }

    /// Like [`Watcher::watch`], where `unreadable` gives what stands in for an object that cannot be read.
    pub(super) fn watch_or<K: Object, T: Send + Sync + 'static>(
        &self,
        query: Query<K>,
        slim: impl Fn(&K) -> Result<T, Invalid> + Send + Sync + 'static,
        unreadable: fn(&Key, &Value) -> Option<T>,
    ) -> Watch<T> {
        let plural = query.plural().to_owned();
        let kind = plural.clone();
        let convert = move |object: &Value| {
            let typed = serde_path_to_error::deserialize::<_, K>(object).map_err(|error| {
                // A parser's message can quote a whole value.
                Invalid::new(error.path().to_string(), error.inner().to_string().chars().take(300).collect::<String>())
            });
            let read = typed.and_then(|typed| slim(&typed)).inspect_err(|invalid| {
                let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
                warn!(kind, namespace, name, cause = invalid.to_string(), "cannot read an object");
            });
            let key = key_of(object)?;
            let slim = read.ok().or_else(|| unreadable(&key, object));
            Some((key, slim))
        };
        let ((sender, updates), mut task) = (mpsc::channel(16), JoinSet::new());
        task.spawn(Reflector::new(self.client.clone(), query, Arc::new(convert), sender).run());
        Watch {
            complaints: Complaints::new(format!("watching {plural}"), self),
            updates,
            _task: task,
            status: Status::Starting,
            gathered: Delta::default(),
        }
    }
}

/// Whether what a watch has given can be relied on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Status {
    /// The first list is under way.
    Starting,
    Current,
    /// Known or suspected to be behind.
    Lost(Failure),
}

impl Status {
    /// The status of two watches together.
    pub fn and<'a>(&'a self, other: &'a Self) -> &'a Self {
        match (self, other) {
            (Self::Current, _) | (Self::Starting, Self::Lost(_)) => other,
            _ => self,
        }
    }
}

/// A running watch, which recovers from any failure by itself and ends when this is dropped.
///
/// Call [`Watch::changed`] in a loop. After it, look at [`Watch::status`], and either take the news or look at all the
/// objects.
pub(super) struct Watch<T> {
    updates: mpsc::Receiver<Update<T>>,
    _task: JoinSet<Infallible>,
    status: Status,
    gathered: Delta<T>,
    complaints: Complaints,
}

impl<T> Watch<T> {
    /// Waits for a change of the objects or of the status. It is safe to cancel.
    pub async fn changed(&mut self) {
        match self.updates.recv().await.expect("the task runs until the watch is dropped") {
            Update::Current(backlog) => {
                self.gathered.merge(backlog);
                self.status = Status::Current;
            }
            Update::Changed(key, object) => self.gathered.set(key, object),
            Update::Lost(failure) => self.status = Status::Lost(self.complaints.note(failure)),
        }
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    /// What has changed since the last call. A list comes as one `News::All`, with its backlog applied.
    pub fn take_news(&mut self) -> Vec<News<T>> {
        mem::take(&mut self.gathered).into_news()
    }

    /// All the objects in the order of their keys, provided that the news is never taken.
    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.gathered.objects()
    }
}

/// Counts the failures of one activity, and logs one a minute.
pub(super) struct Complaints {
    activity: String,
    telemetry: Telemetry,
    logged: Option<(Instant, Option<StatusCode>)>,
}

impl Complaints {
    pub fn new(activity: String, watcher: &Watcher) -> Self {
        Self { activity, telemetry: watcher.telemetry.clone(), logged: None }
    }

    /// Gives the failure back, with the activity named in its cause.
    pub fn note(&mut self, failure: Failure) -> Failure {
        let cause = format!("{}: {}", self.activity, failure.cause);
        // An expired version is routine.
        if !failure.is(StatusCode::GONE) {
            self.telemetry.source_errors.inc();
            // A refusal that follows a broken connection is news.
            let is_repeat = |(at, code): (Instant, _)| {
                at.elapsed() < Duration::from_secs(60) && (code == failure.code || !failure.is(StatusCode::FORBIDDEN))
            };
            if !self.logged.is_some_and(is_repeat) {
                warn!(cause, "the API server cannot be watched; retrying");
                self.logged = Some((Instant::now(), failure.code));
            }
        }
        Failure { cause, ..failure }
    }
}
