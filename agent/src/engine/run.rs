//! The loop: it applies inputs, has `verdict` decide, publishes, and renews the leases. It waits for nobody.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{MissedTickBehavior, interval, sleep, sleep_until},
};
use tracing::{info, warn};

use super::{Publisher, observer::Observer};
use crate::{
    kernel::{Maps, Tables},
    model::{Change, Hooks, Input},
    report::events::{Reporter, Subject},
    snapshot::{self, Snapshot},
    source::{Stamped, proxy_ports::Asker},
    state::{Settings, State},
    telemetry::Telemetry,
    verdict::{self, DecisionCache, Effect, Standing, Verdict},
};

const BATCH: usize = 256;
/// How long the process stays after it has handed its ports back, for the requests that are on their way to hyper.
const LINGER: Duration = Duration::from_millis(300);

/// The ways to the tasks that work for the engine. None of them can make it wait.
pub struct Outputs {
    pub snapshots: snapshot::Sender,
    pub asker: Asker,
    pub reporter: Reporter,
    /// The other Nodes to watch.
    pub peers: watch::Sender<BTreeSet<Box<str>>>,
    pub telemetry: Telemetry,
}

pub struct Engine {
    state: State,
    decisions: DecisionCache,
    publisher: Publisher,
    observer: Observer,
    outputs: Outputs,
    /// The readers' own way to the kernel's maps.
    maps: Option<Arc<Maps>>,
    plan_version: u64,
    has_published: bool,
    /// What was last logged as keeping the agent from answering.
    blocker: Option<String>,
}

impl Engine {
    /// Starts from an earlier agent's answers, if their lease still runs.
    pub fn new(settings: Settings, publisher: Publisher, maps: Option<Maps>, outputs: Outputs) -> Self {
        let (mut state, now) = (State::new(settings), Instant::now());
        if let Some(maps) = &maps {
            state.apply(
                Input::Hooks(Hooks { attachments: Vec::new(), obstacles: vec!["not attached yet".into()] }),
                now,
            );
            if !maps.lease_left().is_zero() {
                state.apply(Input::Restored(maps.offers()), now);
                maps.inheritance().into_iter().for_each(|inheritance| state.apply(Input::Inherited(inheritance), now));
            }
        }
        Self {
            decisions: DecisionCache::new(&state, now),
            state,
            publisher,
            observer: Observer::default(),
            outputs,
            maps: maps.map(Arc::new),
            plan_version: 0,
            has_published: false,
            blocker: None,
        }
    }

    /// Runs until it is told to `stop`, and then hands back the ports that do not need us.
    pub async fn run(
        mut self,
        mut inputs: mpsc::Receiver<Stamped>,
        mut stop: oneshot::Receiver<()>,
    ) -> anyhow::Result<()> {
        let mut renewals = interval(self.publisher.renewal_period());
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        loop {
            let deadline = self.decisions.next_deadline();
            let mut renew = false;
            tokio::select! {
                biased;
                _ = &mut stop => break,
                _ = renewals.tick() => renew = true,
                1.. = inputs.recv_many(&mut batch, BATCH) => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
            }
            let is_watch_event = |input: &Input| {
                matches!(input, Input::Changed(Change::Services(_) | Change::Slices(_) | Change::Node(_)))
            };
            let arrivals: Vec<_> = batch.iter().filter(|(_, input)| is_watch_event(input)).map(|(at, _)| *at).collect();
            let now = Instant::now();
            batch.drain(..).for_each(|(_, input)| self.apply(input, now));
            self.step(renew)?;
            if self.state.publication.active {
                arrivals.iter().for_each(|at| self.outputs.telemetry.publish_delay.observe(at.elapsed().as_secs_f64()));
            }
        }
        if self.publisher.hand_back()? {
            sleep(LINGER).await;
        }
        Ok(())
    }

    fn apply(&mut self, input: Input, now: Instant) {
        if let Input::ProxyReply { service, port, reply } = &input
            && self.state.settings.observe
            && self.state.publication.active
            && let Some(ours) = self.decisions.ports().get(port).map(|decision| &decision.offer.answer)
            && ours.service == *service
            && self.observer.compare(*port, ours, reply, now)
        {
            self.outputs.telemetry.differences.inc();
        }
        self.state.apply(input, now);
    }

    fn step(&mut self, renew: bool) -> anyhow::Result<()> {
        let now = Instant::now();
        if let Some(lease) = self.publisher.take_lapse() {
            warn!(?lease, "the agent was held up until a lease ended; catching up before it is renewed");
            self.state.apply(Input::LeaseLapsed(lease), now);
        }
        self.plan_version += u64::from(self.state.take_replan());
        let effects = self.decisions.update(&mut self.state, now);
        effects.into_iter().for_each(|effect| self.carry_out(effect, now));
        self.observer.retain(|port| self.decisions.ports().contains_key(port));

        match self.decisions.standing(&self.state, !self.has_published) {
            Standing::Serve => self.publish(renew, now)?,
            Standing::Hold => self.publisher.suspend(false)?,
            Standing::Withdraw => self.publisher.suspend(true)?,
        }
        self.state.apply(Input::Published(self.publisher.publication()), now);
        self.share(true);

        if renew {
            let blocker = verdict::blocker(&self.state, now);
            if let Some(reason) = blocker.as_ref().filter(|_| blocker != self.blocker) {
                warn!(reason, "not ready");
            }
            self.blocker = blocker;
        }
        Ok(())
    }

    fn publish(&mut self, renew: bool, now: Instant) -> anyhow::Result<()> {
        let changed = self.publisher.stage(&self.state, &mut self.decisions);
        // Hyper must have a port's answer before the kernel or a listener gives it a connection.
        if !changed.is_empty() {
            self.share(false);
        }
        self.publisher.publish(&self.state, &self.decisions, changed, renew, now)?;
        self.has_published = true;
        if !self.state.publication.active {
            let doing = if self.state.settings.observe { "observing" } else { "answering" };
            info!(health_ports = self.decisions.ports().len(), "{doing}");
        }
        Ok(())
    }

    fn carry_out(&mut self, effect: Effect, now: Instant) {
        match effect {
            // The first verdicts are no change.
            Effect::VerdictChanged(..) if !self.has_published => {}
            Effect::VerdictChanged(service, cause) => {
                let (verdict, reason) = match cause {
                    Some(cause) => (cause.verdict(), verdict::describe(&self.state, &cause, now)),
                    None => (Verdict::Neg, "it has no health port any more".into()),
                };
                info!(%service, verdict = verdict.word(), reason, "verdict changed");
            }
            Effect::Ask(service, port, question) => self.outputs.asker.set(&service, port, question),
            Effect::ServiceProblem(key, problem) => {
                let uid = self.state.objects.service(&key).map(|service| service.uid.to_string()).unwrap_or_default();
                let subject =
                    Subject { kind: "Service", namespace: Some(key.namespace().into()), name: key.name().into(), uid };
                self.outputs.reporter.report(subject, &problem);
            }
            Effect::NodeProblem(problem) => {
                let uid = self.state.node.as_ref().map(|node| node.uid.clone()).unwrap_or_default();
                let subject =
                    Subject { kind: "Node", namespace: None, name: self.state.settings.node_name.clone(), uid };
                self.outputs.reporter.report(subject, &problem);
            }
            Effect::WatchPeers(peers) => drop(self.outputs.peers.send_replace(peers)),
        }
    }

    /// Gives the readers a snapshot, which the maps and the listeners may not have `applied` yet.
    fn share(&self, applied: bool) {
        self.outputs.snapshots.send_replace(Some(Arc::new(Snapshot {
            state: self.state.clone(),
            ports: self.publisher.ports.clone(),
            lease_ends: self.publisher.long_ends,
            taken_at: Instant::now(),
            plan_version: self.plan_version,
            differences: self.observer.lasting(),
            maps: self.maps.clone(),
            map_usage: self.publisher.tables.iter().flat_map(Tables::usage).collect(),
            applied,
        })));
    }
}
