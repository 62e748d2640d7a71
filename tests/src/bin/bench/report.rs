//! Measurements and targets, as a table and as JSON.

use std::{fmt::Write, fs, path::Path};

use serde_json::{Value, json};

/// Several measurements of one thing.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<f64>);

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
pub struct Measure {
    pub name: String,
    pub unit: &'static str,
    pub values: Vec<(String, Samples)>,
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

    fn measured(&self) -> String {
        match self.interval {
            Some([low, high]) => format!("{} ({} to {})", figure(self.measured), figure(low), figure(high)),
            None => figure(self.measured),
        }
    }

    fn wanted(&self) -> String {
        match self.bound {
            Bound::AtLeast(least) => format!("≥ {}", figure(least)),
            Bound::AtMost(most) => format!("≤ {}", figure(most)),
        }
    }
}

pub struct Report {
    machine: String,
    pub measures: Vec<Measure>,
    targets: Vec<Target>,
}

impl Report {
    pub fn new() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let cpus = read("/proc/cpuinfo");
        let models: Vec<_> =
            cpus.lines().filter_map(|line| line.strip_prefix("model name")?.split_once(": ")).collect();
        let kind = if cpus.contains(" hypervisor") { "virtual cores" } else { "cores" };
        let release = read("/proc/sys/kernel/osrelease");
        let model = models.first().map_or("an unknown processor", |(_, model)| model);
        let release = release.trim().split('-').next().unwrap_or_default();
        Self {
            machine: format!("{} {kind} of {model}, Linux {release}", models.len()),
            measures: Vec::new(),
            targets: Vec::new(),
        }
    }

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

    /// The report as Markdown, which also reads well in a terminal.
    pub fn table(&self) -> String {
        let targets = self.targets.iter().map(|target| {
            vec![
                target.name.clone(),
                target.measured(),
                target.wanted(),
                if target.met() { "met" } else { "**missed**" }.into(),
            ]
        });
        let measures = self.measures.iter().flat_map(|Measure { name, unit, values }| {
            values.iter().enumerate().map(move |(at, (who, samples))| {
                let range = if samples.0.len() > 1 {
                    format!("{} to {}", figure(samples.quantile(0.0)), figure(samples.quantile(1.0)))
                } else {
                    String::new()
                };
                vec![
                    if at == 0 { format!("{name} ({unit})") } else { String::new() },
                    who.clone(),
                    figure(samples.median()),
                    range,
                ]
            })
        });
        let targets = columns(["target", "measured", "wanted", "result"], targets);
        let measures = columns(["measure", "of", "median", "range"], measures);
        format!("Machine: {}.\n\n{targets}\n{measures}", self.machine)
    }

    pub fn json(&self) -> Value {
        let round = |value: f64| figure(value).replace(',', "").parse::<f64>().unwrap_or(value);
        let measure = |Measure { name, unit, values }: &Measure| {
            let value = |(who, samples): &(String, Samples)| json!({ "of": who, "median": round(samples.median()), "min": round(samples.quantile(0.0)), "max": round(samples.quantile(1.0)), "samples": samples.0.len() });
            json!({ "name": name, "unit": unit, "values": values.iter().map(value).collect::<Vec<_>>() })
        };
        let target = |target: &Target| json!({ "name": target.name, "measured": round(target.measured), "interval": target.interval.map(|ends| ends.map(round)), "wanted": target.wanted(), "met": target.met() });
        json!({
            "machine": self.machine,
            "targets": self.targets.iter().map(target).collect::<Vec<_>>(),
            "measures": self.measures.iter().map(measure).collect::<Vec<_>>(),
        })
    }

    /// Replaces the figures in a page.
    pub fn publish(&self, page: &Path) {
        const MARK: &str = "<!-- figures -->\n";
        let text = fs::read_to_string(page).expect("the page");
        let [before, _, after] = text.split(MARK).collect::<Vec<_>>()[..] else {
            panic!("the page lacks its two marks")
        };
        fs::write(page, format!("{before}{MARK}{}{MARK}{after}", self.table())).expect("writing the page");
    }
}

/// A number with three significant digits, and commas between thousands.
pub fn figure(value: f64) -> String {
    let magnitude = if value == 0.0 { 0 } else { value.abs().log10().floor() as i32 };
    let step = 10_f64.powi(magnitude - 2);
    let mut text = format!("{:.*}", (2 - magnitude).max(0) as usize, (value / step).round() * step);
    if text.contains('.') {
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    for at in (1..text.len()).rev().skip(2).step_by(3).filter(|at| value > 0.0 || *at > 1) {
        text.insert(at, ',');
    }
    text
}

/// A Markdown table whose columns line up.
fn columns(header: [&str; 4], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut rows: Vec<_> = [header.map(String::from).to_vec()].into_iter().chain(rows).collect();
    let widths: Vec<_> =
        (0..header.len()).map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0)).collect();
    rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    rows.iter().fold(String::new(), |mut text, row| {
        for (cell, width) in row.iter().zip(&widths) {
            let _ = write!(text, "| {cell:width$} ");
        }
        text + "|\n"
    })
}
