//! The command line: a file for each command.

mod values;

mod admin_client;
mod flags;
mod logging;
mod signals;
mod threads;

mod service;
mod tapping;

mod check;
mod cleanup;
mod copy;
mod diff;
mod explain;
mod route_status;
mod run;
mod status;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use nodepulse_cli::terminal;

/// Answers load balancers' node health checks from inside the kernel
#[derive(Parser)]
#[command(name = "nodepulse", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  nodepulse run --node-name worker-1                        Beside kube-proxy, in a cluster
  nodepulse run --node-name worker-1 --manifests examples   From files, with no cluster
  nodepulse status                                          What is answered, and where
  nodepulse explain default/web                             Why this node is in or out
  nodepulse diff default/web                                Whether its shadow answers as it does
  nodepulse wait default/web-0                              Until no load balancer needs this pod";

#[derive(Subcommand)]
enum Command {
    /// Run the agent
    Run(Box<flags::Run>),
    /// Show the health ports and the datapath
    Status(status::Flags),
    /// Show why a Service has its verdict on this node
    Explain(explain::Flags),
    /// Show whether a Service's shadows behave like production, on this node
    Diff(diff::Flags),
    /// Wait until the load balancers have let go of a pod, or of this node
    Wait(wait::Flags),
    /// Idle until SIGTERM, and then wait for this node if it is drained
    Hold(wait::AgentFlags),
    /// Copy this program into a folder, for another container's preStop hook
    Copy(copy::Flags),
    /// Check that this node can run the agent with these flags, or else with the running agent's; changes nothing
    Check(Box<flags::Run>),
    /// Detach the programs and remove the pinned maps
    Cleanup(cleanup::Flags),
    /// Write the status of the HTTPRoutes and GRPCRoutes that ask for mirroring
    RouteStatus(route_status::Flags),
    /// Print shell completions
    #[command(after_help = "Example:\n  nodepulse completions bash > /etc/bash_completion.d/nodepulse")]
    Completions { shell: clap_complete::Shell },
}

/// The exit code of an error, which no verdict has.
const ERROR: u8 = 1;

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    match run_to_end(command) {
        Ok(code) => {
            logging::finish(None);
            code
        }
        Err(error) => {
            logging::finish(Some(format!("nodepulse: {}\n", terminal::plain_lines(&format!("{error:#}")))));
            ExitCode::from(ERROR)
        }
    }
}

fn run_to_end(command: Command) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(dispatch(command));
    // A name look-up that hangs must not keep the process.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(flags) => run::run(*flags).await.map(|()| ExitCode::SUCCESS),
        Command::Status(flags) => status::run(flags).await.map(|()| ExitCode::SUCCESS),
        Command::Explain(flags) => explain::run(flags).await,
        Command::Diff(flags) => diff::run(flags).await,
        Command::Wait(flags) => Ok(wait::run(flags).await),
        Command::Hold(flags) => wait::hold(flags).await,
        Command::Copy(flags) => copy::run(&flags).map(|()| ExitCode::SUCCESS),
        Command::Check(flags) => check::run(*flags).await,
        Command::Cleanup(flags) => cleanup::run(flags).await.map(|()| ExitCode::SUCCESS),
        Command::RouteStatus(flags) => route_status::run(flags).await.map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodepulse", &mut script);
            terminal::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
    }
}
