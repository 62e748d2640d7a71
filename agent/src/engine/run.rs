//! The loop: it applies inputs, has `verdict` decide, publishes, and renews the leases. It waits for nobody.

use std::{
    collections::HashSet,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::{MissedTickBehavior, interval, sleep, sleep_until},
};
use tracing::{info, warn};

use super::{Outputs, Publisher, heap, observer::Observer};
use crate::{
    kernel::Maps,
    model::{HookStatus, Input, Key, Port, ProxyReply},
    report::events::REMINDER_PERIOD,
    snapshot::Snapshot,
    source::Stamped,
    state::{Settings, State, Touched},
    verdict::{self, Continuity, DecisionCache, Effect, Publishing, VerdictLog},
};

/// The most inputs that are applied before the next step.
const BATCH: usize = 256;
/// How long the process stays after it has handed its ports back, for the requests that are on their way to hyper.
const LINGER: Duration = Duration::from_millis(300);
/// Each node finds the same problems, and sends Events for only so many of them at a time.
const REMINDERS_MAX: usize = 32;

pub struct Engine {
    state: State,
    /// What the inputs since the last step have made out of date.
    touched: Touched,
    decisions: DecisionCache,
    continuity: Continuity,
    verdict_log: VerdictLog,
    publisher: Publisher,
    observer: Observer,
    outputs: Outputs,
    /// A handle on the kernel's maps for the readers of snapshots. The publisher has one of its own.
    maps: Option<Arc<Maps>>,
    plan_version: u64,
    has_published: bool,
    /// What was last logged as keeping the agent from answering.
    blocker: Option<String>,
    reminded_at: Instant,
}

impl Engine {
    pub fn new(settings: Settings, publisher: Publisher, maps: Option<Maps>, outputs: Outputs) -> Self {
        let (state, now) = (State::new(settings), Instant::now());
        let first_inputs = maps.as_ref().map(first_inputs).unwrap_or_default();
        let mut engine = Self {
            decisions: DecisionCache::new(&state, now),
            continuity: Continuity::default(),
            verdict_log: VerdictLog::new(now),
            state,
            touched: Touched::nothing(),
            publisher,
            observer: Observer::default(),
            outputs,
            maps: maps.map(Arc::new),
            plan_version: 0,
            has_published: false,
            blocker: None,
            reminded_at: now,
        };
        engine.apply(first_inputs, now);
        engine
    }

    /// Runs until it is told to `stop`, and then hands back the ports that do not need us.
    pub async fn run(
        mut self,
        mut inputs: mpsc::Receiver<Stamped>,
        mut stop: oneshot::Receiver<()>,
    ) -> anyhow::Result<()> {
        let mut renewals = interval(self.publisher.renewal_period());
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut batch, mut has_replaced_objects) = (Vec::new(), false);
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

            if renew && mem::take(&mut has_replaced_objects) {
                spawn_blocking(heap::trim);
            }
            let mut watch_events_arrived_at = Vec::new();
            for (arrived_at, input) in &batch {
                has_replaced_objects |= matches!(input, Input::Synced(_));
                if matches!(input, Input::Changed(change) if change.affects_answers()) {
                    watch_events_arrived_at.push(*arrived_at);
                }
            }
            self.apply(batch.drain(..).map(|(_, input)| input).collect(), Instant::now());
            self.step(renew, Instant::now())?;
            if self.state.datapath.is_publishing() {
                for arrived_at in watch_events_arrived_at {
                    self.outputs.telemetry.publish_delay.observe(arrived_at.elapsed().as_secs_f64());
                }
            }
        }
        if self.publisher.stop()? {
            sleep(LINGER).await;
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, inputs: Vec<Input>, now: Instant) {
        if self.state.settings.observe && self.state.datapath.is_publishing() {
            for input in &inputs {
                if let Input::ProxyReply { service, port, reply } = input {
                    self.observe(service, *port, reply, now);
                }
            }
        }
        self.touched |= self.state.update(inputs, now);
    }

    fn observe(&mut self, service: &Key, port: Port, theirs: &ProxyReply, now: Instant) {
        let ours = self.decisions.ports().get(&port).map(|decision| &decision.offer.answer);
        if let Some(ours) = ours.filter(|ours| ours.service == *service)
            && let Some(observation) = self.observer.compare(port, ours, theirs, now)
        {
            self.outputs.report_observation(observation, port, ours, theirs);
        }
    }

    /// Decides again on what is out of date, and publishes that. With `renew` it renews the leases too.
    pub(super) fn step(&mut self, renew: bool, now: Instant) -> anyhow::Result<()> {
        if let Some(lease) = self.publisher.check_leases() {
            warn!(?lease, "the agent was held up until a lease ended; catching up before it is renewed");
            self.apply(vec![Input::LeaseLapsed(lease)], now);
        }
        let changed_ports = self.decide(now);
        match self.decisions.publishing(&self.state, !self.has_published) {
            Publishing::Serve => self.publish(changed_ports, renew, now)?,
            Publishing::Hold => self.publisher.suspend(),
            Publishing::Withdraw => self.publisher.withdraw()?,
        }
        self.apply(vec![Input::Published(self.publisher.publication())], now);
        self.continuity.set_answering(self.decisions.node().is_answering_in_step(&self.state), now);
        self.share(self.snapshot());
        if renew {
            self.log_blocker(now);
            self.remind_of_problems(now);
        }
        Ok(())
    }

    /// Brings the decisions up to date, and carries out their effects. Gives the ports that have changed.
    fn decide(&mut self, now: Instant) -> HashSet<Port> {
        let touched = mem::take(&mut self.touched);
        if touched.plans {
            self.plan_version += 1;
        }
        let mut changed_ports = HashSet::new();
        for effect in self.decisions.update(&self.state, touched, now) {
            match effect {
                Effect::PortChanged(port) => {
                    changed_ports.insert(port);
                    if !self.decisions.ports().contains_key(&port) {
                        self.continuity.give_up(port);
                    }
                }
                Effect::PortTaken(port) => self.continuity.take(port, now),
                // What holds from the start is no change.
                Effect::VerdictChanged(..) | Effect::DrainChanged(_) if !self.has_published => {}
                Effect::VerdictChanged(service, cause) => {
                    self.verdict_log.record(&service, cause.as_ref(), now);
                    self.outputs.report_verdict(&self.state, &service, cause, now);
                }
                Effect::DrainChanged(drain) => self.outputs.report_drain(&self.state, drain.as_ref(), now),
                Effect::Vetoed(service, address) => self.outputs.report_veto(&self.state, &service, address, now),
                Effect::Degraded(service, address) => self.outputs.report_degraded(&self.state, &service, address, now),
                Effect::Ask(service, question) => self.outputs.poller.set(&service, question.port, Some(question)),
                Effect::StopAsking(service, port) => self.outputs.poller.set(&service, port, None),
                Effect::ServiceProblem(key, problem) => {
                    self.outputs.report_service_problem(&self.state, &key, &problem);
                }
                Effect::NodeProblem(problem) => self.outputs.report_node_problem(&self.state, &problem),
                Effect::WatchPeers(peers) => {
                    self.outputs.peers.send_replace(peers);
                }
                Effect::Drained(service, ports) => self.apply(vec![Input::Drained { service, ports }], now),
                Effect::NodePortDrained(is_drained) => self.apply(vec![Input::NodePortDrained(is_drained)], now),
            }
        }
        self.observer.retain(|port| self.decisions.ports().contains_key(port));
        changed_ports
    }

    fn publish(&mut self, changed_ports: HashSet<Port>, renew: bool, now: Instant) -> anyhow::Result<()> {
        let staged = self.publisher.stage(&self.state, &self.decisions, changed_ports);
        // Hyper must have a port's answer before the kernel or a listener gives it a connection.
        if !staged.is_empty() {
            self.share(Snapshot { applied: false, ..self.snapshot() });
        }
        self.publisher.publish(&self.state, &self.decisions, staged, renew, now)?;
        self.has_published = true;
        if !self.state.datapath.is_publishing() {
            let doing = if self.state.settings.observe { "observing" } else { "answering" };
            info!(health_ports = self.decisions.ports().len(), "{doing}");
        }
        Ok(())
    }

    fn remind_of_problems(&mut self, now: Instant) {
        if now >= self.reminded_at + REMINDER_PERIOD {
            self.reminded_at = now;
            for (service, problem) in fastrand::choose_multiple(self.decisions.problems(), REMINDERS_MAX) {
                self.outputs.remind_of_problem(&self.state, service, problem);
            }
        }
    }

    fn log_blocker(&mut self, now: Instant) {
        let blocker = verdict::blocker(&self.state, now);
        if blocker != self.blocker
            && let Some(reason) = &blocker
        {
            warn!(reason, "not ready");
        }
        self.blocker = blocker;
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            state: self.state.clone(),
            ports: self.publisher.ports().clone(),
            continuity: self.continuity.clone(),
            verdict_log: self.verdict_log.clone(),
            lease_ends: self.publisher.lease_ends(),
            taken_at: Instant::now(),
            plan_version: self.plan_version,
            differences: self.observer.lasting_differences(),
            maps: self.maps.clone(),
            map_usage: self.publisher.map_usage(),
            applied: true,
        }
    }

    fn share(&self, snapshot: Snapshot) {
        self.outputs.snapshots.send_replace(Some(Arc::new(snapshot)));
    }
}

/// What an agent with kernel programs starts from: an earlier agent's answers, if their lease still runs.
fn first_inputs(maps: &Maps) -> Vec<Input> {
    let hooks = HookStatus { attachments: Vec::new(), obstacles: vec!["not attached yet".into()] };
    let mut inputs = vec![Input::Hooks(hooks)];
    if !maps.lease_left().is_zero() {
        inputs.push(Input::Restored(maps.offers()));
        inputs.extend(maps.inheritance().map(Input::Inherited));
    }
    inputs
}
