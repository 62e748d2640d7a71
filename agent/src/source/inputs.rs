use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use crate::model::Input;

/// An input, and when it arrived.
pub type Stamped = (Instant, Input);

/// The way to the engine. It is bounded, so a source waits when the engine is behind.
#[derive(Clone)]
pub struct Inputs(mpsc::Sender<Stamped>);

pub fn channel() -> (Inputs, mpsc::Receiver<Stamped>) {
    let (sender, receiver) = mpsc::channel(256);
    (Inputs(sender), receiver)
}

impl Inputs {
    pub async fn send(&self, input: Input) {
        // The engine goes away only when the process is about to.
        let _ = self.0.send((Instant::now(), input)).await;
    }
}

/// Waits that double, with jitter so that a cluster's nodes do not retry in step.
#[derive(Clone, Copy)]
pub struct Backoff {
    next: Duration,
    max: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { next: first, max }
    }

    pub fn next_wait(&mut self) -> Duration {
        let wait = self.next;
        self.next = (wait * 2).min(self.max);
        Self::jitter(wait)
    }

    /// Between three quarters of `wait` and all of it.
    pub fn jitter(wait: Duration) -> Duration {
        wait.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// Between a tenth of `wait` and all of it, for what one event makes every node do.
    pub(crate) fn spread(wait: Duration) -> Duration {
        wait.mul_f64(1.0 - fastrand::f64() * 0.9)
    }
}
