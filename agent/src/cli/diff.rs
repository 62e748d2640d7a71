//! `nodepulse diff`.

use std::process::ExitCode;

use nodepulse_cli::{
    diff::{self, EXIT_CODES},
    values::Format,
};
use nodepulse_diff::Report;

use super::{admin_client::Admin, service::ServiceArgument};

#[derive(clap::Args)]
#[command(after_help = format!("{EXIT_CODES}\n\n\
Examples:\n  nodepulse diff default/web\n  nodepulse diff default/web -o html > web.html"))]
pub struct Flags {
    #[command(flatten)]
    service: ServiceArgument,
    #[arg(short, long, env = "NODEPULSE_OUTPUT", default_value = "text", help = "How to print")]
    output: Format,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let service = flags.service.key(&flags.admin).await?;
    let tallies = flags.admin.fetch(&format!("/v1/shadows/{service}")).await?;
    let report = Report::new(service.to_string(), tallies);
    diff::print(&report, flags.output, &report, "")
}
