//! Reading the engine's state from other tasks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::{mpsc, oneshot};

use super::Engine;

type Query = Box<dyn FnOnce(&Engine) + Send>;

#[derive(Clone)]
pub struct Handle {
    queries: mpsc::Sender<Query>,
    running: Arc<AtomicBool>,
}

pub struct Queries {
    queries: mpsc::Receiver<Query>,
    running: Arc<AtomicBool>,
}

pub fn handle() -> (Handle, Queries) {
    let ((sender, receiver), running) = (mpsc::channel(64), Arc::<AtomicBool>::default());
    (Handle { queries: sender, running: running.clone() }, Queries { queries: receiver, running })
}

impl Handle {
    /// Runs `view` in the engine, between two changes. `None` while the engine has not started.
    pub async fn ask<T: Send + 'static>(&self, view: impl FnOnce(&Engine) -> T + Send + 'static) -> Option<T> {
        self.running.load(Ordering::Relaxed).then_some(())?;
        let (sender, receiver) = oneshot::channel();
        self.queries.send(Box::new(|engine| drop(sender.send(view(engine))))).await.ok()?;
        receiver.await.ok()
    }
}

impl Queries {
    pub(super) async fn next(&mut self) -> Option<Query> {
        self.running.store(true, Ordering::Relaxed);
        self.queries.recv().await
    }
}
