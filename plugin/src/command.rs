//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};
use nodepulse_cli::{terminal, values::Format};

use crate::{diff, drain, explain, fleet::Fleet, options::Options, status, top};

/// Asks every node's nodepulse agent at once
#[derive(Parser)]
#[command(name = "kubectl-nodepulse", bin_name = "kubectl nodepulse", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

const EXAMPLES: &str = "\
Examples:
  kubectl nodepulse status -A                        Every agent's health, and each Service's nodes
  kubectl nodepulse explain svc/web -n shop          Which nodes are in, which are out, and why
  kubectl nodepulse explain web --node worker-1      One node's reasons, and its last changes
  kubectl nodepulse top web                          Its pods on all nodes, the worst first
  kubectl nodepulse diff web -o html > web.html      Whether its shadow answers as it does
  kubectl nodepulse drain worker-1 --wait            Until the load balancers have let go";

#[derive(Subcommand)]
enum Command {
    /// Show each agent's health, and how many nodes are in and out for each Service
    Status(status::Flags),
    /// Show which nodes take a Service's traffic, and why the others do not
    Explain(explain::Flags),
    /// Show how a Service's pods perform, the worst first
    Top(top::Flags),
    /// Show whether a Service's shadows behave like production, summed over all nodes
    Diff(diff::Flags),
    /// Take a node out of the load balancers; its pods go on serving
    Drain(drain::Flags),
    /// Put a node back that `drain` has taken out
    Undrain(drain::Target),
    /// Print shell completions for `kubectl-nodepulse`; kubectl itself asks `kubectl_complete-nodepulse`
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (options, output) = (&self.options, self.options.output());
        if options.format == Format::Html && !matches!(self.command, Command::Diff(_)) {
            Self::command().error(ErrorKind::InvalidValue, "only diff has -o html").exit();
        }
        match self.command {
            Command::Status(flags) => status::run(&Fleet::find(options, None).await?, &flags, output).await?,
            Command::Explain(flags) => {
                explain::run(&Fleet::find(options, flags.node.as_deref()).await?, &flags, output).await?;
            }
            Command::Top(flags) => top::run(&Fleet::find(options, None).await?, &flags, output).await?,
            Command::Diff(flags) => return diff::run(&Fleet::find(options, None).await?, &flags, options.format).await,
            Command::Drain(flags) => return drain::drain(options, &flags).await,
            Command::Undrain(target) => drain::undrain(options, &target).await?,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "kubectl-nodepulse", &mut script);
                terminal::print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
