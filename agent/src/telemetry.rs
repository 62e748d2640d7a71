//! What the agent counts as it happens. Everything else is read when metrics are scraped.

use prometheus_client::metrics::{
    counter::Counter,
    histogram::{Histogram, exponential_buckets},
};

/// Why the agent gave up on a connection or a port.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    /// The oldest connection made room for a new one.
    ConnectionLimit,
    /// The oldest unfinished handoff made room for a new one.
    HandoffLimit,
    /// The request did not arrive in time.
    Stalled,
    HeadTooLarge,
    Malformed,
    /// An earlier piece of the request went to an agent that is gone.
    HandoffOrphaned,
    /// No socket could be built for a handoff.
    HandoffSocket,
    /// A kernel map is full.
    MapFull,
    /// The listeners have used up their share of the descriptors.
    DescriptorLimit,
}

impl Refusal {
    pub const ALL: [(Self, &str); 9] = [
        (Self::ConnectionLimit, "connection_limit"),
        (Self::HandoffLimit, "handoff_limit"),
        (Self::Stalled, "stalled"),
        (Self::HeadTooLarge, "head_too_large"),
        (Self::Malformed, "malformed"),
        (Self::HandoffOrphaned, "handoff_orphaned"),
        (Self::HandoffSocket, "handoff_socket"),
        (Self::MapFull, "map_full"),
        (Self::DescriptorLimit, "descriptor_limit"),
    ];
}

/// How one attempt at a pod probe ended.
#[derive(Clone, Copy)]
pub(crate) enum ProbeAttempt {
    Passed,
    Failed,
    /// The agent could not make it, or was throttled for probing faster than the pod declares.
    Skipped,
}

impl ProbeAttempt {
    pub const ALL: [(Self, &str); 3] = [(Self::Passed, "passed"), (Self::Failed, "failed"), (Self::Skipped, "skipped")];
}

/// The agent's counters. Clones share them.
#[derive(Clone)]
pub struct Telemetry {
    /// Health checks that hyper answered with 200.
    pub healthy: Counter,
    /// Health checks that hyper answered with 503.
    pub unhealthy: Counter,
    refusals: [Counter; Refusal::ALL.len()],
    /// Failed watches, and failed reloads of the manifests.
    pub source_errors: Counter,
    /// Lasting differences from the service proxy that `--observe` found.
    pub differences: Counter,
    /// Attempts at pod probes that passed, that failed, and that were skipped.
    pub pod_probes: [Counter; 3],
    /// Programs that somebody else took off an interface.
    pub hook_repairs: Counter,
    /// Lines that the log had no room for, or that could not be written.
    pub dropped_log_lines: Counter,
    /// Seconds from a watch event to the map.
    pub publish_delay: Histogram,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            healthy: Counter::default(),
            unhealthy: Counter::default(),
            refusals: Default::default(),
            source_errors: Counter::default(),
            differences: Counter::default(),
            pod_probes: Default::default(),
            hook_repairs: Counter::default(),
            dropped_log_lines: Counter::default(),
            publish_delay: Histogram::new(exponential_buckets(0.0001, 4.0, 8)),
        }
    }
}

impl Telemetry {
    pub fn refuse(&self, refusal: Refusal) {
        self.refusals[refusal as usize].inc();
    }

    pub(crate) fn probe_attempts(&self, attempt: ProbeAttempt) -> &Counter {
        &self.pod_probes[attempt as usize]
    }

    pub fn refused(&self, refusal: Refusal) -> u64 {
        self.refusals[refusal as usize].get()
    }
}
