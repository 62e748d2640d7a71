//! The weight that a load balancer is told.

use std::time::{Duration, Instant};

use crate::model::{MAX_WEIGHT, Problem, ProblemKind, ServiceOptions};

/// The weight of one endpoint at which an adaptive weight's floor of a twentieth is 1.
const ADAPTIVE_UNIT_MIN: f64 = 20.0;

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
    /// The number of endpoints.
    pub count: u32,
    /// The number of endpoints, with each that is in slow start as a fraction.
    pub ramped_count: f64,
    /// The Service's `weight-per-endpoint`.
    pub per_endpoint: f64,
    /// The Node's `weight-factor`.
    pub factor: f64,
    /// The mean of the endpoints' adaptive factors.
    pub performance: f64,
}

impl Weight {
    pub fn of_no_endpoint(per_endpoint: f64, factor: f64) -> Self {
        Self { count: 0, ramped_count: 0.0, per_endpoint, factor, performance: 1.0 }
    }

    /// The same terms for this many endpoints, none of them in slow start.
    pub fn with_count(self, count: u32) -> Self {
        Self { count, ramped_count: count.into(), ..self }
    }

    /// Whether an endpoint is in slow start.
    pub fn is_ramping(&self) -> bool {
        self.ramped_count < f64::from(self.count)
    }

    /// The weight of one endpoint that is past slow start.
    pub fn of_one_endpoint(&self) -> f64 {
        self.per_endpoint * self.factor
    }

    fn exact(&self) -> f64 {
        self.ramped_count * self.per_endpoint * self.factor * self.performance
    }

    /// The weight as it is sent: whole, capped, and at least 1 if there is an endpoint.
    pub fn value(&self) -> u32 {
        (self.exact().round() as u32).clamp(self.count.min(1), MAX_WEIGHT)
    }

    /// How the value comes about, for the explain tree.
    pub fn arithmetic(&self) -> String {
        let Self { count, ramped_count, per_endpoint, factor, performance } = *self;
        let endpoints =
            if self.is_ramping() { format!("{ramped_count:.2} of {count} (slow start)") } else { count.to_string() };
        let (exact, value) = (self.exact(), self.value());
        let result = if (exact - f64::from(value)).abs() < 1e-9 {
            value.to_string()
        } else if exact > f64::from(MAX_WEIGHT) {
            format!("{exact:.0}, capped at {value}")
        } else if exact < 0.5 {
            format!("{exact:.2}, raised to {value}")
        } else {
            format!("{exact:.2}, rounded to {value}")
        };
        let adaptive = if performance < 1.0 { format!(" × {performance:.3} for performance") } else { String::new() };
        format!("{endpoints} × {per_endpoint} per endpoint × {factor} for the node{adaptive} = {result}")
    }

    /// The settings that rounding or the cap defeats. The messages name no node, so that the cluster gets one Event.
    pub fn problems(&self, options: &ServiceOptions) -> Vec<Problem> {
        let unit = self.of_one_endpoint();
        let total = f64::from(self.count) * unit;
        let rounding_error = (total.round().max(1.0) - total).abs();
        let mut messages = Vec::new();
        if options.slow_start.is_some() && unit < 2.0 {
            messages.push(
                "slow-start has little or no effect while an endpoint weighs less than 2: raise weight-per-endpoint",
            );
        }
        if options.adaptive_weight && unit < ADAPTIVE_UNIT_MIN {
            messages.push(
                "adaptive-weight has too few steps while an endpoint weighs less than 20: raise weight-per-endpoint",
            );
        }
        if unit != 1.0 && total > f64::from(MAX_WEIGHT) {
            messages.push(
                "the weight is capped at 1000, so nodes with more endpoints get no more: lower weight-per-endpoint",
            );
        }
        if self.count > 0 && rounding_error > total / 10.0 {
            messages.push(
                "rounding changes the weight by over a tenth under a Node's weight-factor: raise weight-per-endpoint",
            );
        }
        messages.into_iter().map(|message| ProblemKind::IneffectiveWeight.with(message)).collect()
    }
}
