//! `nodepulse wait`, and `nodepulse hold`, which waits when its pod is evicted.

use std::{process::ExitCode, time::Duration};

use nodepulse_cli::waiting::{EXIT_CODES, IfServing, Limits, QUERY, Wait, say};

use super::{admin_client::Admin, signals, values::pod};
use crate::{model::Key, verdict::release::Leaver};

/// How long the agent may take over one reply, which it holds for a second.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = format!("In a pod, give the agent's monitor port as --admin-addr.\n\n{EXIT_CODES}\n\n\
Examples:\n  nodepulse wait default/web-0\n  nodepulse wait --timeout 5m"))]
pub struct Flags {
    /// The pod [default: the node, which must be drained]
    #[arg(env = "NODEPULSE_POD", value_name = "NAMESPACE/POD", value_parser = pod)]
    pod: Option<Key>,
    #[command(flatten)]
    agent: AgentFlags,
}

/// Which agent to ask, and for how long.
#[derive(clap::Args)]
pub struct AgentFlags {
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(flags: Flags) -> ExitCode {
    wait(&flags.pod.map_or(Leaver::Node, Leaver::Pod), &flags.agent, IfServing::Wait).await
}

/// An upgrade stops this pod too, and must not be held up on a node that stays.
pub async fn hold(flags: AgentFlags) -> anyhow::Result<ExitCode> {
    let stop = signals::stop()?;
    say("idle until this pod is stopped");
    stop.await;
    Ok(wait(&Leaver::Node, &flags, IfServing::Return).await)
}

async fn wait(leaver: &Leaver, AgentFlags { limits, admin }: &AgentFlags, if_serving: IfServing) -> ExitCode {
    let path = match leaver {
        Leaver::Node => format!("/released{QUERY}"),
        Leaver::Pod(pod) => format!("/released/{pod}{QUERY}"),
    };
    let wait = Wait { name: &leaver.to_string(), limits, if_serving, say };
    wait.run(async || admin.get(&path, REPLY_TIMEOUT).await).await.exit_code()
}
