//! The tap's task: it taps the pod ports that consumers want, reads the ring, and delivers the exchanges.

use std::{
    collections::HashMap,
    convert::Infallible,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use nodepulse_common::sample::Record;
use tokio::time::sleep_until;

use super::{Component, Consumers, ExchangeTracker, TapStatus, consumers::Recipients, exchange::pod_of};
use crate::{
    deadlines::wait_until,
    kernel::{self, Ring, Tap},
};

/// How long records are left to gather once the ring is empty. Each wake-up costs time on a pod's own CPU.
const READ_PAUSE: Duration = Duration::from_millis(10);
/// How long after a failure to attach, or to tap a port, that is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Loads the kernel programs for the cgroups under `cgroup_root`, and runs the tap until it fails.
pub async fn load_and_run(
    cgroup_root: Option<PathBuf>,
    consumers: Consumers,
    status: TapStatus,
) -> anyhow::Result<Infallible> {
    let loaded = kernel::cgroup_root(cgroup_root.as_deref()).and_then(|cgroup| Tap::load(&cgroup));
    let (tap, ring, losses) = loaded.context("cannot load the tap")?;
    status.set_losses(losses);
    run(tap, ring, consumers, status).await
}

/// Runs a tap that has been loaded, until its ring fails.
pub async fn run(mut tap: Tap, mut ring: Ring, consumers: Consumers, status: TapStatus) -> anyhow::Result<Infallible> {
    let mut tracker = ExchangeTracker::<Arc<Recipients>>::new(consumers.limits());
    let mut changes = consumers.changes();
    changes.mark_changed();
    let mut ports = HashMap::new();
    let mut next_read = Instant::now();
    let mut retry_at = None;
    loop {
        let deadline = tracker.next_deadline();
        let read = async {
            if next_read > Instant::now() {
                sleep_until(next_read.into()).await;
            }
            let on_record = |record: Record, bytes: &[u8]| {
                let data = bytes.get(..record.sample.len.into()).unwrap_or_default();
                let recipients = || ports.get(&pod_of(&record.sample.tuple)).cloned();
                if let Some((recipients, exchange)) = tracker.add(&record, data, Instant::now(), recipients) {
                    recipients.deliver(exchange);
                }
            };
            ring.read(on_record).await
        };
        tokio::select! {
            drained = read => {
                if drained.context("cannot read the tap's ring")? {
                    next_read = Instant::now() + READ_PAUSE;
                }
            }
            Ok(()) = changes.changed() => {
                ports = consumers.by_pod_port();
                let thresholds = ports.iter().map(|(pod, recipients)| (*pod, recipients.thresholds())).collect();
                let outcome = tap.set_thresholds(&thresholds);
                retry_at = outcome.is_err().then(|| Instant::now() + RETRY_AFTER);
                match outcome {
                    Ok(()) => status.clear_fault(Component::Tap),
                    Err(error) => status.set_fault(Component::Tap, &error),
                }
            }
            () = wait_until(retry_at) => {
                retry_at = None;
                changes.mark_changed();
            }
            () = wait_until(deadline) => {}
        }
        while let Some((recipients, exchange)) = tracker.evict(Instant::now()) {
            recipients.deliver(exchange);
        }
    }
}
