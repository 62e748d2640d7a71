//! The tap's task: it taps the pod ports that consumers want, reads the ring, and delivers the exchanges.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use nodepulse_common::sample::Record;
use tokio::time::sleep_until;

use super::{
    Component, Consumers, Exchange, ExchangeTracker, TapStatus, consumers::Recipients, exchange::pod_of,
    http2::StreamTracker,
};
use crate::{
    deadlines::wait_until,
    kernel::{self, Ring, Tap},
    model::Rate,
};

/// How long records are left to gather once the ring is empty. Each wake-up costs time on a pod's own CPU.
const SHORT_PAUSE: Duration = Duration::from_millis(10);
/// The same while the ring fills slowly: no port has a threshold above [`LOW_THRESHOLD`], and no connection is of HTTP/2,
/// all of whose bytes come here.
pub(crate) const LONG_PAUSE: Duration = Duration::from_millis(40);
/// It samples one request in eight.
const LOW_THRESHOLD: u64 = Rate::ALL / 8;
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
    let mut trackers = Trackers::new(&consumers);
    let mut changes = consumers.changes();
    changes.mark_changed();
    let mut next_read = Instant::now();
    let mut retry_at = None;
    loop {
        let (deadline, next_sweep) = (trackers.http1.next_deadline(), trackers.http2.next_sweep());
        let read = async {
            if next_read > Instant::now() {
                sleep_until(next_read.into()).await;
            }
            ring.read(|record, bytes| trackers.add(&record, bytes)).await
        };
        tokio::select! {
            drained = read => {
                if drained.context("cannot read the tap's ring")? {
                    next_read = Instant::now() + trackers.pause();
                }
            }
            Ok(()) = changes.changed() => {
                trackers.set_ports(consumers.by_pod_port());
                next_read = Instant::now();
                let thresholds = trackers.ports.iter().map(|(pod, recipients)| (*pod, recipients.thresholds())).collect();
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
            () = wait_until(next_sweep) => {
                trackers.http2.sweep(Instant::now());
                status.update_http2(trackers.http2.take_statistics());
            }
            () = wait_until(deadline) => {}
        }
        trackers.deliver_ended(Instant::now());
    }
}

/// The tracker of each protocol, and who gets their exchanges.
struct Trackers {
    ports: HashMap<SocketAddr, Arc<Recipients>>,
    highest_threshold: u64,
    http1: ExchangeTracker<Arc<Recipients>>,
    http2: StreamTracker<Arc<Recipients>>,
}

impl Trackers {
    fn new(consumers: &Consumers) -> Self {
        let http1 = ExchangeTracker::new(consumers.limits());
        let http2 = StreamTracker::beside(&http1, fastrand::Rng::new());
        Self { ports: HashMap::new(), highest_threshold: 0, http1, http2 }
    }

    fn set_ports(&mut self, ports: HashMap<SocketAddr, Arc<Recipients>>) {
        self.http2.retain_ports(|pod| ports.contains_key(pod));
        self.highest_threshold = ports.values().map(|recipients| recipients.thresholds().request).max().unwrap_or(0);
        self.ports = ports;
    }

    fn pause(&self) -> Duration {
        if self.highest_threshold <= LOW_THRESHOLD && self.http2.is_empty() { LONG_PAUSE } else { SHORT_PAUSE }
    }

    fn add(&mut self, record: &Record, bytes: &[u8]) {
        let (data, now) = (bytes.get(..record.sample.len.into()).unwrap_or_default(), Instant::now());
        let recipients = || self.ports.get(&pod_of(&record.sample.tuple));
        if record.sample.kind.is_of_http2() {
            let Some(recipients) = recipients() else { return };
            self.http2.add(record, data, recipients, recipients.thresholds(), now);
        } else {
            let Some((recipients, exchange)) = self.http1.add(record, data, now, || recipients().cloned()) else {
                return;
            };
            self.pass_on(recipients, exchange, now);
        }
        self.deliver_ended(now);
    }

    fn deliver_ended(&mut self, now: Instant) {
        while let Some((recipients, exchange)) = self.http1.evict(now) {
            self.pass_on(recipients, exchange, now);
        }
        while let Some((recipients, exchange)) = self.http2.take_ended() {
            recipients.deliver(exchange);
        }
    }

    /// Delivers an HTTP/1 exchange, unless it goes on over HTTP/2.
    fn pass_on(&mut self, recipients: Arc<Recipients>, exchange: Exchange, now: Instant) {
        if exchange.has_upgraded() {
            let thresholds = recipients.thresholds();
            self.http2.adopt(exchange, recipients, thresholds, now);
        } else {
            recipients.deliver(exchange);
        }
    }
}
