//! The mirror's task: it follows the plan, reads the ring, and starts the copies within their limits.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use nodepulse_common::{layout::Tuple, sample::Sample};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{MissedTickBehavior, interval, sleep_until, timeout_at},
};

use super::{
    Ended, Outcome, Reassembler, Request, Tally, replay, select,
    shadow::{self, Connections},
};
use crate::{
    kernel::{Ring, Tap},
    model::Key,
    rate::RateLimit,
    verdict::mirror::{Outlet, Plan, Tapped},
};

/// Copies on their way to one shadow.
const IN_FLIGHT: usize = 64;
/// The room for those and the ones that wait. Each takes a slot or more, so that a slow shadow holds only a part of
/// the memory, and starves no other.
const SLOTS: usize = 1024;
const SLOT_BYTES: usize = 24 * 1024;
/// For all requests together, from their first segment until they are sent.
const MEMORY: usize = 64 << 20;

/// Samples gather for this long once the ring is empty. Each time that it wakes us, a pod's own CPU pays.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Limits {
    pub body: usize,
    /// Copies a second, to all shadows together.
    pub rate: u32,
    /// For one copy, from joining the queue to the shadow's status.
    pub timeout: Duration,
}

pub async fn run(
    mut tap: Tap,
    mut ring: Ring,
    mut plans: watch::Receiver<Arc<Plan>>,
    limits: Limits,
    tally: Tally,
) -> anyhow::Result<Infallible> {
    let mut reassembler = Reassembler::new(limits.body, MEMORY.max(2 * limits.body));
    let rate = RateLimit::new(limits.rate, Duration::from_secs(1));
    let mut dispatcher =
        Dispatcher { plan: Arc::default(), lanes: HashMap::new(), rate, timeout: limits.timeout, tally };
    let (mut next_read, mut sweeps) = (Instant::now(), interval(shadow::IDLE));
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let (deadline, has_lanes, ring) = (reassembler.next_deadline(), !dispatcher.lanes.is_empty(), &mut ring);
        let take = |sample: Sample, bytes: &[u8]| {
            let bytes = bytes.get(..sample.len.into()).unwrap_or_default();
            if let Some(ended) = reassembler.add(sample, bytes, Instant::now(), || dispatcher.tapped(&sample.tuple)) {
                dispatcher.dispatch(ended);
            }
        };
        let read = async move {
            if next_read > Instant::now() {
                sleep_until(next_read.into()).await;
            }
            ring.read(take).await
        };
        tokio::select! {
            drained = read => {
                if drained.context("cannot read the tap's ring")? {
                    next_read = Instant::now() + PAUSE;
                }
            }
            _ = sweeps.tick(), if has_lanes => {
                dispatcher.lanes.retain(|_, lane| lane.connections.close_old() || Arc::strong_count(lane) > 1);
            }
            Ok(()) = plans.changed() => dispatcher.follow(plans.borrow_and_update().clone(), &mut tap),
            () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
        }
        while let Some(ended) = reassembler.give_up(Instant::now()) {
            dispatcher.dispatch(ended);
        }
    }
}

struct Dispatcher {
    plan: Arc<Plan>,
    /// By shadow.
    lanes: HashMap<Arc<str>, Arc<Lane>>,
    rate: RateLimit,
    timeout: Duration,
    tally: Tally,
}

struct Lane {
    slots: Arc<Semaphore>,
    in_flight: Semaphore,
    connections: Connections,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            slots: Semaphore::new(SLOTS).into(),
            in_flight: Semaphore::new(IN_FLIGHT),
            connections: Connections::default(),
        }
    }
}

impl Dispatcher {
    fn follow(&mut self, plan: Arc<Plan>, tap: &mut Tap) {
        let thresholds = plan.taps.iter().map(|(address, tapped)| (*address, tapped.threshold())).collect();
        self.tally.set_services(&plan.services);
        self.tally.set_fault(tap.set(&thresholds).err().map(|error| format!("{error:#}")));
        self.plan = plan;
    }

    fn tapped(&self, tuple: &Tuple) -> Option<Arc<Tapped>> {
        self.plan.taps.get(&SocketAddr::new(tuple.local.to_ip(tuple.port.version), tuple.port.number)).cloned()
    }

    /// A request is counted for the Services that it was sampled for, and sent by their rules as they are now.
    fn dispatch(&mut self, Ended { context: then, tuple, draw, result }: Ended<Arc<Tapped>>) {
        let (now, result) = (self.tapped(&tuple).unwrap_or_default(), result.map(Arc::new));
        for sampler in then.rulesets.iter().filter(|ruleset| u64::from(draw) < ruleset.threshold()) {
            let service = &sampler.service;
            let chosen = result.as_ref().map_err(|outcome| *outcome).and_then(|whole| {
                let ruleset =
                    now.rulesets.iter().find(|ruleset| ruleset.service == *service).ok_or(Outcome::RuleGone)?;
                Ok((whole, select::outlets(ruleset, &now.probes, &whole.0, draw)?))
            });
            match chosen {
                Ok((whole, outlets)) => {
                    outlets.into_iter().for_each(|outlet| self.start(service, outlet, whole.clone()));
                }
                Err(outcome) => self.tally.open(service, Arc::default()).close(outcome),
            }
        }
    }

    fn start(&mut self, service: &Key, outlet: &Outlet, whole: Arc<(Request, OwnedSemaphorePermit)>) {
        let ticket = self.tally.open(service, outlet.shadow.clone());
        let Some(&to) = fastrand::choice(&outlet.endpoints) else { return ticket.close(Outcome::NoShadow) };
        let lane = self.lanes.entry(outlet.shadow.clone()).or_default().clone();
        let slots = whole.1.num_permits().div_ceil(SLOT_BYTES).min(SLOTS);
        let Ok(admission) = lane.slots.clone().try_acquire_many_owned(slots as u32) else {
            return ticket.close(Outcome::QueueFull);
        };
        if !self.rate.allows(Instant::now()) {
            return ticket.close(Outcome::RateLimited);
        }
        let (service, strip) = (service.clone(), outlet.restraint.strip.clone());
        let deadline = tokio::time::Instant::now() + self.timeout;
        tokio::spawn(async move {
            let turn = timeout_at(deadline, lane.in_flight.acquire()).await;
            if turn.is_err() || tokio::time::Instant::now() >= deadline {
                return ticket.close(Outcome::ShadowTimeout);
            }
            let (copy, head_only) = (replay::copy(&whole.0, &service, &strip), whole.0.method == "HEAD");
            let report = move |outcome| {
                ticket.close(outcome);
                drop((whole, admission));
            };
            lane.connections.send(to, copy, head_only, deadline, report).await;
        });
    }
}
