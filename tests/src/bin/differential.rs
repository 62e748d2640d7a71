//! `cargo xtask differential`: many seeds of the differential test, and their totals.

use std::{ops::RangeInclusive, process::ExitCode, sync::Mutex, thread};

use clap::Parser;
use nodepulse_lab::differential::{Counts, Report, Scenario};

/// Compares the requests that fail with kube-proxy alone and with the agent beside it
#[derive(Parser)]
struct Flags {
    /// One seed, or a range
    #[arg(long, default_value = "1..=20", value_parser = seeds)]
    seeds: RangeInclusive<u64>,
    /// How many events each seed has
    #[arg(long, default_value = "12", value_parser = clap::value_parser!(u8).range(1..=60))]
    events: u8,
    /// How many clusters run at once
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..=16))]
    clusters: u8,
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..=").unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a number, or a range such as 1..=20"),
    }
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let waiting = Mutex::new(flags.seeds.clone());
    let totals = Mutex::new(Vec::new());
    let next_seed = || waiting.lock().expect("the seeds").next();
    let run_seeds = || {
        let mut scenario = None;
        while let Some(seed) = next_seed() {
            let report = scenario.get_or_insert_with(Scenario::start).run(seed, flags.events.into());
            println!("{report}");
            totals.lock().expect("the totals").push((seed, report.total()));
        }
    };
    thread::scope(|scope| {
        for _ in 0..flags.clusters {
            // A cluster that does not settle ends its seed with a panic, and a new one takes the next seed.
            scope.spawn(|| while scope.spawn(run_seeds).join().is_err() {});
        }
    });

    let mut totals = totals.into_inner().expect("the totals");
    totals.sort_by_key(|(seed, _)| *seed);
    println!("{:<28}{}", "", Report::COLUMNS);
    for (seed, counts) in &totals {
        println!("{:<28}{counts}", format!("seed {seed}"));
    }
    println!("{:<28}{}", "all", totals.iter().map(|(_, counts)| *counts).sum::<Counts>());
    let has_passed = |seed: &u64| totals.iter().any(|(own, counts)| own == seed && counts.excess == 0);
    let failed: Vec<_> = flags.seeds.filter(|seed| !has_passed(seed)).collect();
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("These seeds had an excess, or did not finish: {failed:?}");
    ExitCode::FAILURE
}
