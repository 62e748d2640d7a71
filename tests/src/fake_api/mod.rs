//! A fake API server, for sizes and faults that are hard to get from a real one.
//!
//! It lists and watches Services, EndpointSlices, Nodes and Pods over plain HTTP/1.1, and validates nothing.

mod store;

mod server;

use std::{future::ready, net::SocketAddr, sync::Arc, time::Duration};

use serde_json::Value;
pub use server::ApiRequest;
use server::{Server, State};

use crate::{Agent, Lab, Node, background_server::BackgroundServer, objects};

pub struct FakeApi {
    pub address: SocketAddr,
    server: Arc<Server>,
    http: BackgroundServer,
}

impl FakeApi {
    /// Starts a fake API server on the load balancer's host, which knows this node.
    pub fn start(lab: &Lab, node: &Node) -> Self {
        let server = Arc::<Server>::default();
        let answering = server.clone();
        let http = BackgroundServer::start(lab, move |request| ready(answering.answer(request.uri())));
        let fake_api = Self { address: http.address, server, http };
        fake_api.apply(&[objects::node(node)]);
        fake_api
    }

    /// The flag that makes an agent watch this server.
    pub fn agent_flag(&self) -> String {
        format!("--kubeconfig {}", self.http.kubeconfig.display())
    }

    /// Creates or updates each object, in order.
    pub fn apply(&self, objects: &[Value]) {
        self.change(|state| objects.iter().for_each(|object| state.store.put(object)));
    }

    pub fn delete(&self, object: &Value) {
        self.change(|state| state.store.delete(object));
    }

    /// Every request so far, in order.
    pub fn requests(&self) -> Vec<ApiRequest> {
        self.server.state().requests.clone()
    }

    /// Answers 429 to each request for which `retry_after` gives a number of seconds.
    pub fn throttle(&self, retry_after: impl FnMut(&ApiRequest) -> Option<u32> + Send + 'static) {
        self.change(|state| state.throttle = Some(Box::new(retry_after)));
    }

    /// Has every list come in pages, as from an API server without a cache.
    pub fn disable_cache(&self) {
        self.change(|state| state.has_no_cache = true);
    }

    /// Has lists from the cache give the present objects for ever.
    pub fn freeze_cache(&self) {
        self.change(|state| state.stale_cache = Some(state.store.now.clone()));
    }

    /// Pauses before each event.
    pub fn delay_events(&self, delay: Duration) {
        self.change(|state| state.event_delay = delay);
    }

    /// Ends the open watches in good order, as their timeout would.
    pub fn end_watches(&self) {
        self.change(|state| state.epoch += 1);
    }

    /// Ends the open watches, applies the objects, and drops all history. A watch from an earlier version gets a 410.
    pub fn compact_after(&self, objects: &[Value]) {
        self.change(|state| {
            for object in objects {
                state.store.put(object);
            }
            state.store.oldest = state.store.now.version;
            state.epoch += 1;
        });
    }

    /// Starts again from the first version with only these objects, as after a restore from a backup.
    pub fn restore(&self, objects: &[Value]) {
        self.change(|state| {
            state.store = store::Store::default();
            state.stale_cache = None;
            state.epoch += 1;
            for object in objects {
                state.store.put(object);
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.server.state());
        self.server.changed.send_replace(());
    }
}

impl Node {
    /// Starts an agent on a fake API server, and waits until it is ready.
    pub fn agent_on_fake(&self, fake_api: &FakeApi, flags: &str) -> Agent {
        self.start_agent(&format!("{} {flags}", fake_api.agent_flag())).ready()
    }
}
