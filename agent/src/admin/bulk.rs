//! The routes whose cost grows with the cluster. However many clients ask, they take bounded memory and time, and keep
//! no other route waiting.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::{
    runtime::Handle,
    sync::{Mutex, Semaphore, mpsc},
    task::{spawn_blocking, yield_now},
    time::sleep_until,
};

use super::view::{Sources, View};
use crate::{
    http::{self, Response},
    verdict::Scope,
};

/// A page that is rendered once for all the clients that wait for it.
#[derive(Default)]
pub(super) struct SharedPage(Arc<Mutex<Option<Rendering>>>);

struct Rendering {
    began: Instant,
    ended: Instant,
    body: Bytes,
}

impl SharedPage {
    /// A rendering that began after this call. `None` while the engine has not started.
    pub async fn get(&self, sources: &Sources, render: fn(&View) -> String) -> Option<Bytes> {
        let asked = Instant::now();
        let mut last = self.0.clone().lock_owned().await;
        if let Some(Rendering { began, ended, body }) = &*last {
            if asked < *began {
                return Some(body.clone());
            }
            // Clients that loop get half of one core.
            let idle_until = *ended + (*ended - *began);
            if Instant::now() < idle_until {
                sleep_until(idle_until.into()).await;
            }
        }
        let began = Instant::now();
        let view = View::take(sources).await?;
        // The lock goes along, so that a client that gives up does not let another rendering begin beside this one.
        let rendering = spawn_blocking(move || {
            let body = Bytes::from(render(&view));
            *last = Some(Rendering { began, ended: Instant::now(), body: body.clone() });
            body
        });
        rendering.await.ok()
    }
}

/// The explain tree of every Service, written as fast as the client reads it.
pub(super) struct ServiceTrees {
    /// Each listing under way holds on to a snapshot, and to the name of every Service.
    permits: Arc<Semaphore>,
    /// The thread that writes them all.
    thread: Handle,
}

impl ServiceTrees {
    const AT_ONCE: usize = 4;
    const SERVICES_PER_CHUNK: usize = 32;

    pub fn new(thread: Handle) -> Self {
        Self { permits: Semaphore::new(Self::AT_ONCE).into(), thread }
    }

    /// `None` while the engine has not started.
    pub async fn get(&self, sources: &Sources, scope: Option<Scope>) -> Option<Response> {
        let permit = self.permits.clone().acquire_owned().await.ok()?;
        let view = View::take(sources).await?;
        let (sender, mut chunks) = mpsc::channel(2);
        self.thread.spawn(async move {
            // It fails when the client has gone.
            let _ = Self::write(&view, scope, &sender).await;
            drop(permit);
        });
        let frames =
            stream::poll_fn(move |context| chunks.poll_recv(context)).map(|text| Ok(Frame::data(Bytes::from(text))));
        Some(http::response(200, "application/json", "").map(|_| StreamBody::new(frames).boxed_unsync()))
    }

    async fn write(view: &View, scope: Option<Scope>, to: &mpsc::Sender<String>) -> anyhow::Result<()> {
        let mut keys: Vec<_> = view.state().known_services().map(|service| service.key().clone()).collect();
        keys.sort();
        to.send("[".into()).await?;
        for (at, keys) in keys.chunks(Self::SERVICES_PER_CHUNK).enumerate() {
            let trees = keys.iter().map(|key| serde_json::to_string_pretty(&view.explain(key, scope)));
            let trees = trees.collect::<Result<Vec<_>, _>>()?.join(",\n");
            to.send(format!("{}\n{trees}", if at == 0 { "" } else { "," })).await?;
            yield_now().await;
        }
        Ok(to.send("\n]\n".into()).await?)
    }
}
