//! Watching the API server.
//!
//! kube's watcher says nothing when it has recovered, and takes minutes to notice a black hole. So watches run in
//! sessions under a heartbeat: any failure ends one, and the next session's complete list is the all-clear.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt::Debug,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use futures_util::{Stream, StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Backoff, Inputs};
use crate::{
    model::{Input, Invalid, Key, News},
    telemetry::Telemetry,
};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);
/// A watch is renewed this often, which bounds how long a dead connection or a withdrawn permission goes unseen.
const WATCH_SECONDS: u32 = 60;
/// How long a list may go without progress.
const LIST_PATIENCE: Duration = Duration::from_secs(90);
/// Objects in one page of a list. A page is in memory in its full form.
const PAGE: u32 = 100;
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

/// What every source that reads the API server needs.
#[derive(Clone)]
pub struct Watcher {
    pub client: Client,
    pub inputs: Inputs,
    pub telemetry: Telemetry,
}

impl Watcher {
    /// Runs one session after another. Each failure is told to the engine as `lost`.
    pub(super) async fn keep<F>(
        &self,
        what: &str,
        lost: impl Fn(String) -> Input,
        session: impl Fn() -> F,
    ) -> Infallible
    where
        F: Future<Output = anyhow::Result<Infallible>>,
    {
        let (mut backoff, mut complained) = (RETRY, None::<Instant>);
        loop {
            let started = Instant::now();
            let Err(error) = session().await;
            self.telemetry.source_errors.inc();
            let cause = error.to_string();
            if complained.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
                warn!(cause, "{what} cannot be watched; retrying");
                complained = Some(Instant::now());
            }
            self.inputs.send(lost(cause)).await;
            if started.elapsed() > Duration::from_secs(30) {
                backoff = RETRY;
            }
            sleep(backoff.next_wait()).await;
        }
    }

    /// Runs a session until the API server has been silent for two beats.
    pub(super) async fn with_heartbeat(
        &self,
        session: impl Future<Output = anyhow::Result<Infallible>>,
    ) -> anyhow::Result<Infallible> {
        let heartbeat = async {
            let mut missed = 0;
            while missed < 2 {
                if missed == 0 {
                    sleep(Backoff::jitter(HEARTBEAT)).await;
                }
                // Any answer shows that it is there, a refusal too.
                let beat = timeout(HEARTBEAT, self.client.apiserver_version()).await;
                missed = if matches!(beat, Ok(Ok(_) | Err(kube::Error::Api(_)))) { 0 } else { missed + 1 };
            }
            bail!("the API server does not answer")
        };
        tokio::select! {
            ended = session => ended,
            ended = heartbeat => ended,
        }
    }
}

pub(super) fn config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE)
}

/// `None` stands for progress in a list.
pub(super) type Watch<T> = BoxStream<'static, anyhow::Result<Option<T>>>;

/// Watches one kind. A list, first or repeated, is gathered in slim form and comes out as one piece of news.
pub(super) fn news<K, T>(
    api: Api<K>,
    config: watcher::Config,
    slim: impl Fn(&K) -> Result<T, Invalid> + Send + 'static,
) -> Watch<News<T>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + 'static,
{
    let plural = api.resource_url().rsplit('/').next().unwrap_or_default().to_owned();
    let kind = plural.clone();
    let slim = move |object: &K| {
        slim(object).inspect_err(|invalid| warn!(kind, name = object.name_any(), %invalid, "ignoring an object")).ok()
    };
    let gone = |object: &K| Key::of(object.meta()).ok().map(News::Gone);
    let mut list = Vec::new();
    watcher::watcher(api, config)
        // The watcher lists again by itself when its place in history has expired.
        .filter(|event| ready(!matches!(event, Err(watcher::Error::WatchError(status)) if status.code == 410)))
        .map(move |event| {
            Ok(match event.map_err(|error| describe(&plural, error))? {
                Event::Init => {
                    list.clear();
                    None
                }
                Event::InitApply(object) => {
                    list.extend(slim(&object));
                    None
                }
                Event::InitDone => Some(News::All(std::mem::take(&mut list))),
                Event::Apply(object) => slim(&object).map(News::Put).or_else(|| gone(&object)),
                Event::Delete(object) => gone(&object),
            })
        })
        .boxed()
}

/// Watches a few objects, and gives all of them after each change.
pub(super) fn collection<K, T>(
    api: Api<K>,
    config: watcher::Config,
    slim: impl Fn(&K) -> Result<T, Invalid> + Send + 'static,
) -> BoxStream<'static, anyhow::Result<Vec<T>>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + Send + 'static,
{
    let mut all = BTreeMap::new();
    let gather = move |news| {
        match news {
            None => return ready(Ok(None)),
            Some(News::Put((key, object))) => drop(all.insert(key, object)),
            Some(News::Gone(key)) => drop(all.remove(&key)),
            Some(News::All(objects)) => all = BTreeMap::from_iter(objects),
        }
        ready(Ok(Some(all.values().cloned().collect())))
    };
    news(api, config, move |object| Ok((Key::of(object.meta())?, slim(object)?))).try_filter_map(gather).boxed()
}

/// The next item of a watch whose first list is still under way.
pub(super) async fn listed<T>(watch: &mut (impl Stream<Item = T> + Unpin)) -> anyhow::Result<T> {
    timeout(LIST_PATIENCE, watch.next()).await.ok().flatten().context("a list has stalled")
}

fn describe(plural: &str, error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    let cause = match error {
        InitialListFailed(error) | WatchStartFailed(error) => cause(error),
        WatchError(status) => status.message,
        other => anyhow!(other).root_cause().to_string(),
    };
    anyhow!("watching {plural}: {cause}")
}

/// The part of an error that tells a user what is wrong.
pub fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => anyhow!(other).root_cause().to_string(),
    }
}
