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
    Backoff,
    decode::{self, Event, EventType, Events},
    delta::Delta,
    fields::{Fields, Object},
    query::Query,
    request::{self, Failure, PATIENCE},
};
use crate::model::Key;

pub(super) const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
/// Objects in one page of a list. The API server's cache ignores it, and an API server without one needs it.
const PAGE: &str = "500";
/// How many requests in a row the API server may put off before that is called a failure.
const DEFERRALS: u32 = 3;
/// When an API server restarts, every node's version expires at once. Their lists are spread over this long.
const RELIST_SPREAD: Duration = Duration::from_secs(2);
/// A watch lasts from half of this to all of it.
const WATCH_SECONDS: u64 = 600;
/// The shortest watch that can be asked for.
const SHORT_WATCH: Duration = Duration::from_secs(1);
/// A renewal that takes longer is a loss.
const RENEWAL: Duration = Duration::from_secs(2);
/// A watch gets a bookmark every minute. One that gets nothing is renewed, since a proxy that answers pings itself
/// may have lost the API server.
const SILENCE: Duration = Duration::from_secs(90);
/// If a watch goes unread for this long, as in a stopped process, what waits in its socket is old.
const UNREAD: Duration = Duration::from_secs(5);

pub(super) enum Update<T> {
    /// The objects are current as of these changes, and until the next `Lost`.
    Current(Delta<T>),
    Changed(Key, Option<T>),
    Lost(Failure),
}

/// Makes an object's key and its slim form, which is `None` for an object that is to be taken as absent.
pub(super) type Convert<T> = Arc<dyn Fn(&Value) -> Option<(Key, Option<T>)> + Send + Sync>;

enum Position {
    Unlisted,
    /// Within a list, with the token of its next page.
    Listing(String),
    /// After a list, with the version that a watch resumes from.
    At(String),
}

pub(super) struct Reflector<K, T> {
    client: Client,
    query: Query<K>,
    convert: Convert<T>,
    updates: mpsc::Sender<Update<T>>,
    position: Position,
    /// The version that was reached before it expired. An older list would go back in time.
    expired: Option<String>,
    /// What has arrived while the objects were not current. It is held back until they are.
    backlog: Delta<T>,
    is_current: bool,
    backoff: Backoff,
    /// Failures since the last progress.
    failures: u32,
}

impl<K: Object, T: Send + Sync + 'static> Reflector<K, T> {
    pub fn new(client: Client, query: Query<K>, convert: Convert<T>, updates: mpsc::Sender<Update<T>>) -> Self {
        Self {
            client,
            query,
            convert,
            updates,
            position: Position::Unlisted,
            expired: None,
            backlog: Delta::default(),
            is_current: false,
            backoff: RETRY,
            failures: 0,
        }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            let Err(failure) = self.follow().await;
            let mut wait = failure.wait(&mut self.backoff);
            if failure.is(StatusCode::GONE) {
                if let Position::At(version) = mem::replace(&mut self.position, Position::Unlisted) {
                    self.expired = Some(version);
                }
                wait += Backoff::spread(RELIST_SPREAD);
            }
            self.failures += 1;
            let is_deferral = failure.is(StatusCode::TOO_MANY_REQUESTS) && self.failures <= DEFERRALS;
            if mem::take(&mut self.is_current) || !is_deferral {
                self.tell(Update::Lost(failure)).await;
            }
            sleep(wait).await;
        }
    }

    async fn tell(&mut self, update: Update<T>) {
        // When the receiver goes, this task is ended too.
        let _ = self.updates.send(update).await;
    }

    fn note_progress(&mut self) {
        (self.backoff, self.failures) = (RETRY, 0);
    }

    fn version(&self) -> Option<&str> {
        if let Position::At(version) = &self.position { Some(version) } else { None }
    }

    /// Becomes current, and stays so until something fails.
    async fn follow(&mut self) -> Result<Infallible, Failure> {
        let started = Instant::now();
        self.catch_up().await?;
        // What took this long is old again by now.
        if started.elapsed() > UNREAD {
            self.catch_up().await?;
        }
        let lifetime = || Duration::from_secs(fastrand::u64(WATCH_SECONDS / 2..=WATCH_SECONDS));
        let mut events = self.open(lifetime()).await?;
        let (backlog, since) = (mem::take(&mut self.backlog), Instant::now());
        self.is_current = true;
        self.tell(Update::Current(backlog)).await;
        loop {
            let forwarded = self.forward(events).await;
            if since.elapsed() > PATIENCE {
                self.note_progress();
            }
            forwarded?;
            let renewal = timeout(RENEWAL, self.open(lifetime())).await;
            events = renewal.map_err(|_| Failure::new("the API server is slow to renew the watch"))??;
        }
    }

    /// Gathers in the backlog all that has happened until now.
    async fn catch_up(&mut self) -> Result<(), Failure> {
        if let Position::Listing(_) = self.position {
            self.list().await?;
        }
        // Asking also brings the API server's cache up to date, so a list that follows seldom needs more.
        let (asked, mut newest) = (Instant::now(), self.newest_version().await?);
        // The API server does not refuse a watch from the future. It sends nothing until it gets there.
        if self.version().is_some_and(|version| is_older(&newest, version)) {
            let cause = "the API server has gone back in time, as after a restore";
            return Err(Failure { code: Some(StatusCode::GONE), ..Failure::new(cause) });
        }
        if self.version().is_none() {
            self.list().await?;
            if asked.elapsed() > SHORT_WATCH {
                newest = self.newest_version().await?;
            }
        }
        while self.is_behind(&newest) && self.read_backlog(&newest).await? {}
        Ok(())
    }

    fn is_behind(&self, newest: &str) -> bool {
        self.version().is_none_or(|version| version != newest && !is_older(newest, version))
    }

    async fn newest_version(&mut self) -> Result<String, Failure> {
        let body = request::get(&self.client, &self.query.newest_version_url()).await?;
        let (metadata, _) = decode::page(body, Fields::of::<K>().into(), |_| None::<()>).await?;
        Ok(metadata.resource_version)
    }

    /// Lists, or goes on from the page at which the last try failed.
    async fn list(&mut self) -> Result<(), Failure> {
        let mut from_cache = true;
        loop {
            let url = match &self.position {
                Position::At(_) => return Ok(()),
                Position::Listing(token) => self.query.url(&[("limit", PAGE), ("continue", token)]),
                Position::Unlisted if from_cache => self.query.url(&[("limit", PAGE), ("resourceVersion", "0")]),
                Position::Unlisted => self.query.url(&[("limit", PAGE)]),
            };
            let (body, convert) = (request::get(&self.client, &url).await?, self.convert.clone());
            let (metadata, items) = decode::page(body, Fields::of::<K>().into(), move |item| convert(item)).await?;
            if let Position::Unlisted = self.position {
                if from_cache && self.expired.as_ref().is_some_and(|seen| is_older(&metadata.resource_version, seen)) {
                    from_cache = false;
                    continue;
                }
                self.backlog = Delta::cleared();
            }
            items.into_iter().for_each(|(key, object)| self.backlog.set(key, object));
            match metadata.token.filter(|token| !token.is_empty()) {
                Some(token) => {
                    self.position = Position::Listing(token);
                    self.note_progress();
                }
                None => self.position = Position::At(metadata.resource_version),
            }
        }
    }

    /// Reads a short watch into the backlog, and tells whether there may be more.
    ///
    /// Nothing marks the end of a backlog, and a quiet kind never gets to the newest version, which all kinds share.
    /// But a watch that the API server ends with nothing sent shows that there was nothing to send.
    async fn read_backlog(&mut self, newest: &str) -> Result<bool, Failure> {
        let (opened, mut has_changes) = (Instant::now(), false);
        let mut events = self.open(SHORT_WATCH).await?;
        while self.is_behind(newest) {
            let event = timeout(PATIENCE, events.next()).await.map_err(|_| Failure::new("the watch has stalled"))??;
            let Some(event) = event else {
                return if has_changes { Ok(true) } else { ended_after(opened).map(|()| false) };
            };
            has_changes |= !matches!(event.kind, EventType::Bookmark);
            if let Some((key, object)) = self.advance(&event) {
                self.backlog.set(key, object);
            }
        }
        Ok(false)
    }

    /// Passes events on until the watch is due for renewal.
    async fn forward(&mut self, mut events: Events) -> Result<(), Failure> {
        let (opened, silence) = (Instant::now(), Backoff::jitter(SILENCE));
        let (mut last_read, mut last_event) = (opened, opened);
        while last_event.elapsed() < silence {
            let read = timeout(UNREAD / 2, events.next()).await;
            if mem::replace(&mut last_read, Instant::now()).elapsed() > UNREAD {
                return Err(Failure::new("the agent has been held up, and may have missed changes"));
            }
            let Ok(event) = read else { continue };
            let Some(event) = event? else { return ended_after(opened) };
            last_event = last_read;
            if let Some((key, object)) = self.advance(&event) {
                self.tell(Update::Changed(key, object)).await;
            }
        }
        Ok(())
    }

    async fn open(&mut self, lifetime: Duration) -> Result<Events, Failure> {
        let url = self.query.url(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", self.version().unwrap_or_default()),
            ("timeoutSeconds", &lifetime.as_secs().to_string()),
        ]);
        Ok(Events::new(request::get(&self.client, &url).await?, Fields::of::<K>()))
    }

    /// Moves the position past an event, and gives the change that it brings.
    fn advance(&mut self, Event { kind, object }: &Event) -> Option<(Key, Option<T>)> {
        if let Some(version) = object["metadata"]["resourceVersion"].as_str() {
            self.position = Position::At(version.into());
        }
        match kind {
            EventType::Added | EventType::Modified => (self.convert)(object),
            EventType::Deleted => Some((key_of(object)?, None)),
            EventType::Bookmark => None,
        }
    }
}

/// A watch that ends at once proves nothing, and must not be opened again at once.
fn ended_after(opened: Instant) -> Result<(), Failure> {
    if opened.elapsed() < SHORT_WATCH.mul_f64(0.9) { Err(Failure::new("the watch was ended at once")) } else { Ok(()) }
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
