//! `nodepulse diff`.

use std::process::ExitCode;

use nodepulse_cli::{
    diff::{self, EXIT_CODES},
    values::Format,
};
use nodepulse_diff::Report;

use super::flags::Admin;
use crate::model::Key;

#[derive(clap::Args)]
#[command(after_help = format!("{EXIT_CODES}\n\n\
Examples:\n  nodepulse diff default/web\n  nodepulse diff default/web -o html > web.html"))]
pub struct Flags {
    /// The Service whose requests are mirrored
    #[arg(value_name = "NAMESPACE/NAME")]
    service: Key,
    #[arg(short, long, env = "NODEPULSE_OUTPUT", default_value = "text", help = "How to print")]
    output: Format,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let tallies = flags.admin.fetch(&format!("/v1/shadows/{}", flags.service)).await?;
    let report = Report::new(flags.service.to_string(), tallies);
    diff::print(&report, flags.output, &report, "")
}
