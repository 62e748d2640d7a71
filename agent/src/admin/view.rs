//! A snapshot and the counters beside it, as the admin API shows them.

use std::{sync::Arc, time::Instant};

use tokio::sync::watch;

use super::json::{Agent, Explanation, LastProbe, MirrorStatus, OutcomeCount, PortDetail, PortStatus, Status};
use crate::{
    kernel::{Attachment, Maps},
    mirror::{Counts, Tally},
    model::{Key, Service},
    serve::TrafficLog,
    snapshot::{Snapshot, Snapshots},
    state::{Mode, State},
    telemetry::Telemetry,
    verdict::{self, Assessment, FamilyAssessment, NodeAssessment, Scope, mirror::Plan},
};

/// All that the admin API reads.
#[derive(Clone)]
pub struct Sources {
    pub snapshots: Snapshots,
    pub telemetry: Telemetry,
    pub traffic: TrafficLog,
    pub tally: Tally,
    pub mirror_plan: watch::Receiver<Arc<Plan>>,
}

/// The agent at one moment.
pub(super) struct View {
    pub snapshot: Arc<Snapshot>,
    pub sources: Sources,
    pub now: Instant,
    node: NodeAssessment,
}

impl View {
    /// `None` while the engine has not started.
    pub async fn take(sources: &Sources) -> Option<Self> {
        let (snapshot, now) = (sources.snapshots.applied().await?, Instant::now());
        Some(Self { node: NodeAssessment::new(&snapshot.state, now), snapshot, sources: sources.clone(), now })
    }

    pub fn state(&self) -> &State {
        &self.snapshot.state
    }

    pub fn maps(&self) -> Option<&Maps> {
        self.snapshot.maps.as_deref()
    }

    pub fn attachments(&self) -> &[Attachment] {
        self.state().hooks.as_ref().map_or(&[], |hooks| &hooks.attachments)
    }

    pub fn assess(&self, service: &Service) -> Assessment {
        Assessment::new(self.state(), &self.node, service, self.now)
    }

    pub fn status(&self) -> Status {
        let (state, settings) = (self.state(), &self.state().settings);
        let mode = match settings.mode {
            Mode::BesideProxy if settings.observe => "observe",
            Mode::BesideProxy => "beside-proxy",
            Mode::Standalone => "standalone",
        };
        let mut keys = state.health_port_services();
        keys.sort();
        let services = keys.iter().filter_map(|key| state.objects.service(key));
        Status {
            agent: Some(Agent {
                version: env!("CARGO_PKG_VERSION").into(),
                node: settings.node_name.clone(),
                mode: mode.into(),
                checks: verdict::readiness(state, self.now),
            }),
            lease_left_seconds: self.maps().map(|maps| maps.lease_left().as_secs_f64()),
            interfaces: self.attachments().to_vec(),
            mirrors: verdict::mirror::candidates(state).filter_map(|service| self.mirror(service)).collect(),
            ports: services.flat_map(|service| self.ports(service, &self.assess(service))).collect(),
        }
    }

    pub fn explain(&self, key: &Key, scope: Option<Scope>) -> Explanation {
        let (decision, service) =
            (verdict::decide(self.state(), key, scope, self.now), self.state().objects.service(key));
        let ports = service.into_iter().flat_map(|service| self.ports(service, &self.assess(service)));
        Explanation {
            scope: decision.scope,
            tree: decision.tree,
            ports: ports
                .map(|status| PortDetail { kernel: self.kernels_answer(key, &status), status, proxy: None })
                .collect(),
            mirror: service.and_then(|service| self.mirror(service)),
        }
    }

    /// A Service's health port in each family.
    pub fn ports(&self, service: &Service, assessment: &Assessment) -> Vec<PortStatus> {
        let Ok(number) = service.health_port else { return Vec::new() };
        let status = |family: &FamilyAssessment| {
            let port = family.family.port(number);
            let traffic: Vec<_> = match family.action.offer() {
                Some(_) => self
                    .maps()
                    .and_then(|maps| maps.traffic(port))
                    .into_iter()
                    .chain(self.sources.traffic.get(&service.key, port))
                    .collect(),
                None => Vec::new(),
            };
            PortStatus {
                namespace: service.key.namespace().into(),
                name: service.key.name().into(),
                ip_family: family.family,
                port: number,
                verdict: family.verdict(&self.node, Scope::Node),
                answered: family.is_answered(self.state(), &self.node),
                local_endpoints: family.answer.local_endpoints,
                weight: family.answer.weight,
                probes: traffic.iter().map(|traffic| traffic.count).sum(),
                last_probe: traffic.into_iter().max_by_key(|traffic| traffic.last_at).map(LastProbe::from),
            }
        };
        assessment.families.iter().map(status).collect()
    }

    fn kernels_answer(&self, service: &Key, status: &PortStatus) -> String {
        let port = status.ip_family.port(status.port);
        let Some(maps) = self.maps() else { return "no programs are loaded".into() };
        match maps.answer(port) {
            None => "nothing: probes pass".into(),
            Some(answer) if answer.service != *service => format!("the answer of {}", answer.service),
            Some(answer) if maps.lease_left().is_zero() => format!("{answer}, but the lease has ended: probes pass"),
            Some(answer) if maps.is_handed_back(port) => format!("{answer}, but the port is handed back: probes pass"),
            Some(answer) => answer.to_string(),
        }
    }

    fn mirror(&self, service: &Service) -> Option<MirrorStatus> {
        let rules = verdict::mirror::explain(self.state(), service)?;
        let Counts { sampled, outcomes } = self.sources.tally.counts(&service.key);
        let outcomes = outcomes.into_iter().map(|((shadow, outcome), count)| OutcomeCount {
            shadow: shadow.to_string(),
            outcome: outcome.name(),
            count,
        });
        Some(MirrorStatus {
            namespace: service.key.namespace().into(),
            name: service.key.name().into(),
            rules,
            sampled,
            outcomes: outcomes.collect(),
        })
    }
}
