//! A task for each pod probe, so that each has one attempt in flight at most.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, watch},
    time::{MissedTickBehavior, interval, sleep, sleep_until, timeout},
};

use super::{dial::dial, error::ProbeError, grpc, http, thresholds::Streak};
use crate::{
    model::{Input, ProbeAction, ProbeId, ProbeJob, ProbeResult},
    rate::RateLimit,
    source::Inputs,
    tasks::TaskSet,
    telemetry::{ProbeAttempt, Telemetry},
    verdict::probes::Jobs,
};

/// The first attempts are spread over this long, or over their period if that is shorter.
const START_SPREAD: Duration = Duration::from_secs(1);
/// How much unused time the rate limit saves up for a burst.
const BURST: Duration = Duration::from_millis(100);

/// Keeps the wanted pod probes running, all together at no more than `per_second` attempts.
pub async fn run(mut jobs: watch::Receiver<Jobs>, per_second: u32, inputs: Inputs, telemetry: Telemetry) -> Infallible {
    let shared = Arc::new(Shared { rate_limit: Mutex::new(RateLimit::new(per_second, BURST)), inputs, telemetry });
    let mut tasks = TaskSet::default();
    while jobs.changed().await.is_ok() {
        tasks.reconcile(jobs.borrow_and_update().iter(), usize::MAX, |id, job, replaced| {
            run_job(id.clone(), job.clone(), first_delay(job, replaced), shared.clone())
        });
    }
    std::future::pending().await
}

/// What the tasks of all pod probes share.
struct Shared {
    rate_limit: Mutex<RateLimit>,
    inputs: Inputs,
    telemetry: Telemetry,
}

impl Shared {
    async fn wait_for_rate_limit(&self) {
        let turn = self.rate_limit.lock().await.book(Instant::now());
        if turn > Instant::now() {
            sleep_until(turn.into()).await;
        }
    }
}

/// How long a job waits before its first attempt.
fn first_delay(job: &ProbeJob, replaced: Option<&ProbeJob>) -> Duration {
    // A probe that has been slowed down waits out its new period, or the pod would throttle it once more.
    let was_slowed = replaced.is_some_and(|old| old.period < job.period && old.running_since == job.running_since);
    if was_slowed {
        return job.period;
    }
    let container_age = job.running_since.and_then(|since| since.elapsed().ok()).unwrap_or_default();
    job.probe.initial_delay.saturating_sub(container_age) + job.period.min(START_SPREAD).mul_f64(fastrand::f64())
}

/// Makes an attempt in every period, and reports each change of the result.
async fn run_job(id: ProbeId, job: ProbeJob, first_delay: Duration, shared: Arc<Shared>) {
    let Ok(action) = &job.probe.action else { return };
    sleep(first_delay).await;

    let mut ticks = interval(job.period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut streak = Streak::default();
    let mut last_failure_had_status = false;
    let mut has_passed = false;
    let mut reported = None;
    loop {
        ticks.tick().await;
        shared.wait_for_rate_limit().await;
        // Boxed, so that a task that waits for its next turn is small.
        let outcome = lenient_timeout(job.probe.timeout, Box::pin(probe_once(&job, action))).await;
        let outcome = outcome.unwrap_or_else(|| Err(ProbeError::NoAnswer("no answer in time".into())));

        let is_faster_than_declared = job.period < job.probe.period;
        if is_faster_than_declared && matches!(outcome, Err(ProbeError::Throttled(_))) {
            // The agent caused this, so it is no failure. A job with the declared period is about to replace this one.
            shared.telemetry.probe_attempts(ProbeAttempt::Skipped).inc();
            shared.inputs.send(Input::ProbeThrottled(id.clone())).await;
            sleep(job.probe.period).await;
            continue;
        }

        has_passed |= outcome.is_ok();
        let (attempt, reason) = match outcome {
            Ok(reason) => (ProbeAttempt::Passed, streak.add(true, reason, &job.probe)),
            Err(ProbeError::NoAnswer(reason)) => {
                last_failure_had_status = false;
                (ProbeAttempt::Failed, streak.add(false, reason, &job.probe))
            }
            Err(ProbeError::FailingStatus(reason) | ProbeError::Throttled(reason)) => {
                last_failure_had_status = true;
                (ProbeAttempt::Failed, streak.add(false, reason, &job.probe))
            }
            // A pod that has passed does not need what the agent lacks, so it is broken.
            Err(ProbeError::Unsupported(cause)) if has_passed => {
                last_failure_had_status = false;
                (ProbeAttempt::Failed, streak.add(false, cause.into(), &job.probe))
            }
            Err(ProbeError::Unsupported(cause)) => {
                streak = Streak::default();
                (ProbeAttempt::Skipped, format!("{}{cause}", ProbeResult::NOT_RUN))
            }
            Err(ProbeError::NotAttempted(cause)) => {
                (ProbeAttempt::Skipped, format!("the agent could not make its last attempt: {cause}"))
            }
        };
        shared.telemetry.probe_attempts(attempt).inc();

        let result = ProbeResult { passing: streak.passing, reason, running_since: job.running_since };
        if reported.as_ref() != Some(&result) {
            reported = Some(result.clone());
            let input = if last_failure_had_status {
                Input::ProbedWithFailingStatus(id.clone(), result)
            } else {
                Input::Probed(id.clone(), result)
            };
            shared.inputs.send(input).await;
        }
    }
}

/// Gives `work` a time `limit` that the agent's own lateness does not use up. The limit is waited out in steps, and a
/// step that ends late still counts as one.
async fn lenient_timeout<T>(limit: Duration, mut work: impl Future<Output = T> + Unpin) -> Option<T> {
    const STEPS: u32 = 20;
    for _ in 0..STEPS {
        if let Ok(done) = timeout(limit / STEPS, &mut work).await {
            return Some(done);
        }
    }
    None
}

/// Probes once. A success comes with what the pod answered, such as `HTTP 200`.
async fn probe_once(job: &ProbeJob, action: &ProbeAction) -> Result<String, ProbeError> {
    match action {
        ProbeAction::Http(get) => http::get(job.address, get).await,
        ProbeAction::Tcp { port } => dial((job.address, *port).into()).await.map(|_| "connected".into()),
        ProbeAction::Grpc { port, service } => grpc::check((job.address, *port).into(), service).await,
    }
}
