//! `nodepulse cleanup`.

use anyhow::Context;

use nodepulse_cli::terminal;

use super::{flags::Pins, signals};
use crate::kernel::{self, PinDir};

#[derive(clap::Args)]
#[command(after_help = "Stop the agent first. Nothing of anyone else's is removed.")]
pub struct Flags {
    #[command(flatten)]
    pins: Pins,

    /// Wait for a running agent to stop, and afterwards stay until stopped, as a DaemonSet's pod must
    #[arg(long, env = "NODEPULSE_STAY", value_parser = clap::builder::BoolishValueParser::new())]
    stay: bool,
}

pub async fn run(Flags { pins: Pins { pin_dir }, stay }: Flags) -> anyhow::Result<()> {
    let shown = pin_dir.display();
    let mut stop = std::pin::pin!(signals::stop()?);
    if pin_dir.try_exists().with_context(|| format!("cannot look at {shown}: run as root"))? {
        let pins = if stay {
            tokio::select! {
                pins = PinDir::wait_for(&pin_dir) => pins?,
                () = &mut stop => return Ok(()),
            }
        } else {
            PinDir::lock(&pin_dir)?.with_context(|| format!("an agent is using {shown}: stop it first"))?
        };
        let hooks = kernel::cleanup(pins)?;
        terminal::print(&format!("Detached {hooks} program(s), and removed the maps in {shown}.\n"))?;
    } else {
        terminal::print(&format!("Nothing to remove: {shown} does not exist.\n"))?;
    }
    if stay {
        stop.await;
    }
    Ok(())
}
