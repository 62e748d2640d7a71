//! The routes whose cost grows with the cluster. However many clients ask, they take bounded memory and time, and keep
//! no other route waiting.

use std::{convert::Infallible, sync::Arc, time::Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::{
    sync::{Mutex, Semaphore},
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
            let rested = *ended + (*ended - *began);
            if Instant::now() < rested {
                sleep_until(rested.into()).await;
            }
        }
        let (began, view) = (Instant::now(), View::take(sources).await?);
        // The lock goes along, so that a client that gives up does not let another rendering begin beside this one.
        let rendering = spawn_blocking(move || {
            let body = Bytes::from(render(&view));
            *last = Some(Rendering { began, ended: Instant::now(), body: body.clone() });
            body
        });
        rendering.await.ok()
    }
}

/// The tree of every Service, written as the client takes it.
pub(super) struct Listing(Arc<Semaphore>);

impl Default for Listing {
    fn default() -> Self {
        // Each holds on to a snapshot, and to the name of every Service.
        Self(Semaphore::new(4).into())
    }
}

impl Listing {
    const SERVICES_IN_A_PIECE: usize = 16;

    /// `None` while the engine has not started.
    pub async fn get(&self, sources: &Sources, scope: Option<Scope>) -> Option<Response> {
        let turn = self.0.clone().acquire_owned().await.ok()?;
        let view = View::take(sources).await?;
        let sorting = spawn_blocking(move || {
            let mut keys: Vec<_> = view.state().objects.keys().collect();
            keys.sort();
            (view, keys)
        });
        let (view, keys) = sorting.await.ok()?;

        let items = keys.into_iter().enumerate().map(move |(at, key)| {
            let _held_until_the_end = &turn;
            let tree = serde_json::to_string_pretty(&view.explain(&key, scope)).unwrap_or_else(|_| "null".into());
            format!("{}\n{tree}", if at == 0 { "" } else { "," })
        });
        let text = stream::iter(["[".into()].into_iter().chain(items).chain(["\n]\n".into()]));
        let pieces = text.chunks(Self::SERVICES_IN_A_PIECE).then(|texts| async move {
            yield_now().await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(texts.concat())))
        });
        Some(http::response(200, "application/json", "").map(|_| StreamBody::new(pieces).boxed_unsync()))
    }
}
