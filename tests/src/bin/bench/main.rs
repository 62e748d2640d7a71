//! `cargo xtask bench [PART…] [--publish]`: the agent beside its peers, in one run.
//!
//! It prints a table, and writes `bench.json` and `bench.svg` beside the binaries, or with `--publish` to `docs/`.

mod chart;
mod load;
mod report;

mod program_time;

mod bystanders;
mod churn;
mod mirroring;
mod probes;
mod readers;
mod responders;
mod scale;
mod test_runs;

use std::{env, fs, path::PathBuf, process::ExitCode};

use report::Report;

type Part = fn(&mut Report);

const PARTS: &[(&str, Part)] = &[
    ("responders", responders::run),
    ("test-runs", test_runs::run),
    ("bystanders", bystanders::run),
    ("churn", churn::run),
    ("scale", scale::run),
    ("readers", readers::run),
    ("probes", probes::run),
    ("mirroring", mirroring::run),
];

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|word| word == "--publish");
    if let Some(unknown) = names.iter().find(|name| !PARTS.iter().any(|(part, _)| part == name)) {
        let parts: Vec<_> = PARTS.iter().map(|(name, _)| *name).collect();
        eprintln!("{unknown:?} is neither --publish nor one of: {}", parts.join(", "));
        return ExitCode::from(2);
    }

    let mut report = Report::new();
    for (name, part) in PARTS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|chosen| chosen == name)) {
        eprintln!("==> {name}");
        // A thread for each, since a lab changes its thread's namespaces.
        std::thread::scope(|scope| drop(scope.spawn(|| part(&mut report))));
    }

    println!("{}", report.table());
    let folder = if flags.is_empty() { nodepulse_lab::Artefact::folder() } else { PathBuf::from("docs") };
    fs::write(folder.join("bench.json"), format!("{:#}\n", report.json())).expect("writing the JSON");
    if let Some(chart) = chart::draw(&report) {
        fs::write(folder.join("bench.svg"), chart).expect("writing the chart");
    }
    if !flags.is_empty() {
        report.publish(&folder.join("performance.md"));
    }
    eprintln!("==> The JSON and the chart are in {}", folder.display());
    ExitCode::SUCCESS
}
