//! Keeping the tap and its consumers running. Their faults are inputs to the engine, and never stop health checks
//! from being answered.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use super::{Component, TapStatus};
use crate::{
    model::Input,
    source::{Inputs, backoff::Backoff},
};

/// Starts a component again whenever it fails or panics, and records why. The component clears its own fault once it
/// works.
pub async fn keep_running<F>(component: Component, status: TapStatus, start: impl Fn() -> F) -> Infallible
where
    F: Future<Output = anyhow::Result<Infallible>> + Send + 'static,
{
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    loop {
        // In a task of its own, so that a panic ends nothing else.
        let error = match tokio::spawn(start()).await {
            Ok(Err(error)) => error,
            Err(panic) => panic.into(),
        };
        status.set_fault(component, &error);
        sleep(backoff.next_wait()).await;
    }
}

/// Tells the engine of each change of [`TapStatus::fault`].
pub async fn report_faults(status: TapStatus, inputs: Inputs) {
    let mut changes = status.changes();
    let mut reported = None;
    loop {
        let fault = status.fault();
        if fault != reported {
            inputs.send(Input::TapFault(fault.clone())).await;
            reported = fault;
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}
