//! `nodepulse explain`.

use std::process::ExitCode;

use nodepulse_api::Explanation;
use nodepulse_cli::{explanation::render, terminal, values::Output};

use super::flags::Admin;
use crate::{
    model::Key,
    verdict::{Scope, Verdict},
};

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 bound, 3 empty, 4 neg, 5 fail; 1 for an error and 2 for bad usage.\n\n\
Examples:\n  nodepulse explain default/web\n  nodepulse explain kube-system/kube-dns --scope node -o json")]
pub struct Flags {
    /// The Service
    #[arg(value_name = "NAMESPACE/NAME")]
    service: Key,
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
    let explanation: Explanation = flags.admin.fetch(&format!("/v1/services/{}{query}", flags.service)).await?;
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
