//! A server with a fixed number of workers, for which requests queue.
//!
//! `/work` takes a worker for an exponentially distributed time. `/work/time/N` sets that time's mean in milliseconds, and
//! `/work/failing/N` the percentage of requests that fail at once. `/work/busy` gives a worker's mean busy time so far.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{sync::Semaphore, time::sleep};

const COUNT: usize = 4;
/// A request that has queued for longer has lost its client, and is not worked on.
const PATIENCE: Duration = Duration::from_secs(2);

static WORKERS: Semaphore = Semaphore::const_new(COUNT);
static MEAN_MS: AtomicU64 = AtomicU64::new(0);
static FAILING_PERCENT: AtomicU64 = AtomicU64::new(0);
static BUSY_US: AtomicU64 = AtomicU64::new(0);

/// The status and the body for what follows `/work` in a path.
pub async fn respond(order: &str) -> (&'static str, String) {
    match order.rsplit_once('/') {
        Some(("/time", value)) => MEAN_MS.store(value.parse().expect("a time"), Relaxed),
        Some(("/failing", value)) => FAILING_PERCENT.store(value.parse().expect("a percentage"), Relaxed),
        Some(("", "busy")) => return ("200", (BUSY_US.load(Relaxed) as f64 / 1e6 / COUNT as f64).to_string()),
        _ if fastrand::u64(..100) < FAILING_PERCENT.load(Relaxed) => return ("500", String::new()),
        _ => work().await,
    }
    ("200", String::new())
}

async fn work() {
    let arrived = Instant::now();
    let _worker = WORKERS.acquire().await;
    if arrived.elapsed() < PATIENCE {
        let started = Instant::now();
        sleep(Duration::from_millis(MEAN_MS.load(Relaxed)).mul_f64(-(1.0 - fastrand::f64()).ln())).await;
        BUSY_US.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
    }
}
