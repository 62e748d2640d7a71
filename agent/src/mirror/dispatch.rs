//! The mirror's task: it follows the plan, takes exchanges from the tap, and starts the copies within their limits.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval},
};
use tracing::warn;

use super::{MirrorCounters, Outcome, connections::IDLE_TIMEOUT, queue::ShadowQueue, replay, select};
use crate::{
    model::Key,
    rate::RateLimit,
    tap::{Component, Consumers, Delivery, Exchange, Interest, Subscription},
    verdict::mirror::{Outlet, Plan, Tapped},
};

/// Exchanges dispatched before the task looks for a new plan.
const BATCH: usize = 64;

/// The limits that the `--mirror-*` flags set.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The largest body that is copied, in bytes.
    pub body: usize,
    /// Copies a second, to all shadows together.
    pub rate: u32,
    /// The time for one copy, from joining its shadow's queue to the shadow's status.
    pub timeout: Duration,
}

/// All that the mirror's task needs.
#[derive(Clone)]
pub(crate) struct Mirror {
    pub tap: Consumers,
    pub plans: watch::Receiver<Arc<Plan>>,
    pub limits: Limits,
    pub counters: MirrorCounters,
}

impl Mirror {
    pub async fn run(self) -> Infallible {
        let Self { tap, mut plans, limits, counters } = self;
        counters.tap_status().clear_fault(Component::Mirror);
        let mut subscription = tap.subscribe();
        let mut dispatcher = Dispatcher::new(limits, counters);
        plans.mark_changed();
        let mut sweeps = interval(IDLE_TIMEOUT);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                biased;
                Ok(()) = plans.changed() => dispatcher.follow(plans.borrow_and_update().clone(), &subscription),
                _ = sweeps.tick(), if !dispatcher.queues.is_empty() => dispatcher.drop_idle_queues(),
                () = subscription.receive(&mut batch, BATCH) => {
                    batch.drain(..).for_each(|delivery| dispatcher.dispatch(delivery));
                    let missed = subscription.take_missed();
                    if missed > 0 {
                        warn!(missed, "the mirror fell behind the tap, and missed requests");
                    }
                }
            }
        }
    }
}

struct Dispatcher {
    plan: Arc<Plan>,
    /// By the shadow's name.
    queues: HashMap<Arc<str>, Arc<ShadowQueue>>,
    rate: RateLimit,
    timeout: Duration,
    counters: MirrorCounters,
}

impl Dispatcher {
    fn new(limits: Limits, counters: MirrorCounters) -> Self {
        let rate = RateLimit::new(limits.rate, Duration::from_secs(1));
        Self { plan: Arc::default(), queues: HashMap::new(), rate, timeout: limits.timeout, counters }
    }

    /// Asks the tap for a plan's pod ports. Each exchange comes back with the rules that its port had when it began.
    fn follow(&mut self, plan: Arc<Plan>, subscription: &Subscription<Arc<Tapped>>) {
        self.counters.set_services(&plan.services);
        subscription.set_interests(plan.taps.iter().map(|(pod, rules)| Interest {
            pod: *pod,
            threshold: rules.threshold(),
            context: rules.clone(),
        }));
        self.plan = plan;
    }

    /// Closes idle connections, and drops the queues that have neither a connection nor a copy.
    fn drop_idle_queues(&mut self) {
        self.queues.retain(|_, queue| {
            queue.connections.close_idle();
            let has_copies = Arc::strong_count(queue) > 1;
            has_copies || !queue.connections.is_empty()
        });
    }

    /// Counts a request for the Services that it was sampled for, and sends it by their rules as they are now.
    fn dispatch(&mut self, delivery: Delivery<Arc<Tapped>>) {
        let delivery = Arc::new(delivery);
        let Delivery { context: rules_then, exchange, .. } = &*delivery;
        let rules_now = self.plan.taps.get(&exchange.pod()).cloned().unwrap_or_default();
        for ruleset in rules_then.rulesets.iter().filter(|ruleset| u64::from(exchange.draw) < ruleset.threshold()) {
            let service = &ruleset.service;
            match choose_outlets(exchange, service, &rules_now) {
                Ok(outlets) => outlets.into_iter().for_each(|outlet| self.start_copy(&delivery, service, outlet)),
                Err(outcome) => self.counters.count_sampled(service, None).record(outcome),
            }
        }
    }

    fn start_copy(&mut self, delivery: &Arc<Delivery<Arc<Tapped>>>, service: &Key, outlet: &Outlet) {
        let pending = self.counters.count_sampled(service, Some(outlet.shadow.clone()));
        let Some(&endpoint) = fastrand::choice(&outlet.endpoints) else { return pending.record(Outcome::NoShadow) };
        let queue = self.queues.entry(outlet.shadow.clone()).or_default().clone();
        let Some(room) = queue.admit(delivery.exchange.memory.bytes()) else {
            return pending.record(Outcome::QueueFull);
        };
        if !self.rate.allows(Instant::now()) {
            return pending.record(Outcome::RateLimited);
        }

        let delivery = delivery.clone();
        let service = service.clone();
        let strip = outlet.restraint.strip.clone();
        let deadline = tokio::time::Instant::now() + self.timeout;
        tokio::spawn(async move {
            let Some(_turn) = queue.wait_for_turn(deadline).await else {
                return pending.record(Outcome::ShadowTimeout);
            };
            let request = match &delivery.exchange.request {
                Ok(request) => request,
                Err(error) => return pending.record((*error).into()),
            };
            let copy = replay::copy(request, &service, &strip);
            let is_head = request.method == "HEAD";
            let report = move |outcome| {
                pending.record(outcome);
                // The rest of the shadow's response takes neither the tap's memory nor room in the queue.
                drop(delivery);
                drop(room);
            };
            queue.connections.send(endpoint, copy, is_head, deadline, report).await;
        });
    }
}

/// The outlets of one Service that take an exchange's request, or why none does.
fn choose_outlets<'a>(exchange: &Exchange, service: &Key, rules: &'a Tapped) -> Result<Vec<&'a Outlet>, Outcome> {
    let request = exchange.request.as_ref().map_err(|error| Outcome::from(*error))?;
    let ruleset = rules.rulesets.iter().find(|ruleset| ruleset.service == *service).ok_or(Outcome::RuleGone)?;
    select::outlets(ruleset, &rules.probes, request, exchange.draw)
}
