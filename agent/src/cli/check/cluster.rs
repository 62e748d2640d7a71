//! Checks of the API server, or of the manifests that stand in for it.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, anyhow};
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
    verdict,
};

const CRDS: &str = "apiextensions.k8s.io";
const PATIENCE: Duration = Duration::from_secs(10);

/// The API group and the resource that the agent needs with these settings, its verbs, and what their lack means.
fn permissions(
    settings: &Settings,
) -> impl Iterator<Item = (&'static str, &'static str, &'static [&'static str], Level)> {
    const WATCH: &[&str] = &["list", "watch"];
    let all = [
        (true, ("", "services", WATCH, Level::Fail)),
        (true, ("discovery.k8s.io", "endpointslices", WATCH, Level::Fail)),
        (true, ("", "nodes", WATCH, Level::Fail)),
        (true, ("", "events", &["create"], Level::Warn)),
        (settings.needs_pods(), ("", "pods", WATCH, Level::Fail)),
        (settings.mirroring, (GROUP, "httproutes", WATCH, Level::Fail)),
        (settings.mirroring, (GROUP, "referencegrants", WATCH, Level::Fail)),
        (settings.mirroring, (CRDS, "customresourcedefinitions", &["get"], Level::Fail)),
    ];
    all.into_iter().filter(|(needed, _)| *needed).map(|(_, permission)| permission)
}

/// The findings, and the Node's addresses.
pub(super) async fn findings(flags: &Run, settings: &Settings) -> (Vec<Finding>, Vec<IpAddr>) {
    let mut findings = Vec::new();
    let (subject, changes) = match &flags.manifests {
        Some(path) => {
            ("manifests", Manifests::open(path.clone(), settings.node_name.clone()).map(|(_, changes)| changes))
        }
        None => ("API server", from_api(flags, settings, &mut findings).await),
    };
    let changes = match changes {
        Ok(changes) => changes,
        Err(error) => {
            findings.insert(0, Finding::new(Level::Fail, subject, format!("{error:#}")));
            return (findings, Vec::new());
        }
    };

    let (mut state, now) = (State::new(settings.clone()), std::time::Instant::now());
    state.apply(Input::Synced(changes), now);
    let mut keys: Vec<_> = state.objects.keys().collect();
    keys.sort();
    findings.insert(0, Finding::new(Level::Ok, subject, format!("{} Service(s)", keys.len())));
    let [_, node, _] = verdict::checks(&state, now);
    findings.push(Finding::new(if node.ok { Level::Ok } else { Level::Fail }, "node name", node.detail));

    for service in keys.iter().filter_map(|key| state.objects.service(key)) {
        let mut advice: Vec<_> = verdict::decide(&state, &service.key, None, now)
            .problems
            .into_iter()
            .map(|problem| problem.message)
            .collect();
        let placeholder = state.objects.slices(&service.key).iter().any(|slice| slice.placeholder);
        if placeholder && service.health_port.is_ok() && service.options.assume_endpoints.is_none() {
            advice.push("its endpoint is a placeholder, so every node answers 503: annotate it with nodepulse.io/assume-endpoints: \"1\"".into());
        }
        findings.extend(advice.into_iter().map(|text| Finding::new(Level::Warn, service.key.to_string(), text)));
    }
    (findings, state.node_addresses().to_vec())
}

async fn from_api(flags: &Run, settings: &Settings, findings: &mut Vec<Finding>) -> anyhow::Result<Vec<Change>> {
    let client = api::connect(flags.kubeconfig.as_deref()).await?;
    let version = timeout(PATIENCE, client.apiserver_version())
        .await
        .map_err(anyhow::Error::from)
        .and_then(|version| Ok(version?));
    version.map_err(|error| anyhow!("{}: check the address and credentials in the kubeconfig", error.root_cause()))?;

    let before = findings.len();
    for (group, resource, verbs, level) in permissions(settings) {
        for verb in verbs {
            if !timeout(PATIENCE, allowed(&client, group, resource, verb)).await?? {
                findings.push(Finding::new(
                    level,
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
    let first = tokio::select! {
        never = api::watch(Watcher { client, inputs, telemetry: Telemetry::default() }, settings.node_name.clone()) => match never {},
        first = received.recv() => first.context("the watches have ended")?,
    };
    match first {
        (_, Input::Synced(changes)) => Ok(changes),
        (_, Input::SourceLost(cause)) => Err(anyhow!(cause)),
        (_, other) => Err(anyhow!("unexpected {other:?}")),
    }
}

/// Asks the API server's authorizer, which stores nothing.
async fn allowed(client: &Client, group: &str, resource: &str, verb: &str) -> anyhow::Result<bool> {
    // The chart grants two CRDs by name.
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
