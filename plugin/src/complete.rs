//! Completion inside kubectl. It runs a program of a certain name with the words so far, of which the last is unfinished.

use std::time::Duration;

use clap::{Arg, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::{Namespace, Node, Service};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use nodepulse_cli::terminal;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{command::Cli, options::Options};

/// The name under which this program completes. It is a link in the tarball.
pub const PROGRAM: &str = "kubectl_complete-nodepulse";
/// Tells kubectl not to offer files instead.
const NO_FILES: &str = ":4";

pub async fn run(words: &[String]) -> anyhow::Result<()> {
    let (unfinished, before) = words.split_last().map_or(("", &[][..]), |(last, before)| (last, before));
    let candidates = timeout(Duration::from_secs(3), candidates(before, unfinished)).await.unwrap_or_default();
    let matching = candidates.into_iter().filter(|word| word.starts_with(unfinished)).chain([NO_FILES.into()]);
    terminal::print(&matching.map(|word| terminal::plain(&word) + "\n").collect::<String>())
}

async fn candidates(before: &[String], unfinished: &str) -> Vec<String> {
    let mut root = Cli::command();
    root.build();
    let subcommand = before.iter().find_map(|word| root.find_subcommand(word));
    let command = subcommand.unwrap_or(&root);
    let is_named = |argument: &&Arg| {
        let names =
            [argument.get_long().map(|long| format!("--{long}")), argument.get_short().map(|c| format!("-{c}"))];
        argument.get_action().takes_values() && before.last().is_some_and(|last| names.contains(&Some(last.clone())))
    };
    if let Some(flag) = command.get_arguments().find(is_named) {
        values(flag, before).await
    } else if unfinished.starts_with('-') {
        command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
    } else if let Some(positional) = subcommand.and_then(|command| command.get_positionals().next()) {
        values(positional, before).await
    } else {
        command.get_subcommands().map(|command| command.get_name().into()).collect()
    }
}

/// What an argument may be. Objects' names come from the cluster that the words `before` choose.
async fn values(argument: &Arg, before: &[String]) -> Vec<String> {
    let client = async || {
        let matches = Cli::command().ignore_errors(true).no_binary_name(true).try_get_matches_from(before).ok()?;
        Options::from_arg_matches(&matches).ok()?.client().await.ok()
    };
    let names = match argument.get_value_names().and_then(<[_]>::first).map(|name| name.as_str()) {
        Some("SERVICE") => names(client().await.map(Api::<Service>::default_namespaced)).await,
        Some("NODE") => names(client().await.map(Api::<Node>::all)).await,
        Some("NAMESPACE") => names(client().await.map(Api::<Namespace>::all)).await,
        _ => None,
    };
    names.unwrap_or_else(|| argument.get_possible_values().iter().map(|value| value.get_name().into()).collect())
}

async fn names<K: Resource + Clone + DeserializeOwned + std::fmt::Debug>(api: Option<Api<K>>) -> Option<Vec<String>> {
    Some(api?.list_metadata(&ListParams::default()).await.ok()?.iter().map(ResourceExt::name_any).collect())
}
