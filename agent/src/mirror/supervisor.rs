//! Keeping the mirror running. Whatever goes wrong with it is an input to the engine, and never stops the answers.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{sync::watch, time::sleep};

use super::{Limits, Tally, pipeline};
use crate::{
    kernel::{self, Tap},
    model::Input,
    source::{Backoff, Inputs},
    verdict::mirror::Plan,
};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

#[derive(Clone)]
pub(crate) struct Supervisor {
    pub cgroup_root: Option<PathBuf>,
    pub plans: watch::Receiver<Arc<Plan>>,
    pub limits: Limits,
    pub tally: Tally,
}

impl Supervisor {
    pub async fn run(self, inputs: Inputs) -> Infallible {
        let mut faults = self.tally.faults();
        let report = async {
            while faults.changed().await.is_ok() {
                let fault = faults.borrow_and_update().clone();
                inputs.send(Input::TapFault(fault)).await;
            }
            std::future::pending().await
        };
        let restart = async {
            let mut backoff = RETRY;
            loop {
                // In a task of its own, which a panic ends alone.
                let Err(error) = tokio::spawn(self.clone().mirror()).await.unwrap_or_else(|panic| Err(panic.into()));
                self.tally.set_fault(Some(format!("{error:#}")));
                sleep(backoff.next_wait()).await;
            }
        };
        tokio::select! {
            biased;
            never = report => never,
            never = restart => never,
        }
    }

    async fn mirror(mut self) -> anyhow::Result<Infallible> {
        let tap = kernel::cgroup_root(self.cgroup_root.as_deref()).and_then(|cgroup| Tap::load(&cgroup));
        let (tap, ring, losses) = tap.context("cannot load the tap")?;
        self.tally.set_losses(losses);
        self.plans.mark_changed();
        pipeline::run(tap, ring, self.plans, self.limits, self.tally).await
    }
}
