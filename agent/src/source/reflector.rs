//! The list and watch of one kind, and knowing whether they are current.
//!
//! kube's watcher does not say when it has recovered, ignores `Retry-After`, starts a failed list from its first page,
//! and fails on one object that it cannot parse.

use std::{
    convert::Infallible,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::StatusCode;
use kube::Client;
use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    backoff::{Backoff, jitter, spread},
    delta::Delta,
    events::{EventStream, EventType, WatchEvent},
    fields::Kind,
    list::{Page, read_page},
    query::Query,
    request::{self, ApiError, RESPONSE_TIMEOUT, read_backoff},
};
use crate::model::Key;

/// Objects in one page of a list. The API server's cache ignores it, and an API server without one needs it.
const PAGE_SIZE: &str = "500";
/// How many requests in a row may get "too many requests" before the watch is reported as lost.
const MAX_THROTTLED: u32 = 3;
/// When an API server restarts, every node's version expires at once. Their lists are spread over this long.
const RELIST_SPREAD: Duration = Duration::from_secs(2);
/// A watch lasts from half of this to all of it.
const MAX_WATCH_SECONDS: u64 = 600;
/// The shortest watch that can be asked for.
const SHORT_WATCH: Duration = Duration::from_secs(1);
/// A watch whose renewal takes longer than this is reported as lost.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);
/// A watch gets a bookmark every minute. One that gets nothing is renewed, since an HTTP proxy that answers pings
/// itself may have lost the API server.
const MAX_SILENCE: Duration = Duration::from_secs(90);
/// If a watch goes unread for this long, as in a stopped process, what waits in its socket is old.
const MAX_UNREAD: Duration = Duration::from_secs(5);

/// What a [`Reflector`] sends.
pub(super) enum Update<T> {
    /// The objects are current as of these changes, and until the next `Lost`.
    Current(Delta<T>),
    /// An object has changed, or with `None` is gone.
    Changed(Key, Option<T>),
    /// The objects may be out of date, until the next `Current`.
    Lost(ApiError),
}

/// Gives an object's key and its form in `model`, which is `None` if the object is to be taken as absent. An object
/// without a valid key gives nothing at all.
pub(super) type Convert<T> = Arc<dyn Fn(&Value) -> Option<(Key, Option<T>)> + Send + Sync>;

/// How far a [`Reflector`] has read.
enum Position {
    Unlisted,
    /// Between two pages of a list.
    MidList {
        continue_token: String,
    },
    /// After a list. A watch resumes from this resource version.
    Listed {
        version: String,
    },
}

/// Lists and watches the objects of one query for ever, and sends what happens to them.
pub(super) struct Reflector<K, T> {
    client: Client,
    query: Query<K>,
    convert: Convert<T>,
    updates: mpsc::Sender<Update<T>>,
    position: Position,
    /// The version that was reached before it expired. An older list would go back in time.
    expired_version: Option<String>,
    /// What has arrived while the objects were not current. It is held back until they are.
    backlog: Delta<T>,
    is_current: bool,
    backoff: Backoff,
    /// Failures since the last progress.
    failures: u32,
}

impl<K: Kind, T: Send + Sync + 'static> Reflector<K, T> {
    pub fn new(client: Client, query: Query<K>, convert: Convert<T>, updates: mpsc::Sender<Update<T>>) -> Self {
        Self {
            client,
            query,
            convert,
            updates,
            position: Position::Unlisted,
            expired_version: None,
            backlog: Delta::default(),
            is_current: false,
            backoff: read_backoff(),
            failures: 0,
        }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            let Err(error) = self.sync_and_watch().await;
            let mut wait = error.retry_delay(&mut self.backoff);
            if error.is(StatusCode::GONE) {
                if let Position::Listed { version } = mem::replace(&mut self.position, Position::Unlisted) {
                    self.expired_version = Some(version);
                }
                wait += spread(RELIST_SPREAD);
            }
            self.failures += 1;
            let is_briefly_throttled = error.is(StatusCode::TOO_MANY_REQUESTS) && self.failures <= MAX_THROTTLED;
            let was_current = mem::take(&mut self.is_current);
            if was_current || !is_briefly_throttled {
                self.send(Update::Lost(error)).await;
            }
            sleep(wait).await;
        }
    }

    async fn send(&mut self, update: Update<T>) {
        // When the receiver goes, this task is ended too.
        let _ = self.updates.send(update).await;
    }

    fn reset_backoff(&mut self) {
        self.backoff = read_backoff();
        self.failures = 0;
    }

    fn version(&self) -> Option<&str> {
        if let Position::Listed { version } = &self.position { Some(version) } else { None }
    }

    /// Becomes current, and stays so until something fails.
    async fn sync_and_watch(&mut self) -> Result<Infallible, ApiError> {
        let started = Instant::now();
        self.catch_up().await?;
        // What took this long is old again by now.
        if started.elapsed() > MAX_UNREAD {
            self.catch_up().await?;
        }
        let lifetime = || Duration::from_secs(fastrand::u64(MAX_WATCH_SECONDS / 2..=MAX_WATCH_SECONDS));
        let mut events = self.open_watch(lifetime()).await?;
        let backlog = mem::take(&mut self.backlog);
        let current_since = Instant::now();
        self.is_current = true;
        self.send(Update::Current(backlog)).await;
        loop {
            let forwarded = self.forward(events).await;
            // A watch that keeps breaking soon after it starts is no progress.
            if current_since.elapsed() > RESPONSE_TIMEOUT {
                self.reset_backoff();
            }
            forwarded?;
            let renewal = timeout(RENEWAL_TIMEOUT, self.open_watch(lifetime())).await;
            events = renewal.map_err(|_| ApiError::new("the API server is slow to renew the watch"))??;
        }
    }

    /// Gathers in the backlog all that has happened until now.
    async fn catch_up(&mut self) -> Result<(), ApiError> {
        if let Position::MidList { .. } = self.position {
            self.list().await?;
        }
        // Asking also brings the API server's cache up to date, so a list that follows seldom needs more.
        let asked_at = Instant::now();
        let mut newest = self.newest_version().await?;
        // The API server does not refuse a watch from the future. It sends nothing until it gets there.
        if self.version().is_some_and(|version| is_older(&newest, version)) {
            let cause = "the API server has gone back in time, as after a restore";
            return Err(ApiError { code: Some(StatusCode::GONE), ..ApiError::new(cause) });
        }
        if self.version().is_none() {
            self.list().await?;
            if asked_at.elapsed() > SHORT_WATCH {
                newest = self.newest_version().await?;
            }
        }
        while self.is_behind(&newest) {
            let may_have_more = self.read_backlog(&newest).await?;
            if !may_have_more {
                break;
            }
        }
        Ok(())
    }

    fn is_behind(&self, newest: &str) -> bool {
        self.version().is_none_or(|version| version != newest && !is_older(newest, version))
    }

    async fn newest_version(&mut self) -> Result<String, ApiError> {
        let body = request::get(&self.client, &self.query.newest_version_url()).await?;
        let page = read_page(body, K::field_tree(), |_| None::<()>).await?;
        Ok(page.metadata.resource_version)
    }

    /// Lists, or goes on from the page at which the last try failed.
    async fn list(&mut self) -> Result<(), ApiError> {
        let mut from_cache = true;
        loop {
            let url = match &self.position {
                Position::Listed { .. } => return Ok(()),
                Position::MidList { continue_token } => {
                    self.query.url(&[("limit", PAGE_SIZE), ("continue", continue_token)])
                }
                Position::Unlisted if from_cache => self.query.url(&[("limit", PAGE_SIZE), ("resourceVersion", "0")]),
                Position::Unlisted => self.query.url(&[("limit", PAGE_SIZE)]),
            };
            let body = request::get(&self.client, &url).await?;
            let convert = self.convert.clone();
            let Page { metadata, items } = read_page(body, K::field_tree(), move |item| convert(item)).await?;
            if let Position::Unlisted = self.position {
                let goes_back_in_time =
                    self.expired_version.as_ref().is_some_and(|seen| is_older(&metadata.resource_version, seen));
                if from_cache && goes_back_in_time {
                    from_cache = false;
                    continue;
                }
                self.backlog = Delta::cleared();
            }
            for (key, object) in items {
                self.backlog.set(key, object);
            }
            match metadata.continue_token.filter(|token| !token.is_empty()) {
                Some(continue_token) => {
                    self.position = Position::MidList { continue_token };
                    self.reset_backoff();
                }
                None => self.position = Position::Listed { version: metadata.resource_version },
            }
        }
    }

    /// Reads a short watch into the backlog, and tells whether there may be more.
    ///
    /// Nothing marks the end of a backlog, and a quiet kind never gets to the newest version, which all kinds share.
    /// But a watch that the API server ends with nothing sent shows that there was nothing to send.
    async fn read_backlog(&mut self, newest: &str) -> Result<bool, ApiError> {
        let opened = Instant::now();
        let mut has_changes = false;
        let mut events = self.open_watch(SHORT_WATCH).await?;
        while self.is_behind(newest) {
            let event = timeout(RESPONSE_TIMEOUT, events.next())
                .await
                .map_err(|_| ApiError::new("the watch has stalled"))??;
            let Some(event) = event else {
                if !has_changes {
                    check_duration(opened)?;
                }
                return Ok(has_changes);
            };
            has_changes |= event.kind != EventType::Bookmark;
            if let Some((key, object)) = self.advance(&event) {
                self.backlog.set(key, object);
            }
        }
        Ok(false)
    }

    /// Passes events on until the watch is due for renewal.
    async fn forward(&mut self, mut events: EventStream) -> Result<(), ApiError> {
        let max_silence = jitter(MAX_SILENCE);
        let opened = Instant::now();
        let mut last_read = opened;
        let mut last_event = opened;
        while last_event.elapsed() < max_silence {
            let read = timeout(MAX_UNREAD / 2, events.next()).await;
            if last_read.elapsed() > MAX_UNREAD {
                return Err(ApiError::new("the agent has been held up, and may have missed changes"));
            }
            last_read = Instant::now();
            let Ok(event) = read else { continue };
            let Some(event) = event? else { return check_duration(opened) };
            last_event = last_read;
            if let Some((key, object)) = self.advance(&event) {
                self.send(Update::Changed(key, object)).await;
            }
        }
        Ok(())
    }

    async fn open_watch(&mut self, lifetime: Duration) -> Result<EventStream, ApiError> {
        let url = self.query.url(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", self.version().unwrap_or_default()),
            ("timeoutSeconds", &lifetime.as_secs().to_string()),
        ]);
        Ok(EventStream::new(request::get(&self.client, &url).await?, K::field_tree()))
    }

    /// Moves the position past an event, and gives the change that it brings.
    fn advance(&mut self, WatchEvent { kind, object }: &WatchEvent) -> Option<(Key, Option<T>)> {
        if let Some(version) = object["metadata"]["resourceVersion"].as_str() {
            self.position = Position::Listed { version: version.into() };
        }
        match kind {
            EventType::Added | EventType::Modified => (self.convert)(object),
            EventType::Deleted => Some((key_of(object)?, None)),
            EventType::Bookmark => None,
        }
    }
}

/// Fails for a watch that has ended right after it was `opened`. That proves nothing, and calls for a back-off.
fn check_duration(opened: Instant) -> Result<(), ApiError> {
    if opened.elapsed() < SHORT_WATCH.mul_f64(0.9) { Err(ApiError::new("the watch was ended at once")) } else { Ok(()) }
}

/// Whether one resource version is known to be older than another.
fn is_older(version: &str, other: &str) -> bool {
    matches!((version.parse::<u64>(), other.parse::<u64>()), (Ok(version), Ok(other)) if version < other)
}

/// The key of an object, whatever else is wrong with it. One without a namespace is given `default`.
pub(super) fn key_of(object: &Value) -> Option<Key> {
    let metadata = &object["metadata"];
    Key::long(metadata["namespace"].as_str().unwrap_or("default"), metadata["name"].as_str()?).ok()
}
