//! How local pods perform, by the meter's counts.

use std::{collections::BTreeMap, hash::Hasher, net::SocketAddr};

use bytemuck::{Pod as PlainData, Zeroable};
use nodepulse_common::meter::Protocol;
use siphasher::sip::SipHasher13;

use super::Pod;

/// By pod port.
pub type Measurements = BTreeMap<SocketAddr, Measurement>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measurement {
    pub pod: PodId,
    pub estimate: Estimate,
    /// Each a second, over the last few seconds.
    pub connection_rate: f64,
    pub exchange_rate: f64,
    /// That of most exchanges when there last were any.
    pub protocol: Option<Protocol>,
}

/// Tells a pod from the next one at its address.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PlainData, Zeroable)]
pub struct PodId(u64);

impl PodId {
    pub fn of(pod: &Pod) -> Self {
        let mut hasher = SipHasher13::new();
        hasher.write(format!("{} {}", pod.key, pod.uid).as_bytes());
        Self(hasher.finish())
    }
}

/// All that an endpoint's factor rests on. It is pinned for the next agent, so its meaning must not change.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, PlainData, Zeroable)]
pub struct Estimate {
    /// The share of responses that are failures.
    pub failures: MovingAverage,
    /// The natural logarithm of the median time to reply in seconds: over the last seconds, and over minutes.
    pub recent_log_latency: MovingAverage,
    pub lasting_log_latency: MovingAverage,
}

/// An exponential moving average that knows how much of its span it has had values for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, PlainData, Zeroable)]
pub struct MovingAverage {
    sum: f64,
    /// From 0 to 1.
    coverage: f64,
}

impl MovingAverage {
    /// Gives `value` this `share` of the average. With `None`, that share is forgotten.
    pub fn add(&mut self, value: Option<f64>, share: f64) {
        self.sum += share * (value.unwrap_or(0.0) - self.sum);
        self.coverage += share * (f64::from(value.is_some()) - self.coverage);
    }

    pub fn raise_to(&mut self, least: f64) {
        self.sum = self.sum.max(self.coverage * least);
    }

    /// The average of the values. `None` if they are all but forgotten.
    pub fn mean(&self) -> Option<f64> {
        (self.coverage > 0.01).then(|| self.sum / self.coverage)
    }

    /// The average, with `assumed` for the time without values.
    pub fn mean_assuming(&self, assumed: f64) -> f64 {
        self.sum + (1.0 - self.coverage) * assumed
    }
}
