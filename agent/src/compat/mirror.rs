//! Former names in [`crate::mirror`].

#![expect(deprecated, reason = "the aliases refer to each other")]

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Instant};

use bytemuck::Zeroable;
use nodepulse_common::{
    layout::Tuple,
    sample::{Record, Sample},
};
use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::{
    kernel::{Losses, Ring, Tap},
    mirror::{Limits, Mirror, MirrorCounters, Outcome, ServiceCounts, ShadowResponse},
    model::Key,
    tap::{CaptureLimits, CapturedRequest, Consumers, Exchange, ExchangeTracker, reader},
    verdict::mirror::Plan,
};

#[deprecated(note = "renamed to `CapturedRequest`")]
pub type Request = CapturedRequest;

#[deprecated(note = "renamed to `ShadowResponse`")]
pub type Response = ShadowResponse;

#[deprecated(note = "renamed to `MirrorCounters`")]
pub type Tally = MirrorCounters;

/// Runs a tap with the mirror as its only consumer.
#[deprecated(note = "the tap and the mirror are separate tasks, which `nodepulse run` starts")]
pub async fn run(
    tap: Tap,
    ring: Ring,
    plans: watch::Receiver<Arc<Plan>>,
    limits: Limits,
    counters: MirrorCounters,
) -> anyhow::Result<Infallible> {
    let consumers = Consumers::new(CaptureLimits::for_body(limits.body));
    let status = counters.tap_status().clone();
    let mirror = Mirror { tap: consumers.clone(), plans, limits, counters };
    tokio::select! {
        never = mirror.run() => Ok(never),
        failure = reader::run(tap, ring, consumers, status) => failure,
    }
}

impl Outcome {
    /// The outcome's name in metrics.
    #[deprecated(note = "an `Outcome` serializes as its name")]
    pub fn name(self) -> String {
        self.as_str().into()
    }
}

/// One Service's sampled requests.
#[deprecated(note = "read `/v1/services` or the metrics")]
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub sampled: u64,
    /// By shadow, which is empty for a request that ended before one was chosen.
    pub outcomes: BTreeMap<(Arc<str>, Outcome), u64>,
}

impl From<ServiceCounts> for Counts {
    fn from(ServiceCounts { sampled, outcomes, .. }: ServiceCounts) -> Self {
        let outcomes =
            outcomes.into_iter().map(|((shadow, outcome), count)| ((shadow.unwrap_or_default(), outcome), count));
        Self { sampled, outcomes: outcomes.collect() }
    }
}

impl MirrorCounters {
    #[deprecated(note = "use `default`: the tap reports its own losses")]
    pub fn new(losses: Losses) -> Self {
        let counters = Self::default();
        counters.tap_status().set_losses(losses);
        counters
    }

    #[deprecated(note = "read `/v1/services` or the metrics")]
    pub fn counts(&self, service: &Key) -> Counts {
        self.of_service(service).into()
    }

    /// Why the tap does not work.
    #[deprecated(note = "the tap's fault is an input to the engine")]
    pub fn fault(&self) -> Option<String> {
        self.tap_status().fault()
    }
}

/// A sampled request that is whole, or never will be.
#[deprecated(note = "replaced by `Exchange`")]
pub struct Ended<C> {
    /// What came with the request's first sample.
    pub context: C,
    pub tuple: Tuple,
    pub draw: u32,
    /// The request with its share of the memory, which is free again when the permit is dropped.
    pub result: Result<(CapturedRequest, OwnedSemaphorePermit), Outcome>,
}

impl<C> Ended<C> {
    fn new((context, exchange): (C, Exchange)) -> Self {
        let Exchange { tuple, draw, request, memory, .. } = exchange;
        let result = match (request, memory.into_permit()) {
            (Ok(request), Some(permit)) => Ok((request, permit)),
            (Ok(_), None) => Err(Outcome::Incomplete),
            (Err(error), _) => Err(error.into()),
        };
        Self { context, tuple, draw, result }
    }
}

/// Puts requests together from samples that have neither a time nor a status.
#[deprecated(note = "replaced by `ExchangeTracker`")]
pub struct Reassembler<C>(ExchangeTracker<C>);

impl<C> Reassembler<C> {
    pub fn new(body_max: usize, memory: usize) -> Self {
        Self(ExchangeTracker::new(CaptureLimits { body: body_max, memory }))
    }

    pub fn add(
        &mut self,
        sample: Sample,
        bytes: &[u8],
        now: Instant,
        context: impl FnOnce() -> Option<C>,
    ) -> Option<Ended<C>> {
        self.0.add(&Record { sample, ..Record::zeroed() }, bytes, now, context).map(Ended::new)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.next_deadline()
    }

    pub fn give_up(&mut self, now: Instant) -> Option<Ended<C>> {
        self.0.evict(now).map(Ended::new)
    }
}
