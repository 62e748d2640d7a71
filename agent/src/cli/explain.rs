//! `nodepulse explain`.

use std::{fmt::Write, process::ExitCode};

use nodepulse_api::{Explanation, PortDetail};

use super::{
    flags::{Admin, Output},
    terminal::{self, plain, seconds},
    trees,
};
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
    let explanation: Explanation = flags.admin.fetch(format!("/v1/services/{}{query}", flags.service)).await?;
    match flags.output {
        Output::Json => terminal::print_json(&explanation)?,
        Output::Text => {
            let mut text = trees::draw(&explanation.tree);
            explanation.ports.iter().for_each(|port| describe(&mut text, port));
            if let Some(mirror) = &explanation.mirror {
                let _ = write!(text, "\nMirroring: {}\n{}", plain(&mirror.rules.reason), trees::outcomes(mirror));
            }
            terminal::print(&text)?;
        }
    }
    Ok(ExitCode::from(match explanation.tree.verdict {
        Verdict::Bound => 0,
        Verdict::Empty => 3,
        Verdict::Neg => 4,
        Verdict::Fail => 5,
    }))
}

fn describe(text: &mut String, PortDetail { status, kernel, proxy }: &PortDetail) {
    let _ = writeln!(text, "\nHealth port {} ({})", status.port, status.ip_family.name());
    let _ = writeln!(text, "  kernel's map   {}", plain(kernel));
    if let Some(proxy) = proxy {
        let _ = writeln!(text, "  service proxy  {}", plain(proxy));
    }
    let _ = match &status.last_health_check {
        Some(last) => writeln!(
            text,
            "  last probe     from {}, {} ago ({} in all)",
            last.source,
            seconds(last.age_seconds),
            status.health_checks
        ),
        None => writeln!(text, "  last probe     none yet"),
    };
}
