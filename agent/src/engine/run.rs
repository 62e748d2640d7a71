//! The loop.

use std::{convert::Infallible, time::Instant};

use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, sleep_until},
};
use tracing::warn;

use super::{Errands, Ledger, Outlets, Queries, observer::Observer};
use crate::{
    model::{Change, Input},
    serve::NodeHealth,
    source::Stamped,
    state::State,
    verdict::{self, Standing},
};

/// The cluster autoscaler's mark on a node that it is about to delete.
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const BATCH: usize = 256;

pub struct Engine {
    pub(super) state: State,
    pub(super) ledger: Ledger,
    pub(super) outlets: Outlets,
    pub(super) errands: Errands,
    pub(super) observer: Observer,
    /// What was last logged as keeping the agent from answering.
    blocker: Option<String>,
}

impl Engine {
    /// Starts from an earlier agent's answers, if their lease still runs.
    pub fn new(mut state: State, ledger: Ledger, outlets: Outlets, errands: Errands) -> Self {
        let maps = outlets.responder.as_ref().map(|responder| responder.tables.maps());
        if let Some(maps) = maps.filter(|maps| !maps.lease_left().is_zero()) {
            state.apply(Input::Restored(maps.offers()), Instant::now());
        }
        Self { state, ledger, outlets, errands, observer: Observer::default(), blocker: None }
    }

    pub async fn run(
        mut self,
        mut inputs: mpsc::Receiver<Stamped>,
        mut queries: Queries,
    ) -> anyhow::Result<Infallible> {
        let mut renewals = interval(self.outlets.renewal_period());
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        loop {
            let timer = self.ledger.next_timer();
            let mut renew = false;
            tokio::select! {
                1.. = inputs.recv_many(&mut batch, BATCH) => {}
                _ = renewals.tick() => renew = true,
                () = sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => {}
                Some(query) = queries.next() => {
                    query(&self);
                    continue;
                }
            }
            let events: Vec<_> = batch
                .iter()
                .filter(|(_, input)| {
                    matches!(input, Input::Changed(Change::Services(_) | Change::Slices(_) | Change::Node(_)))
                })
                .map(|(at, _)| *at)
                .collect();
            let now = Instant::now();
            for (_, input) in batch.drain(..) {
                self.apply(input, now);
            }
            self.settle(renew, now)?;
            if self.outlets.open {
                events.iter().for_each(|at| self.outlets.telemetry.publish_delay.observe(at.elapsed().as_secs_f64()));
            }
        }
    }

    fn apply(&mut self, input: Input, now: Instant) {
        match &input {
            Input::Network(_) | Input::Synced(_) | Input::Changed(Change::Node(_)) => {
                self.outlets.interfaces_changed(now);
            }
            Input::ProxyReply { service, port, reply } if self.state.settings.observe && self.outlets.open => {
                let ours =
                    self.ledger.offer(*port).map(|(offer, _)| &offer.answer).filter(|ours| ours.service == *service);
                if ours.is_some_and(|ours| self.observer.compare(*port, ours, reply, now)) {
                    self.outlets.telemetry.differences.inc();
                }
            }
            _ => {}
        }
        self.state.apply(input, now);
    }

    fn settle(&mut self, renew: bool, now: Instant) -> anyhow::Result<()> {
        let Self { state, ledger, outlets, errands, observer, .. } = self;
        errands.update(state);
        ledger.update(state, outlets.has_served(), now);
        ledger.pending.iter().filter(|port| ledger.offer(**port).is_none()).for_each(|port| observer.forget(*port));

        let standing = match verdict::standing(state, now) {
            // Programs of another layout answer on until we know as much as they do.
            Standing::Serve if !outlets.has_served() && state.restored.is_empty() && ledger.awaits_proxy() => {
                Standing::Hold
            }
            standing => standing,
        };
        match standing {
            Standing::Serve => outlets.publish(state, ledger, renew, now)?,
            Standing::Hold | Standing::Withdraw => outlets.suspend(ledger, standing == Standing::Withdraw)?,
        }

        let leaving =
            |node: &crate::model::Node| node.deleting || node.taints.iter().any(|taint| taint == AUTOSCALER_TAINT);
        outlets.board.set_node(NodeHealth {
            serving: outlets.open,
            fresh: !state.is_stale(),
            proxy_healthy: verdict::proxy_healthy(state, now) == Some(true),
            drained: verdict::drain(state).is_some(),
            leaving: state.node.as_ref().is_some_and(leaving),
        });
        if renew {
            self.log_blocker(now);
        }
        Ok(())
    }

    fn log_blocker(&mut self, now: Instant) {
        let failing = verdict::checks(&self.state, now).into_iter().find(|check| !check.ok);
        // The sources report their own trouble, and a proxy that has not been asked yet is none.
        let asked = self.state.proxy_error.is_some();
        let blocker =
            failing.filter(|check| self.state.synced && (asked || check.name != "proxy")).map(|check| check.detail);
        if let Some(reason) = blocker.as_ref().filter(|_| blocker != self.blocker) {
            warn!(reason, "not ready");
        }
        self.blocker = blocker;
    }
}
