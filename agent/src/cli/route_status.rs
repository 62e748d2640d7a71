//! `nodepulse route-status`.

use std::path::PathBuf;

use tracing::info;

use super::{flags::Logging, logging, signals};
use crate::{
    report,
    source::{self, Watcher, gateway::Routes},
    telemetry::Telemetry,
};

#[derive(clap::Args)]
#[command(after_help = "One copy serves the whole cluster. It needs no privileges on its node.\n\n\
Example:\n  nodepulse route-status --kubeconfig ~/.kube/config")]
pub struct Flags {
    /// The cluster to watch [default: KUBECONFIG, then the pod's own]
    #[arg(long, env = "NODEPULSE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    logging::start(flags.logging.log_format);
    let stop = signals::stop()?;
    let client = source::api::connect(flags.kubeconfig.as_deref()).await?;
    let (inputs, received) = source::channel();
    let watcher = Watcher { client: client.clone(), inputs, telemetry: Telemetry::default() };
    info!(version = env!("CARGO_PKG_VERSION"), "writing the status of mirror routes");
    tokio::select! {
        never = source::api::watch_services(watcher.clone()) => match never {},
        never = source::gateway::watch(watcher, Routes::All) => match never {},
        never = report::route_status::run(client, received) => match never {},
        () = stop => Ok(()),
    }
}
