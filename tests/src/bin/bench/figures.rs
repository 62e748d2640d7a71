//! The benchmark's results, as JSON and as tables.

use std::{collections::BTreeMap, fmt::Write, fs, path::Path};

use serde_json::{Value, json};

/// How the names of the targets start that the page leads with.
const HEADLINES: [&str; 10] = [
    "checks/s at TC, over kube-proxy's",
    "p99 with eight busy loops",
    "last endpoint to first 503",
    "memory at full size, over kube-proxy's",
    "failed requests in rollouts",
    "a node at half speed, HTTP: p99",
    "a node that fails half: % of its share lost",
    "production's throughput while metered",
    "production's throughput at 1% mirrored with bodies",
    "a gRPC server's throughput",
];

/// The results of some parts. Each target and measure names its part.
#[derive(Default)]
pub struct Figures {
    /// The machine that each part has run on.
    pub machines: BTreeMap<String, String>,
    pub targets: Vec<Value>,
    pub measures: Vec<Value>,
}

impl Figures {
    /// No results yet, of a part that runs on this machine.
    pub fn of_part(part: &str) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let cpus = read("/proc/cpuinfo");
        let models: Vec<_> =
            cpus.lines().filter_map(|line| line.strip_prefix("model name")?.split_once(": ")).collect();
        let kind = if cpus.contains(" hypervisor") { "virtual cores" } else { "cores" };
        let release = read("/proc/sys/kernel/osrelease");
        let model = models.first().map_or("an unknown processor", |(_, model)| model);
        let release = release.trim().split('-').next().unwrap_or_default();
        let machine = format!("{} {kind} of {model}, Linux {release}", models.len());
        Self { machines: [(part.into(), machine)].into(), ..Self::default() }
    }

    pub fn read(path: &Path) -> Self {
        let json: Value = serde_json::from_slice(&fs::read(path).expect("the figures")).expect("JSON");
        let machines = serde_json::from_value(json["machines"].clone()).expect("the machines");
        Self { machines, targets: items(&json["targets"]).into(), measures: items(&json["measures"]).into() }
    }

    pub fn json(&self) -> Value {
        json!({ "machines": self.machines, "targets": self.targets, "measures": self.measures })
    }

    /// Takes a part's new results in place of its old ones, and keeps the parts in this `order`.
    pub fn replace_part(&mut self, part: &str, new: Self, order: &[&str]) {
        self.machines.extend(new.machines);
        for (entries, new) in [(&mut self.targets, new.targets), (&mut self.measures, new.measures)] {
            entries.retain(|entry| entry["part"] != part);
            entries.extend(new);
            entries.sort_by_key(|entry| order.iter().position(|name| entry["part"] == *name));
        }
    }

    /// The figures as Markdown, which also reads well in a terminal.
    pub fn table(&self) -> String {
        format!("{}\n{}\n{}", self.machine_lines(), target_table(&self.targets), self.measure_table())
    }

    fn measure_table(&self) -> String {
        let measures = self.measures.iter().flat_map(|measure| {
            items(&measure["values"]).iter().enumerate().map(move |(at, value)| {
                let name = (at == 0).then(|| format!("{} ({})", text(&measure["name"]), text(&measure["unit"])));
                let range = (value["samples"] != 1).then(|| range(&value["min"], &value["max"]));
                vec![name.unwrap_or_default(), text(&value["of"]), text(&value["median"]), range.unwrap_or_default()]
            })
        });
        columns(["measure", "of", "median", "range"], measures)
    }

    /// A line for each machine, which names its parts if there are several.
    fn machine_lines(&self) -> String {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        self.machines.iter().for_each(|(part, machine)| parts.entry(machine).or_default().push(format!("`{part}`")));
        let line = |(machine, own): (&&String, &Vec<String>)| match parts.len() {
            1 => format!("Machine: {machine}.\n"),
            _ => format!("- {machine}: {}.\n", own.join(", ")),
        };
        parts.iter().map(line).collect()
    }

    /// Replaces the figures in a page, which has marks around the headlines and around all others.
    pub fn publish(&self, page: &Path) {
        const MARK: &str = "<!-- figures -->\n";
        let is_headline = |target: &Value| HEADLINES.iter().any(|start| text(&target["name"]).starts_with(start));
        let (headlines, others): (Vec<_>, Vec<_>) = self.targets.iter().cloned().partition(is_headline);
        let headlines = format!("{}\n{}", self.machine_lines(), target_table(&headlines));
        let others = format!("{}\n{}", target_table(&others), self.measure_table());
        let old = fs::read_to_string(page).expect("the page");
        let [before, _, between, _, after] = old.split(MARK).collect::<Vec<_>>()[..] else {
            panic!("the page lacks its four marks")
        };
        fs::write(page, [before, &headlines, between, &others, after].join(MARK)).expect("writing the page");
    }
}

fn target_table(targets: &[Value]) -> String {
    let row = |target: &Value| {
        let interval = target["interval"].as_array().map(|ends| format!(" ({})", range(&ends[0], &ends[1])));
        let measured = text(&target["measured"]) + &interval.unwrap_or_default();
        let result = if target["met"] == true { "met" } else { "**missed**" };
        vec![text(&target["name"]), measured, text(&target["wanted"]), result.into()]
    };
    columns(["target", "measured", "wanted", "result"], targets.iter().map(row))
}

fn range(low: &Value, high: &Value) -> String {
    format!("{} to {}", text(low), text(high))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().expect("a list")
}

/// A string as it is, and a number as a [`figure`].
pub fn text(value: &Value) -> String {
    value.as_str().map(String::from).or(value.as_f64().map(figure)).unwrap_or_default()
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
