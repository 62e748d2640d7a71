//! `kubectl nodepulse diff`.

use std::process::ExitCode;

use nodepulse_cli::{
    diff::{self, EXIT_CODES},
    names::{self, ServiceName},
    values::Format,
};
use nodepulse_diff::{Report, Tally};
use serde::Serialize;

use crate::fleet::{Fleet, Missing};

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Flags {
    /// The Service whose requests are mirrored, such as `web` or `svc/web`
    #[arg(value_name = "SERVICE", value_parser = names::service)]
    service: ServiceName,
}

#[derive(Serialize)]
struct FleetReport<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    missing: &'a Missing,
}

pub async fn run(fleet: &Fleet, flags: &Flags, format: Format) -> anyhow::Result<ExitCode> {
    let service = flags.service.key(fleet.client.default_namespace());
    let mut sums = Vec::new();
    let add = |_: &str, tallies: Vec<Tally>| tallies.into_iter().for_each(|tally| tally.add_to(&mut sums));
    let missing = fleet.ask_all(&format!("/v1/shadows/{service}"), add).await?;
    let report = Report::new(service, sums);
    diff::print(&report, format, &FleetReport { report: &report, missing: &missing }, &missing.render())
}
