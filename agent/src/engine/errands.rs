//! The work that the engine hands to other tasks: probes to run, and requests to mirror.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{
    mirror::Tally,
    state::State,
    verdict::{
        mirror::{self, Plan},
        probes::{self, Jobs},
    },
};

#[derive(Default)]
pub struct Errands {
    pub jobs: watch::Sender<Jobs>,
    pub plan: watch::Sender<Arc<Plan>>,
    /// What has come of the plan.
    pub tally: Tally,
}

impl Errands {
    pub(super) fn update(&self, state: &mut State) {
        fn offer<T: PartialEq>(channel: &watch::Sender<T>, new: T) {
            if *channel.borrow() != new {
                channel.send_replace(new);
            }
        }
        if state.take_replan() {
            offer(&self.jobs, probes::jobs(state));
            offer(&self.plan, Arc::new(mirror::plan(state)));
        }
    }
}
