//! Measurements and targets, as a part of the benchmark reports them.

use serde_json::json;

use crate::figures::{Figures, figure};

/// Several measurements of one thing.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(Vec::from_iter(values))
    }
}

impl Samples {
    pub fn one(value: f64) -> Self {
        Self(vec![value])
    }

    pub fn add(&mut self, value: f64) {
        self.0.push(value);
    }

    /// The sample below which this share of them lies.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() as f64 * share).ceil() as usize).clamp(1, sorted.len()) - 1]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The range that holds the true median with a confidence of 95%, whatever the samples' distribution.
    pub fn interval(&self) -> [f64; 2] {
        let reach = 0.98 / (self.0.len() as f64).sqrt();
        [0.5 - reach, 0.5 + reach].map(|share| self.quantile(share))
    }

    /// Half the distance between the extremes, as a share of the median.
    pub fn noise(&self) -> f64 {
        (self.quantile(1.0) - self.quantile(0.0)) / 2.0 / self.median()
    }
}

/// One quantity, as measured for each of several servers or set-ups.
struct Measure {
    name: String,
    unit: &'static str,
    values: Vec<(String, Samples)>,
}

/// What a figure must be to meet its target.
#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

struct Target {
    name: String,
    measured: f64,
    /// Where the true figure lies, if that has been worked out.
    interval: Option<[f64; 2]>,
    bound: Bound,
}

impl Target {
    /// A target with an interval is met only if all of that is within the bound.
    fn met(&self) -> bool {
        let [low, high] = self.interval.unwrap_or([self.measured; 2]);
        match self.bound {
            Bound::AtLeast(least) => low >= least,
            Bound::AtMost(most) => high <= most,
        }
    }

    fn wanted(&self) -> String {
        match self.bound {
            Bound::AtLeast(least) => format!("≥ {}", figure(least)),
            Bound::AtMost(most) => format!("≤ {}", figure(most)),
        }
    }
}

#[derive(Default)]
pub struct Report {
    measures: Vec<Measure>,
    targets: Vec<Target>,
}

impl Report {
    pub fn measure<'a>(
        &mut self,
        name: &str,
        unit: &'static str,
        values: impl IntoIterator<Item = (&'a str, Samples)>,
    ) {
        let values = values.into_iter().map(|(who, samples)| (who.into(), samples)).collect();
        self.measures.push(Measure { name: name.into(), unit, values });
    }

    pub fn target(&mut self, name: &str, measured: f64, bound: Bound) {
        self.targets.push(Target { name: name.into(), measured, interval: None, bound });
    }

    /// A target for the median of one figure from each round.
    pub fn target_with_interval(&mut self, name: &str, rounds: &Samples, bound: Bound) {
        self.targets.push(Target {
            name: name.into(),
            measured: rounds.median(),
            interval: Some(rounds.interval()),
            bound,
        });
    }

    /// The report as the figures of this part of the benchmark.
    pub fn figures(self, part: &str) -> Figures {
        let round = |value: f64| figure(value).replace(',', "").parse::<f64>().unwrap_or(value);
        let measure = |Measure { name, unit, values }: Measure| {
            let value = |(who, samples): &(String, Samples)| json!({ "of": who, "median": round(samples.median()), "min": round(samples.quantile(0.0)), "max": round(samples.quantile(1.0)), "samples": samples.0.len() });
            json!({ "part": part, "name": name, "unit": unit, "values": values.iter().map(value).collect::<Vec<_>>() })
        };
        let target = |target: Target| json!({ "part": part, "name": target.name, "measured": round(target.measured), "interval": target.interval.map(|ends| ends.map(round)), "wanted": target.wanted(), "met": target.met() });
        Figures {
            targets: self.targets.into_iter().map(target).collect(),
            measures: self.measures.into_iter().map(measure).collect(),
            ..Figures::of_part(part)
        }
    }
}
