//! Checks of the API server, or of the manifests that stand in for it.

use std::{path::Path, time::Duration};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};
use tokio::time::timeout;

use super::{Finding, Level};
use crate::{
    cli::flags::Run,
    model::{Change, Input, gateway::GROUP},
    source::{self, Watcher, api, manifests::Manifests},
    state::{Settings, State},
    telemetry::Telemetry,
    verdict::{self, Condition},
};

const CRDS: &str = "apiextensions.k8s.io";
const PLACEHOLDER_ADVICE: &str =
    "its endpoint is a placeholder, so every node answers 503: annotate it with nodepulse.io/assume-endpoints: \"1\"";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Something that the agent must be allowed to do.
struct Permission {
    group: &'static str,
    resource: &'static str,
    verbs: &'static [&'static str],
    /// What its lack means.
    if_missing: Level,
}

/// The permissions that the agent needs with these settings.
fn permissions(settings: &Settings) -> Vec<Permission> {
    let watch = |group, resource| Permission { group, resource, verbs: &["list", "watch"], if_missing: Level::Fail };
    let mut permissions = vec![
        watch("", "services"),
        watch("discovery.k8s.io", "endpointslices"),
        watch("", "nodes"),
        Permission { group: "", resource: "events", verbs: &["create"], if_missing: Level::Warn },
    ];
    if settings.needs_pods() {
        permissions.push(watch("", "pods"));
    }
    if settings.mirroring {
        permissions.extend([
            watch(GROUP, "httproutes"),
            Permission { if_missing: Level::Warn, ..watch(GROUP, "grpcroutes") },
            watch(GROUP, "referencegrants"),
            Permission { group: CRDS, resource: "customresourcedefinitions", verbs: &["get"], if_missing: Level::Fail },
        ]);
    }
    permissions
}

/// The findings, and what an agent would know of the objects.
pub(super) async fn findings(flags: &Run, settings: &Settings) -> (Vec<Finding>, State) {
    let mut findings = Vec::new();
    let (subject, changes) = match &flags.manifests {
        Some(path) => ("manifests", from_manifests(path, settings, &mut findings)),
        None => ("API server", from_api(flags, settings, &mut findings).await),
    };
    let changes = match changes {
        Ok(changes) => changes,
        Err(error) => {
            findings.insert(0, Finding::new(Level::Fail, subject, format!("{error:#}")));
            return (findings, State::default());
        }
    };

    let (mut state, now) = (State::new(settings.clone()), std::time::Instant::now());
    let network = source::network::read().await.map(Input::Network);
    state.update(network.into_iter().chain([Input::Synced(changes)]), now);
    let mut keys: Vec<_> = state.objects.keys().collect();
    keys.sort();
    findings.insert(0, Finding::new(Level::Ok, subject, format!("{} Service(s)", keys.len())));
    let node = Condition::Node.check(&state, now);
    findings.push(Finding::new(if node.ok { Level::Ok } else { Level::Fail }, "node name", node.detail));

    for service in keys.iter().filter_map(|key| state.objects.service(key)) {
        let mut advice: Vec<_> = verdict::decide(&state, &service.key, None, now)
            .problems
            .into_iter()
            .map(|problem| problem.message)
            .collect();
        let placeholder = state.objects.slices(&service.key).iter().any(|slice| slice.placeholder);
        if placeholder && service.health_port.is_ok() && service.options.assume_endpoints.is_none() {
            advice.push(PLACEHOLDER_ADVICE.into());
        }
        findings.extend(advice.into_iter().map(|text| Finding::new(Level::Warn, service.key.to_string(), text)));
    }
    (findings, state)
}

fn from_manifests(path: &Path, settings: &Settings, findings: &mut Vec<Finding>) -> anyhow::Result<Vec<Change>> {
    let (manifests, changes) = Manifests::open(path.into(), settings.node_name.clone())?;
    findings.extend(manifests.warnings().iter().map(|warning| Finding::new(Level::Warn, "manifests", warning)));
    Ok(changes)
}

async fn from_api(flags: &Run, settings: &Settings, findings: &mut Vec<Finding>) -> anyhow::Result<Vec<Change>> {
    let client = api::connect(flags.kubeconfig.as_deref()).await?;
    let version = async { anyhow::Ok(timeout(TIMEOUT, client.apiserver_version()).await??) };
    if let Err(error) = version.await {
        bail!("{}: check the address and credentials in the kubeconfig", error.root_cause());
    }

    let before = findings.len();
    for Permission { group, resource, verbs, if_missing } in permissions(settings) {
        for verb in verbs {
            if !timeout(TIMEOUT, allowed(&client, group, resource, verb)).await?? {
                findings.push(Finding::new(
                    if_missing,
                    "permissions",
                    format!("may not {verb} {resource}: add that to the agent's ClusterRole"),
                ));
            }
        }
    }
    if findings.len() == before {
        findings.push(Finding::new(Level::Ok, "permissions", "all that the agent needs"));
    }

    // The agent's own first sync.
    let (inputs, mut received) = source::channel();
    let watcher = Watcher { client, inputs, telemetry: Telemetry::default() };
    let (_, first) = tokio::select! {
        never = api::watch(watcher, settings.node_name.clone()) => match never {},
        first = received.recv() => first.context("the watches have ended")?,
    };
    match first {
        Input::Synced(changes) => Ok(changes),
        Input::SourceLost(cause) => Err(anyhow!(cause)),
        other => Err(anyhow!("unexpected {other:?}")),
    }
}

/// Asks the API server's authorizer, which stores nothing.
async fn allowed(client: &Client, group: &str, resource: &str, verb: &str) -> anyhow::Result<bool> {
    // The chart grants the CRDs by name.
    let name = (group == CRDS).then(|| format!("httproutes.{GROUP}"));
    let (group, resource, verb) = (Some(group.into()), Some(resource.into()), Some(verb.into()));
    let resource_attributes = Some(ResourceAttributes { group, resource, verb, name, ..Default::default() });
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() },
        ..Default::default()
    };
    let review = Api::<SelfSubjectAccessReview>::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
