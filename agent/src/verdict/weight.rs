//! The weight that a load balancer is told.

use std::time::{Duration, Instant};

use crate::model::{MAX_WEIGHT, Problem, Service};

/// How far through slow start an endpoint is, from 0 to 1.
pub(super) fn ramp(slow_start: Option<Duration>, ready_since: Option<Instant>, now: Instant) -> f64 {
    match (slow_start, ready_since) {
        (Some(length), Some(since)) => now.duration_since(since).div_duration_f64(length).min(1.0),
        _ => 1.0,
    }
}

/// How often a weight is worked out again while an endpoint ramps up.
pub(super) fn ramp_step(slow_start: Duration) -> Duration {
    (slow_start / 100).max(Duration::from_millis(100))
}

/// The terms of a weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Weight {
    pub count: u32,
    /// The count, with each endpoint in slow start as a fraction.
    pub warmth: f64,
    pub per_endpoint: f64,
    pub factor: f64,
}

impl Weight {
    fn exact(&self) -> f64 {
        self.warmth * self.per_endpoint * self.factor
    }

    pub fn value(&self) -> u32 {
        (self.exact().round() as u32).clamp(self.count.min(1), MAX_WEIGHT)
    }

    /// The same terms for this many warm endpoints.
    pub fn with_count(self, count: u32) -> Self {
        Self { count, warmth: count.into(), ..self }
    }

    pub fn arithmetic(&self) -> String {
        let Self { count, warmth, per_endpoint, factor } = *self;
        let endpoints =
            if warmth < f64::from(count) { format!("{warmth:.2} of {count} (slow start)") } else { count.to_string() };
        let (exact, value) = (self.exact(), self.value());
        let result = match exact {
            _ if (exact - f64::from(value)).abs() < 1e-9 => value.to_string(),
            _ if exact > f64::from(MAX_WEIGHT) => format!("{exact:.0}, capped at {value}"),
            _ if exact < 0.5 => format!("{exact:.2}, raised to {value}"),
            _ => format!("{exact:.2}, rounded to {value}"),
        };
        format!("{endpoints} × {per_endpoint} per endpoint × {factor} for the node = {result}")
    }

    /// Settings that rounding or the cap defeats. The words name no node, so that the cluster gets one Event.
    pub fn problems(&self, service: &Service) -> Vec<Problem> {
        let unit = self.per_endpoint * self.factor;
        let whole = f64::from(self.count) * unit;
        let distortion = (whole.round().max(1.0) - whole).abs();
        let warnings = [
            (
                service.options.slow_start.is_some() && unit < 2.0,
                "slow-start has little or no effect while an endpoint weighs less than 2: raise weight-per-endpoint",
            ),
            (
                unit != 1.0 && whole > f64::from(MAX_WEIGHT),
                "the weight is capped at 1000, so nodes with more endpoints get no more: lower weight-per-endpoint",
            ),
            (
                self.count > 0 && distortion > whole / 10.0,
                "rounding changes the weight by over a tenth under a Node's weight-factor: raise weight-per-endpoint",
            ),
        ];
        let problem = |(_, message): (_, &str)| Problem { reason: "IneffectiveWeight", message: message.into() };
        warnings.into_iter().filter(|(applies, _)| *applies).map(problem).collect()
    }
}
