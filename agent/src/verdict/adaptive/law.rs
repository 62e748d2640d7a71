//! The control law: from a pod port's counts to its estimate, and from that to the factor of its weight.
//!
//! Each node decides alone, load balancers poll, and near full load a tenth more traffic doubles a node's latency. A
//! latency term that moved as fast as the failure term would therefore swing the traffic from node to node. So it follows
//! an average over minutes, and a small part of the latest seconds damps it.

use std::{fmt, time::Duration};

use nodepulse_common::meter::{Counts, Protocol};

use crate::model::{Estimate, MovingAverage};

/// The least factor. An endpoint needs some traffic to show that it has recovered.
const FLOOR: f64 = 0.05;
/// The time constants of the averages, in seconds.
const FAILURE_SPAN: f64 = 15.0;
const RECENT_SPAN: f64 = 3.0;
const LASTING_SPAN: f64 = 240.0;
/// For how many seconds a new pod is taken to have met the target. With more, it would draw the traffic of slow peers
/// for long. With less, pods that start together would swing.
const HEAD_START: f64 = 60.0;
/// The recent latency's part in the smoothed one.
const RECENT_PART: f64 = 0.08;
/// Fewer exchanges than this say too little, and are kept until there are more.
const BATCH_MIN: u64 = 20;
/// How many seconds they are kept. A port that is quieter than that returns to its full weight.
const BATCH_SECONDS_MAX: f64 = 30.0;
/// A share of failures that is this much above the average replaces it, unless chance could explain it.
const SURGE_MIN: f64 = 0.15;
const SURGE_DEVIATIONS: f64 = 4.0;

/// Follows one pod port.
#[derive(Clone, Copy)]
pub(crate) struct Estimator {
    pub estimate: Estimate,
    responses: Batch,
    waits: Batch,
    /// In seconds.
    since_long_wait: f64,
}

/// Counts that are not yet in an average.
#[derive(Clone, Copy, Default)]
struct Batch {
    counts: Counts,
    seconds: f64,
    /// The batch before it was given up.
    is_quiet: bool,
}

/// What a batch has to say.
enum Evidence {
    /// These counts, over this many seconds.
    Enough(Box<Counts>, f64),
    NotYet,
    TooLittleTraffic,
}

impl Batch {
    fn add(&mut self, counts: &Counts, seconds: f64, size: fn(&Counts) -> u64) -> Evidence {
        (self.counts, self.seconds) = (self.counts.plus(counts), self.seconds + seconds);
        if size(&self.counts) >= BATCH_MIN {
            let full = std::mem::take(self);
            return Evidence::Enough(full.counts.into(), full.seconds);
        }
        if self.seconds >= BATCH_SECONDS_MAX {
            *self = Self { is_quiet: true, ..Self::default() };
        }
        if self.is_quiet { Evidence::TooLittleTraffic } else { Evidence::NotYet }
    }
}

impl Estimator {
    /// Goes on from an earlier agent's estimate, or else starts from no failures.
    pub fn new(earlier: Option<Estimate>) -> Self {
        let mut fresh = Estimate::default();
        fresh.failures.add(Some(0.0), 1.0);
        Self {
            estimate: earlier.unwrap_or(fresh),
            responses: Batch::default(),
            waits: Batch::default(),
            since_long_wait: f64::INFINITY,
        }
    }

    /// Takes what has been counted in the time since the last call.
    pub fn observe(&mut self, counts: &Counts, elapsed: Duration, target: Option<Duration>) {
        let seconds = elapsed.as_secs_f64();
        self.since_long_wait = if counts.long_waits > 0 { 0.0 } else { self.since_long_wait + seconds };
        let Estimate { failures, recent_log_latency, lasting_log_latency } = &mut self.estimate;
        match self.responses.add(counts, seconds, responses) {
            Evidence::Enough(batch, seconds) => add_failures(failures, &batch, seconds),
            Evidence::TooLittleTraffic => failures.add(Some(0.0), share_of(FAILURE_SPAN, seconds)),
            Evidence::NotYet => {}
        }
        let (log_latency, seconds) = match self.waits.add(counts, seconds, Counts::timed) {
            Evidence::Enough(batch, seconds) => (batch.median_wait().map(f64::ln), seconds),
            // A pod whose waits have become too long to be timed has not recovered.
            Evidence::TooLittleTraffic if self.since_long_wait >= BATCH_SECONDS_MAX => (None, seconds),
            Evidence::TooLittleTraffic | Evidence::NotYet => return,
        };
        recent_log_latency.add(log_latency, share_of(RECENT_SPAN, seconds));
        match target {
            Some(target) => add_lasting(lasting_log_latency, log_latency, seconds, target.as_secs_f64().ln()),
            None => *lasting_log_latency = MovingAverage::default(),
        }
    }
}

/// Being quicker than the target earns no credit, which would have to be used up before a slow spell counted.
fn add_lasting(average: &mut MovingAverage, log_latency: Option<f64>, seconds: f64, log_target: f64) {
    if average.mean().is_none() {
        average.add(Some(log_target), share_of(LASTING_SPAN, HEAD_START));
    }
    match log_latency {
        Some(_) => average.add(log_latency, share_of(LASTING_SPAN, seconds)),
        // Without traffic nothing can swing, so it is forgotten as soon as failures are.
        None => average.add(Some(log_target), share_of(FAILURE_SPAN, seconds)),
    }
    average.raise_to(log_target);
}

/// How many exchanges have had a status.
fn responses(counts: &Counts) -> u64 {
    counts.exchanges[Protocol::Http1 as usize].into()
}

fn add_failures(average: &mut MovingAverage, batch: &Counts, seconds: f64) {
    let size = responses(batch) as f64;
    let (old, new) = (average.mean().unwrap_or(0.0), (f64::from(batch.failures) / size).min(1.0));
    let middle = f64::midpoint(old, new);
    let deviation = (middle * (1.0 - middle) / size).sqrt();
    if new - old > SURGE_MIN.max(SURGE_DEVIATIONS * deviation) {
        *average = MovingAverage::default();
    }
    average.add(Some(new), share_of(FAILURE_SPAN, seconds));
}

/// The share of a moving average that this many seconds make up.
pub(crate) fn share_of(span: f64, seconds: f64) -> f64 {
    1.0 - (-seconds / span).exp()
}

/// The terms of the factor that an endpoint's weight is multiplied by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Factor {
    /// The `latency-target` and the smoothed latency, in seconds.
    latency: Option<(f64, f64)>,
    success_share: f64,
}

impl Factor {
    /// For the time in which it has not been measured, an endpoint is taken to have met the `target`.
    pub fn new(estimate: &Estimate, target: Option<Duration>) -> Self {
        let with_latency = |target: f64| {
            let recent = estimate.recent_log_latency.mean_assuming(target.ln());
            let lasting = estimate.lasting_log_latency.mean().unwrap_or(target.ln());
            (target, (RECENT_PART * recent + (1.0 - RECENT_PART) * lasting).exp())
        };
        Self {
            latency: target.map(|target| with_latency(target.as_secs_f64())),
            success_share: 1.0 - estimate.failures.mean().unwrap_or(0.0),
        }
    }

    /// From [`FLOOR`] to 1.
    pub fn value(&self) -> f64 {
        self.exact().max(FLOOR)
    }

    fn exact(&self) -> f64 {
        self.latency.map_or(1.0, |(target, latency)| (target / latency).min(1.0)) * self.success_share.powi(4)
    }
}

/// The arithmetic.
impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((target, latency)) = self.latency {
            write!(f, "min(1, target {:.1} ms ÷ smoothed {:.1} ms) × ", 1e3 * target, 1e3 * latency)?;
        }
        write!(f, "(success {:.3})⁴ = {:.2}", self.success_share, self.exact())?;
        if self.exact() < FLOOR { write!(f, ", raised to {FLOOR}") } else { Ok(()) }
    }
}
