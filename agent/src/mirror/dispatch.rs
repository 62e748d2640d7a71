//! The mirror's task: it follows the plan, takes exchanges from the tap, and starts the copies within their limits.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep},
};
use tracing::warn;

use super::{
    MirrorCounters, Outcome,
    connections::IDLE_TIMEOUT,
    copy::{Admission, Admitted, Copies},
    pace::Pace,
    queue::ShadowQueue,
    select,
};
use crate::{
    compare::Reply,
    kernel::since_boot,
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
    pace: Pace,
    timeout: Duration,
    counters: MirrorCounters,
}

impl Dispatcher {
    fn new(limits: Limits, counters: MirrorCounters) -> Self {
        let rate = RateLimit::new(limits.rate, Duration::from_secs(1));
        Self {
            plan: Arc::default(),
            queues: HashMap::new(),
            rate,
            pace: Pace::default(),
            timeout: limits.timeout,
            counters,
        }
    }

    /// Asks the tap for a plan's pod ports. Each exchange comes back with the rules that its port had when it began.
    fn follow(&mut self, plan: Arc<Plan>, subscription: &Subscription<Arc<Tapped>>) {
        self.counters.follow(&plan);
        subscription.set_interests(plan.taps.iter().map(|(pod, rules)| Interest {
            pod: *pod,
            thresholds: rules.thresholds(),
            context: rules.clone(),
        }));
        self.plan = plan;
    }

    /// Closes idle connections, and drops the queues that have neither a connection nor a copy.
    fn drop_idle_queues(&mut self) {
        self.queues.retain(|_, queue| {
            queue.connections.close_idle();
            queue.channels.close_idle();
            let has_copies = Arc::strong_count(queue) > 1;
            has_copies || !queue.connections.is_empty() || !queue.channels.is_empty()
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
        let comparison = outlet.comparison.as_ref();
        let shadow = self.admit(&delivery.exchange, service, outlet, RateLimit::allows);
        // A control is no use without its shadow, nor the shadow without it, so its copy borrows the next turn.
        let control = comparison.and_then(|comparison| comparison.control.as_ref()).map(|control| match shadow {
            Err(Reply::NotSent) => Err(Reply::NotSent),
            Ok(_) => self.admit(&delivery.exchange, service, control, |rate, now| {
                rate.book(now);
                true
            }),
            Err(_) => self.admit(&delivery.exchange, service, control, RateLimit::allows),
        });
        let options = comparison.map(|comparison| comparison.options.clone());
        let comparison =
            options.and_then(|options| Some((options, self.counters.comparisons().window(service, outlet)?)));
        if shadow.is_err() && comparison.is_none() {
            return;
        }

        let answered_at = delivery.exchange.times.response_began.unwrap_or_default();
        let leaves_at = comparison
            .as_ref()
            .and_then(|_| self.pace.book(answered_at, delivery.exchange.time_to_status(), since_boot()));
        let (delivery, service, strip) = (delivery.clone(), service.clone(), outlet.restraint.strip.clone());
        let timeout = self.timeout;
        tokio::spawn(async move {
            if let Some(leaves_at) = leaves_at {
                sleep(leaves_at.saturating_sub(since_boot())).await;
            }
            let exchange = &*delivery.exchange;
            let Ok(request) = &exchange.request else { return };
            let copies = Copies { exchange, request, service, strip, timeout };
            match (comparison, shadow) {
                // Its state is large, and would otherwise be a part of every copy's task.
                (Some((options, window)), shadow) => Box::pin(copies.compare(shadow, control, &options, &window)).await,
                (None, Ok(shadow)) => copies.send(shadow).await,
                (None, Err(_)) => {}
            }
        });
    }

    /// Counts a copy for an outlet, and takes room for it if there is any and `takes_turn` says that the rate allows it.
    fn admit(
        &mut self,
        exchange: &Exchange,
        service: &Key,
        outlet: &Outlet,
        takes_turn: fn(&mut RateLimit, Instant) -> bool,
    ) -> Admission {
        let outcome = self.counters.count_sampled(service, Some(outlet.shadow.clone()));
        let Some(&endpoint) = fastrand::choice(&outlet.endpoints) else {
            outcome.record(Outcome::NoShadow);
            return Err(if outlet.is_down { Reply::Silent(Duration::MAX) } else { Reply::NotSent });
        };
        let queue = self.queues.entry(outlet.shadow.clone()).or_default().clone();
        let Some(room) = queue.admit(exchange.memory.bytes()) else {
            outcome.record(Outcome::QueueFull);
            return Err(Reply::NotSent);
        };
        if !takes_turn(&mut self.rate, Instant::now()) {
            outcome.record(Outcome::RateLimited);
            return Err(Reply::NotSent);
        }
        Ok(Admitted { queue, room, endpoint, outcome })
    }
}

/// The outlets of one Service that take an exchange's request, or why none does.
fn choose_outlets<'a>(exchange: &Exchange, service: &Key, rules: &'a Tapped) -> Result<Vec<&'a Outlet>, Outcome> {
    let request = exchange.request.as_ref().map_err(|error| Outcome::from(*error))?;
    let ruleset = rules.rulesets.iter().find(|ruleset| ruleset.service == *service).ok_or(Outcome::RuleGone)?;
    select::outlets(ruleset, &rules.probes, request, exchange.draw)
}
