//! A task for each probe, so that each has one attempt in flight at most.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, watch},
    task::{AbortHandle, JoinSet},
    time::{MissedTickBehavior, interval, sleep, sleep_until, timeout},
};

use super::{
    dial::{Trouble, dial},
    grpc, http,
};
use crate::{
    model::{Action, Input, Job, Probe, ProbeId, ProbeResult},
    rate::RateLimit,
    source::Inputs,
    telemetry::Telemetry,
    verdict::probes::Jobs,
};

/// The first attempts are spread over this long, or over their period if that is shorter.
const SPREAD: Duration = Duration::from_secs(1);
const BURST: Duration = Duration::from_millis(100);

// The places of the counters in `Telemetry::pod_probes`.
const PASSED: usize = 0;
const FAILED: usize = 1;
const SKIPPED: usize = 2;

/// Keeps the wanted probes running, all together at no more than `per_second`.
pub async fn run(mut jobs: watch::Receiver<Jobs>, per_second: u32, inputs: Inputs, telemetry: Telemetry) -> Infallible {
    let shared = Arc::new(Shared { limit: Mutex::new(RateLimit::new(per_second, BURST)), inputs, telemetry });
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::<ProbeId, (Job, AbortHandle)>::new());
    while jobs.changed().await.is_ok() {
        let wanted = jobs.borrow_and_update();
        let ended: HashMap<_, _> = running.extract_if(|id, (job, _)| wanted.get(id) != Some(job)).collect();
        ended.values().for_each(|(_, task)| task.abort());
        while tasks.try_join_next().is_some() {}
        for (id, job) in wanted.iter() {
            running.entry(id.clone()).or_insert_with(|| {
                let delay = first_delay(job, ended.get(id).map(|(replaced, _)| replaced));
                (job.clone(), tasks.spawn(repeat(id.clone(), job.clone(), delay, shared.clone())))
            });
        }
    }
    std::future::pending().await
}

struct Shared {
    limit: Mutex<RateLimit>,
    inputs: Inputs,
    telemetry: Telemetry,
}

/// A probe that has been slowed down waits out its new period, or it would meet the limit that slowed it once more.
fn first_delay(job: &Job, replaced: Option<&Job>) -> Duration {
    if replaced.is_some_and(|old| old.period < job.period && old.running_since == job.running_since) {
        return job.period;
    }
    let age = job.running_since.and_then(|since| since.elapsed().ok()).unwrap_or_default();
    job.probe.initial_delay.saturating_sub(age) + job.period.min(SPREAD).mul_f64(fastrand::f64())
}

async fn repeat(id: ProbeId, job: Job, first_delay: Duration, shared: Arc<Shared>) {
    let Ok(action) = &job.probe.action else { return };
    sleep(first_delay).await;

    let (mut ticks, mut streak, mut told) = (interval(job.period), Streak::default(), None);
    let mut failed_with_status = false;
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let turn = shared.limit.lock().await.book(Instant::now());
        if turn > Instant::now() {
            sleep_until(turn.into()).await;
        }
        // Boxed, so that a task that waits for its next turn is small.
        let outcome = within(job.probe.timeout, Box::pin(attempt(&job, action))).await;
        let outcome = outcome.unwrap_or_else(|| Err(Trouble::Pods("no answer in time".into())));
        if matches!(outcome, Err(Trouble::Throttled(_))) && job.period < job.probe.period {
            // It is our doing, and no failure. A job with the declared period is about to replace this one.
            shared.telemetry.pod_probes[SKIPPED].inc();
            shared.inputs.send(Input::ProbeThrottled(id.clone())).await;
            sleep(job.probe.period).await;
            continue;
        }
        if !matches!(outcome, Ok(_) | Err(Trouble::Ours(_))) {
            failed_with_status = !matches!(outcome, Err(Trouble::Pods(_)));
        }
        let (counter, reason) = match outcome {
            Ok(reason) => (PASSED, streak.add(true, reason, &job.probe)),
            Err(Trouble::Pods(reason) | Trouble::Status(reason) | Trouble::Throttled(reason)) => {
                (FAILED, streak.add(false, reason, &job.probe))
            }
            Err(Trouble::Ours(cause)) => (SKIPPED, format!("the agent could not make its last attempt: {cause}")),
        };
        shared.telemetry.pod_probes[counter].inc();
        let result = ProbeResult { passing: streak.passing, reason, running_since: job.running_since };
        if told.as_ref() != Some(&result) {
            let input = if failed_with_status { Input::ProbedWithFailingStatus } else { Input::Probed };
            shared.inputs.send(input(id.clone(), told.insert(result).clone())).await;
        }
    }
}

/// Gives `work` a time `limit` that the agent's own lateness does not use up. The limit is waited out in steps, and a
/// step that ends late still counts as one.
async fn within<T>(limit: Duration, mut work: impl Future<Output = T> + Unpin) -> Option<T> {
    const STEPS: u32 = 20;
    for _ in 0..STEPS {
        if let Ok(done) = timeout(limit / STEPS, &mut work).await {
            return Some(done);
        }
    }
    None
}

async fn attempt(job: &Job, action: &Action) -> Result<String, Trouble> {
    match action {
        Action::Http(get) => http::get(job.address, get).await,
        Action::Tcp { port } => dial((job.address, *port).into()).await.map(|_| "connected".into()),
        Action::Grpc { port, service } => grpc::check((job.address, *port).into(), service).await,
    }
}

/// Applies a probe's thresholds.
#[derive(Default)]
struct Streak {
    passing: Option<bool>,
    last: bool,
    length: u32,
}

impl Streak {
    /// Notes an attempt, and words the probe's state.
    fn add(&mut self, passed: bool, reason: String, probe: &Probe) -> String {
        self.length = if passed == self.last { self.length.saturating_add(1) } else { 1 };
        self.last = passed;
        let needed = if passed { probe.successes } else { probe.failures };
        if self.length >= needed {
            self.passing = Some(passed);
        }
        if self.passing == Some(passed) { reason } else { format!("{reason}, {} of {needed} times", self.length) }
    }
}
