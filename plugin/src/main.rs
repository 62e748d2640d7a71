//! `kubectl nodepulse`: asks the agents of all nodes at once. It needs no server, since it port-forwards to each.

mod options;

mod agent;
mod fleet;

mod diff;
mod drain;
mod explain;
mod status;
mod top;

mod command;
mod complete;

use std::{env, path::Path, process::ExitCode};

use clap::Parser;
use command::Cli;
use nodepulse_cli::terminal;

fn main() -> ExitCode {
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let outcome = runtime.block_on(run());
            // A name look-up that hangs must not keep the process.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", terminal::plain_lines(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

async fn run() -> anyhow::Result<ExitCode> {
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    if words.next().is_some_and(|program| Path::new(&program).file_stem().is_some_and(|name| name == complete::PROGRAM))
    {
        return complete::run(&words.collect::<Vec<_>>()).await.map(|()| ExitCode::SUCCESS);
    }
    Cli::parse().run().await
}
