//! How the fake API server answers lists and watches.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use futures_util::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Response, Uri,
    body::{Bytes, Frame},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::store::{Object, Snapshot, Store};

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;
type Throttle = Box<dyn FnMut(&ApiRequest) -> Option<u32> + Send>;

/// A request that the fake API server has had.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub at: Instant,
    /// The last segment of its path, such as `services`.
    pub plural: String,
    pub namespace: Option<String>,
    pub parameters: HashMap<String, String>,
    /// The status that it was answered with.
    pub status: u16,
}

impl ApiRequest {
    fn new(uri: &Uri) -> Self {
        let pairs = uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let decoded = pairs.map(|(name, value)| (name.into(), percent_decode_str(value).decode_utf8_lossy().into()));
        Self {
            at: Instant::now(),
            plural: uri.path().rsplit('/').next().unwrap_or_default().into(),
            namespace: uri.path().split('/').skip_while(|segment| *segment != "namespaces").nth(1).map(Into::into),
            parameters: decoded.collect(),
            status: 0,
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn is_watch(&self) -> bool {
        self.parameter("watch") == Some("true")
    }

    /// Whether it asks for a page of all the objects of a kind.
    pub fn lists_all(&self, plural: &str) -> bool {
        self.plural == plural && self.namespace.is_none() && !self.is_watch()
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.parameter(name)?.parse().ok()
    }

    fn selects(&self, object: &Object) -> bool {
        let selectors = ["fieldSelector", "labelSelector"].into_iter().filter_map(|name| self.parameter(name));
        let terms = selectors.flat_map(|selector| selector.split(',')).filter_map(|term| term.split_once('='));
        let mut terms = terms.chain(self.namespace.as_deref().map(|namespace| ("metadata.namespace", namespace)));
        object.plural == self.plural
            && terms.all(|term| object.attributes.iter().any(|(name, value)| (name.as_str(), value.as_str()) == term))
    }
}

#[derive(Default)]
pub(super) struct State {
    pub store: Store,
    pub requests: Vec<ApiRequest>,
    pub throttle: Option<Throttle>,
    pub has_no_cache: bool,
    /// What the cache holds, if it has fallen behind.
    pub stale_cache: Option<Snapshot>,
    /// The pause before each event.
    pub event_delay: Duration,
    /// Watches that began in an earlier epoch end.
    pub epoch: u32,
    /// The version and the objects of each list so far, for their further pages.
    lists: Vec<(u64, Vec<Arc<Object>>)>,
}

#[derive(Default)]
pub(super) struct Server {
    state: Mutex<State>,
    /// Wakes the watches.
    pub changed: watch::Sender<()>,
}

impl Server {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the fake API server's state")
    }

    pub fn answer(self: &Arc<Self>, uri: &Uri) -> Reply {
        let request = ApiRequest::new(uri);
        let mut state = self.state();
        let reply = if let Some(seconds) = state.throttle.as_mut().and_then(|throttle| throttle(&request)) {
            let mut reply = refusal(429, "too many requests");
            reply.headers_mut().insert("retry-after", seconds.into());
            reply
        } else if !["services", "endpointslices", "nodes", "pods"].contains(&request.plural.as_str()) {
            refusal(404, "the fake API server has no such resource")
        } else if request.is_watch() {
            self.watch(&state, request.clone())
        } else {
            list(&mut state, &request)
        };
        state.requests.push(ApiRequest { status: reply.status().as_u16(), ..request });
        reply
    }

    /// As with a real API server, a version that is too old fails within the stream, and one from the future waits.
    fn watch(self: &Arc<Self>, state: &State, request: ApiRequest) -> Reply {
        let event = |kind: &str, object: &[u8]| {
            Bytes::from([b"{\"type\":\"", kind.as_bytes(), b"\",\"object\":", object, b"}\n"].concat())
        };
        let version = request.number("resourceVersion").unwrap_or(state.store.now.version);
        if version < state.store.oldest {
            let expired = status(410, "too old resource version").to_string();
            return reply(200, stream::iter([event("ERROR", expired.as_bytes())]));
        }
        let lifetime = Duration::from_secs(request.number("timeoutSeconds").unwrap_or(3600));
        let server = self.clone();
        let epoch = state.epoch;
        let request = Arc::new(request);
        let events = stream::unfold(version, move |version| {
            let server = server.clone();
            let request = request.clone();
            async move {
                let mut changed = server.changed.subscribe();
                let (line, version, delay) = loop {
                    {
                        let state = server.state();
                        if state.epoch != epoch {
                            return None;
                        }
                        let mut changes = state.store.changes_after(version).iter();
                        if let Some(change) = changes.find(|change| request.selects(&change.object)) {
                            break (event(change.kind, &change.object.json), change.version, state.event_delay);
                        }
                    }
                    changed.changed().await.ok()?;
                };
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                Some((line, version))
            }
        });
        reply(200, events.take_until(sleep(lifetime)))
    }
}

/// As with a real API server, a list from the cache ignores `limit`.
fn list(state: &mut State, request: &ApiRequest) -> Reply {
    let from_cache = request.parameter("resourceVersion") == Some("0") && !state.has_no_cache;
    let (number, start) = match request.parameter("continue").and_then(|token| token.split_once('/')) {
        Some((number, start)) => (number.parse().expect("our token"), start.parse().expect("our token")),
        None => {
            let snapshot = state.stale_cache.as_ref().filter(|_| from_cache).unwrap_or(&state.store.now);
            let objects = snapshot.objects.values().filter(|object| request.selects(object)).cloned().collect();
            state.lists.push((snapshot.version, objects));
            (state.lists.len() - 1, 0)
        }
    };
    let (version, objects) = &state.lists[number];
    let limit = request.number("limit").filter(|_| !from_cache);
    let end = limit.map_or(objects.len(), |limit| objects.len().min(start + limit as usize));
    let token = if end < objects.len() { format!("{number}/{end}") } else { String::new() };
    let metadata = json!({ "resourceVersion": version.to_string(), "continue": token });

    let mut pieces = vec![Bytes::from(format!("{{\"apiVersion\":\"v1\",\"metadata\":{metadata},\"items\":["))];
    pieces.extend(objects[start..end].iter().flat_map(|object| [",".into(), object.json.clone()]).skip(1));
    pieces.push("]}".into());
    reply(200, stream::iter(pieces).chunks(64).map(|pieces| pieces.concat().into()))
}

fn status(code: u16, message: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message })
}

fn refusal(code: u16, message: &str) -> Reply {
    reply(code, stream::iter([status(code, message).to_string().into()]))
}

fn reply(code: u16, body: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    let body = StreamBody::new(body.map(|bytes| Ok(Frame::data(bytes)))).boxed_unsync();
    Response::builder().status(code).header("content-type", "application/json").body(body).expect("a response")
}
