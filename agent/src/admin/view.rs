//! A snapshot and the counters beside it, as the admin API shows them.

use std::{sync::Arc, time::Instant};

use nodepulse_api::{
    Agent, Explanation, LastHealthCheck, MirrorStatus, NodePortStatus, OutcomeCount, PortDetail, PortStatus, Status,
};
use nodepulse_common::wire::request::NodePath;
use tokio::sync::watch;

use crate::{
    kernel::{Attachment, Maps, Traffic, since_boot},
    mirror::{MirrorCounters, ServiceCounts},
    model::{Family, Key, Port, Service},
    release::Releases,
    serve::TrafficLog,
    snapshot::{Snapshot, Snapshots},
    state::{KnownService, State},
    telemetry::Telemetry,
    verdict::{self, FamilyAssessment, NodeAssessment, NodePortAssessment, Scope, ServiceAssessment, mirror::Plan},
};

/// All that the admin API reads.
#[derive(Clone)]
pub struct Sources {
    pub snapshots: Snapshots,
    pub telemetry: Telemetry,
    pub traffic: TrafficLog,
    pub releases: Releases,
    pub mirror_counters: MirrorCounters,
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
        self.state().datapath.hooks().map_or(&[], |hooks| &hooks.attachments)
    }

    pub fn assess(&self, service: KnownService) -> ServiceAssessment {
        ServiceAssessment::new(self.state(), &self.node, service, self.now)
    }

    pub fn status(&self) -> Status {
        let state = self.state();
        let mut keys = state.health_port_services();
        keys.sort();
        let services = keys.iter().filter_map(|key| state.known_service(key));
        Status {
            is_starting: false,
            agent: Some(Agent {
                version: env!("CARGO_PKG_VERSION").into(),
                node: state.settings.node_name.clone(),
                mode: state.settings.agent_mode(),
                checks: verdict::readiness(state, self.now),
                drain: self.node.drain.as_ref().map(ToString::to_string),
            }),
            lease_left_seconds: self.maps().map(|maps| maps.lease_left().as_secs_f64()),
            interfaces: self.attachments().to_vec(),
            mirrors: verdict::mirror::candidates(state).filter_map(|service| self.mirror(service)).collect(),
            ports: services.flat_map(|service| self.ports(service, &self.assess(service))).collect(),
            node_health_port: self.node_port(),
        }
    }

    fn node_port(&self) -> Option<NodePortStatus> {
        let port = NodePortAssessment::new(self.state(), &self.node, self.now)?;
        let stored = self.maps().and_then(Maps::node_port);
        let why_not_in_kernel = match (&port.lease, self.maps(), stored) {
            (Err(why), ..) => Some(why.to_string()),
            (Ok(_), None, _) => Some("no programs are loaded".into()),
            (Ok(_), _, None) => Some("the kernel's maps have no room for it".into()),
            (Ok(_), _, Some(stored)) => stored.is_handed_back.then(|| "it is handed back".into()),
        };
        let traffic = self.maps().and_then(|maps| maps.traffic_of_number(port.number));
        let status = |path| port.answer.as_ref().map(|answer| answer.status(path));
        Some(NodePortStatus {
            port: port.number,
            healthz: status(NodePath::Healthz),
            livez: status(NodePath::Livez),
            reason: port.reason(&self.node),
            why_not_in_kernel,
            health_checks: traffic.map_or(0, |traffic| traffic.count),
            last_health_check: traffic.map(last_health_check),
        })
    }

    pub fn explain(&self, key: &Key, scope: Option<Scope>) -> Explanation {
        let decision = verdict::decide(self.state(), key, scope, self.now);
        let service = self.state().known_service(key);
        let ports = service.map(|service| self.ports(service, &self.assess(service))).unwrap_or_default();
        let detail = |status: PortStatus| {
            let port = Family::from(status.ip_family).port(status.port);
            PortDetail { status, kernel: self.kernels_answer(key, port), proxy: None }
        };
        let object = self.state().objects.service(key);
        let mirror = object.and_then(|service| self.mirror(service));
        let mut tree = decision.tree;
        // The decision knows nothing of traffic.
        let mirroring = tree.children.iter_mut().find(|child| child.name == verdict::mirror::TREE_NAME);
        if let Some((mirroring, status)) = mirroring.zip(mirror.as_ref()) {
            mirroring.clone_from(&status.rules);
        }
        Explanation {
            scope: decision.scope,
            tree,
            history: (!ports.is_empty()).then(|| self.snapshot.verdict_log.history(key, self.now)),
            leaving: Vec::new(),
            ports: ports.into_iter().map(detail).collect(),
            mirror,
            performance: object.and_then(|service| verdict::adaptive::performance(self.state(), service, self.now)),
        }
    }

    /// A Service's health port in each family.
    pub fn ports(&self, service: KnownService, assessment: &ServiceAssessment) -> Vec<PortStatus> {
        let Ok(number) = service.health_port() else { return Vec::new() };
        let status = |family: &FamilyAssessment| {
            let traffic =
                family.action.offer().map(|offer| self.traffic(service.key(), offer.port)).unwrap_or_default();
            PortStatus {
                namespace: service.key().namespace().into(),
                name: service.key().name().into(),
                ip_family: family.family.into(),
                port: number,
                verdict: family.verdict(&self.node, Scope::Node),
                answered: family.is_answered(self.state(), &self.node),
                local_endpoints: family.answer.local_endpoints,
                weight: family.answer.weight,
                health_checks: traffic.iter().map(|traffic| traffic.count).sum(),
                last_health_check: traffic.into_iter().max_by_key(|traffic| traffic.last_at).map(last_health_check),
            }
        };
        assessment.families.iter().map(status).collect()
    }

    /// The health checks that the responder has answered on a port, and those that hyper has.
    fn traffic(&self, service: &Key, port: Port) -> Vec<Traffic> {
        let in_kernel = self.maps().and_then(|maps| maps.traffic(port));
        in_kernel.into_iter().chain(self.sources.traffic.get(service, port)).collect()
    }

    fn kernels_answer(&self, service: &Key, port: Port) -> String {
        let Some(maps) = self.maps() else { return "no programs are loaded".into() };
        let Some(answer) = maps.answer(port) else { return "nothing: health checks pass by".into() };
        if answer.service != *service {
            format!("the answer of {}", answer.service)
        } else if maps.lease_left().is_zero() {
            format!("{answer}, but the lease has ended: health checks pass by")
        } else if maps.is_handed_back(port) {
            format!("{answer}, but the port is handed back: health checks pass by")
        } else {
            answer.to_string()
        }
    }

    fn mirror(&self, service: &Service) -> Option<MirrorStatus> {
        let mut rules = verdict::mirror::explain(self.state(), service)?;
        let counts = self.sources.mirror_counters.of_service(&service.key);
        verdict::mirror::add_sightings(&mut rules, counts.sightings());
        let connections = self.sources.mirror_counters.http2_connections(&counts);
        verdict::mirror::add_http2_connections(&mut rules, connections.all, connections.unreadable);
        let ServiceCounts { sampled, outcomes, .. } = counts;
        let outcomes = outcomes.into_iter().map(|((shadow, outcome), count)| OutcomeCount {
            shadow: shadow.as_deref().unwrap_or_default().into(),
            outcome: outcome.as_str().into(),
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

pub fn last_health_check(traffic: Traffic) -> LastHealthCheck {
    LastHealthCheck {
        source: traffic.last_from,
        age_seconds: since_boot().saturating_sub(traffic.last_at).as_secs_f64(),
    }
}
