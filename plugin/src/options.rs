//! The flags that every command takes, most of which are kubectl's own.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use nodepulse_cli::{
    names::name,
    values::{Format, Output, duration},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The Service's namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = name)]
    namespace: Option<String>,
    /// How to print; html is for diff
    #[arg(short = 'o', long = "output", global = true, value_name = "OUTPUT", default_value = "text")]
    pub format: Format,
    /// The namespace that the agents run in
    #[arg(long, global = true, env = "NODEPULSE_AGENT_NAMESPACE", value_name = "NAMESPACE", default_value = "kube-system", value_parser = name)]
    pub agent_namespace: String,
    /// How long each agent may take to answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "5s", value_parser = duration::<2>)]
    pub request_timeout: Duration,
    /// The kubeconfig [default: KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
}

/// How long the API server may be silent.
const API_TIMEOUT: Duration = Duration::from_secs(30);

impl Options {
    /// The form of any command's output but `diff`'s.
    pub fn output(&self) -> Output {
        if self.format == Format::Json { Output::Json } else { Output::Text }
    }

    /// A client whose default namespace is that of `-n`, or else the context's.
    pub async fn client(&self) -> anyhow::Result<Client> {
        let mut config = self.config().await.context("cannot use the kubeconfig")?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        config.auth_info.impersonate = self.impersonate.clone().or(config.auth_info.impersonate);
        config.read_timeout = Some(API_TIMEOUT.max(self.request_timeout));
        Client::try_from(config).context("cannot make a client for the API server")
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let Self { kubeconfig, context, cluster, user, .. } = self;
        let chosen = KubeConfigOptions { context: context.clone(), cluster: cluster.clone(), user: user.clone() };
        Ok(match kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &chosen).await?,
            None if [context, cluster, user] == [&None; 3] => Config::infer().await?,
            None => Config::from_kubeconfig(&chosen).await?,
        })
    }
}

/// An error of the API server's in its own words, which name the permission that is missing.
pub fn api_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!("{}", status.message),
        other => other.into(),
    }
}
