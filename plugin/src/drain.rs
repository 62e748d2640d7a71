//! `kubectl nodepulse drain` and `undrain`.

use std::process::ExitCode;

use anyhow::Context;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use nodepulse_cli::{
    names, terminal,
    values::Output,
    waiting::{self, EXIT_CODES, Ending, IfServing, Limits, Wait},
};
use serde_json::json;

use crate::{
    fleet::Fleet,
    options::{Options, api_error},
};

const ANNOTATION: &str = "nodepulse.io/drain";

#[derive(clap::Args)]
pub struct Target {
    /// Such as `worker-1` or `node/worker-1`
    #[arg(value_name = "NODE", value_parser = names::node)]
    node: String,
}

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Flags {
    #[command(flatten)]
    target: Target,
    /// Show progress until the load balancers have let go of the node
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    limits: Limits,
}

pub async fn drain(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    let node = &flags.target.node;
    // Without an agent the annotation would do nothing, and seem to have worked.
    let fleet = Fleet::find(options, Some(node)).await.with_context(|| format!("cannot drain {node}"))?;
    annotate(&fleet.client, node, Some("true")).await?;

    let say = if options.output() == Output::Json { say_aside } else { waiting::say };
    let name = format!("node/{node}");
    say(&format!("{name} drained"));
    let mut ending = None;
    if flags.wait {
        let wait = Wait { name: &name, limits: &flags.limits, if_serving: IfServing::Wait, say };
        let path = format!("/released{}", waiting::QUERY);
        let ask = async || match fleet.get(node, &path).await {
            // The agent's pod may have started since it was listed, or been replaced.
            Err(_) => Fleet::find(options, Some(node)).await?.get(node, &path).await,
            response => response,
        };
        ending = Some(wait.run(ask).await);
    }
    if options.output() == Output::Json {
        terminal::print_json(&json!({ "node": node, "drained": true, "wait": ending.map(Ending::word) }))?;
    }
    Ok(ending.map_or(ExitCode::SUCCESS, Ending::exit_code))
}

pub async fn undrain(options: &Options, Target { node }: &Target) -> anyhow::Result<()> {
    annotate(&options.client().await?, node, None).await?;
    match options.output() {
        Output::Json => terminal::print_json(&json!({ "node": node, "drained": false })),
        Output::Text => terminal::print(&format!("node/{node} undrained\n")),
    }
}

async fn annotate(client: &Client, node: &str, value: Option<&str>) -> anyhow::Result<()> {
    let patch = Patch::Merge(json!({ "metadata": { "annotations": { ANNOTATION: value } } }));
    let patched = Api::<Node>::all(client.clone()).patch_metadata(node, &PatchParams::default(), &patch).await;
    patched.map(drop).map_err(api_error).with_context(|| format!("cannot annotate the node {node}"))
}

/// Progress goes to standard error while standard output is for JSON.
fn say_aside(line: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}
