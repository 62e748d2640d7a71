//! `nodepulse explain`.

use std::process::ExitCode;

use nodepulse_api::Explanation;
use nodepulse_cli::{explanation::render, terminal, values::Output};

use super::{admin_client::Admin, service::ServiceArgument};
use crate::verdict::{Scope, Verdict};

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 ok, 3 no ready endpoint, 4 no such Service, 5 failing; 1 for an error and 2 for bad usage.\n\n\
Examples:\n  nodepulse explain web\n  nodepulse explain -n kube-system svc/kube-dns --scope node -o json"
)]
pub struct Flags {
    #[command(flatten)]
    service: ServiceArgument,
    /// Whose endpoints count [default: node for the Local policy, cluster otherwise]
    #[arg(long, env = "NODEPULSE_SCOPE")]
    scope: Option<Scope>,
    #[arg(short, long, env = "NODEPULSE_OUTPUT", default_value = "text", help = "How to print")]
    output: Output,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let query = match flags.scope {
        None => "",
        Some(Scope::Node) => "?scope=node",
        Some(Scope::Cluster) => "?scope=cluster",
    };
    let service = flags.service.key(&flags.admin).await?;
    let explanation: Explanation = flags.admin.fetch(&format!("/v1/services/{service}{query}")).await?;
    match flags.output {
        Output::Json => terminal::print_json(&explanation)?,
        Output::Text => terminal::print(&render(&explanation))?,
    }
    Ok(ExitCode::from(match explanation.tree.verdict {
        Verdict::Bound => 0,
        Verdict::Empty => 3,
        Verdict::Neg => 4,
        Verdict::Fail => 5,
    }))
}
