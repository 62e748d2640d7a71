//! `cargo xtask bench [PART…] [--publish]`: the agent beside its peers, in one run.
//!
//! It prints tables for each part, and writes `bench.json` and `bench.svg` beside the binaries, or with `--publish` to `docs/`.

mod figures;

mod chart;
mod load;
mod report;

mod keep_alive;
mod program_time;

mod adaptive;
mod bystanders;
mod churn;
mod fleet;
mod grpc;
mod metering;
mod mirroring;
mod probes;
mod readers;
mod responders;
mod rollouts;
mod rules;
mod scale;
mod test_runs;

mod inputs;

use std::{env, fs, path::PathBuf, process::ExitCode};

use figures::Figures;
use report::Report;

type Part = fn(&mut Report);

const PARTS: &[(&str, Part)] = &[
    ("responders", responders::run),
    ("test-runs", test_runs::run),
    ("bystanders", bystanders::run),
    ("churn", churn::run),
    ("scale", scale::run),
    ("readers", readers::run),
    ("inputs", inputs::run),
    ("probes", probes::run),
    ("adaptive", adaptive::run),
    ("metering", metering::run),
    ("mirroring", mirroring::run),
    ("grpc", grpc::run),
    ("rules", rules::run),
    ("fleet", fleet::run),
    ("rollouts", rollouts::run),
];

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|word| word == "--publish");
    let all: Vec<_> = PARTS.iter().map(|(name, _)| *name).collect();
    let chosen = if names.is_empty() { all.clone() } else { names.iter().map(String::as_str).collect() };
    if let Some(unknown) = chosen.iter().find(|name| !all.contains(name)) {
        eprintln!("{unknown:?} is neither --publish nor one of: {}", all.join(", "));
        return ExitCode::from(2);
    }

    let is_published = !flags.is_empty();
    let folder = if is_published { PathBuf::from("docs") } else { nodepulse_lab::Artefact::folder() };
    let mut figures = if is_published { Figures::read(&folder.join("bench.json")) } else { Figures::default() };

    for (name, part) in chosen.iter().flat_map(|name| PARTS.iter().find(|(own, _)| own == name)) {
        eprintln!("==> {name}");
        let mut report = Report::default();
        // A thread for each, since a lab changes its thread's namespaces.
        std::thread::scope(|scope| drop(scope.spawn(|| part(&mut report))));
        let new = report.figures(name);
        println!("{}", new.table());
        figures.replace_part(name, new, &all);

        // After each part, so that a later one's failure loses nothing.
        fs::write(folder.join("bench.json"), format!("{:#}\n", figures.json())).expect("writing the JSON");
        if let Some(chart) = chart::draw(&figures) {
            fs::write(folder.join("bench.svg"), chart).expect("writing the chart");
        }
        if is_published {
            figures.publish(&folder.join("performance.md"));
        }
    }
    eprintln!("==> The JSON and the chart are in {}", folder.display());
    ExitCode::SUCCESS
}
