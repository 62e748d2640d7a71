//! The channel from the sources to the engine.

use std::time::Instant;

use tokio::sync::mpsc;

use crate::model::Input;

/// An input, and when it was sent.
pub type Stamped = (Instant, Input);

/// The sending end of the engine's channel. The channel is bounded, so a source waits when the engine is behind.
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
