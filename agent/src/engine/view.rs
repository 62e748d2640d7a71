//! What the engine shows of itself. These types are the admin API's JSON, and the CLI reads them back.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Engine, mirror_view::MirrorStatus};
use crate::{
    kernel::{Attachment, Maps, Traffic, since_boot},
    model::{Family, Key},
    state::{Mode, State},
    telemetry::Telemetry,
    verdict::{self, Check, Decision, Reason, Scope, Verdict},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Absent when this was read from the pinned maps, with no agent running.
    pub agent: Option<Agent>,
    /// Absent without kernel programs.
    pub lease_left_seconds: Option<f64>,
    pub interfaces: Vec<Attachment>,
    pub ports: Vec<PortStatus>,
    pub mirrors: Vec<MirrorStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Agent {
    pub version: String,
    pub node: String,
    pub mode: String,
    pub checks: Vec<Check>,
}

/// A health port in one family.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortStatus {
    pub namespace: String,
    pub name: String,
    pub ip_family: Family,
    pub port: u16,
    pub verdict: Verdict,
    /// Whether the agent answers this port, rather than leave it to the service proxy.
    pub answered: bool,
    pub local_endpoints: u32,
    pub weight: u32,
    pub probes: u64,
    pub last_probe: Option<LastProbe>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastProbe {
    pub source: IpAddr,
    pub age_seconds: f64,
}

impl From<Traffic> for LastProbe {
    fn from(traffic: Traffic) -> Self {
        Self { source: traffic.last_from, age_seconds: since_boot().saturating_sub(traffic.last_at).as_secs_f64() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub scope: Scope,
    #[serde(flatten)]
    pub tree: Reason,
    pub ports: Vec<PortDetail>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<MirrorStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortDetail {
    #[serde(flatten)]
    pub status: PortStatus,
    /// What the kernel's map holds.
    pub kernel: String,
    /// What the service proxy's own port answers now. Only one Service's route asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
}

impl Engine {
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.outlets.telemetry
    }

    pub fn maps(&self) -> Option<&Maps> {
        self.outlets.responder.as_ref().map(|responder| responder.tables.maps())
    }

    /// The name, entries and capacity of each kernel map that can fill up.
    pub fn map_usage(&self) -> Vec<(&'static str, usize, u32)> {
        self.outlets.responder.iter().flat_map(|responder| responder.tables.usage()).collect()
    }

    pub fn attachments(&self) -> Vec<Attachment> {
        self.outlets.responder.iter().flat_map(|responder| responder.attachments()).collect()
    }

    /// The ports on which `--observe` sees a lasting difference.
    pub fn differences(&self) -> usize {
        self.observer.lasting()
    }

    /// The conditions of readiness.
    pub fn checks(&self) -> Vec<Check> {
        let datapath = match self.outlets.responder.as_ref().map(|responder| responder.obstacles()) {
            _ if !self.outlets.open => Err("not answering".into()),
            _ if self.state.settings.observe => Ok("observing".into()),
            None => Ok("userspace".into()),
            Some(Some([])) => Ok("attached".into()),
            Some(obstacles) => Err(obstacles.unwrap_or_default().join("; ")),
        };
        verdict::checks(&self.state, Instant::now()).into_iter().chain([Check::new("datapath", datapath)]).collect()
    }

    pub fn decide(&self, key: &Key, scope: Option<Scope>) -> Decision {
        verdict::decide(&self.state, key, scope, Instant::now())
    }

    /// Every Service, in order.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<_> = self.state.objects.keys().collect();
        keys.sort();
        keys
    }

    pub fn status(&self) -> Status {
        let settings = &self.state.settings;
        let mode = match settings.mode {
            _ if settings.observe => "observe",
            Mode::BesideProxy => "beside-proxy",
            Mode::Standalone => "standalone",
        };
        let (version, node) = (env!("CARGO_PKG_VERSION").into(), settings.node_name.clone());
        let has_port = |key: &Key| self.state.objects.service(key).is_some_and(|service| service.health_port.is_ok());
        Status {
            agent: Some(Agent { version, node, mode: mode.into(), checks: self.checks() }),
            lease_left_seconds: self.maps().map(|maps| maps.lease_left().as_secs_f64()),
            interfaces: self.attachments(),
            mirrors: self.mirrors(),
            ports: self
                .keys()
                .into_iter()
                .filter(has_port)
                .flat_map(|key| self.ports(&key, &self.decide(&key, None)))
                .collect(),
        }
    }

    pub fn explain(&self, key: &Key, scope: Option<Scope>) -> Explanation {
        let decision = self.decide(key, scope);
        // A health port speaks of this node, whatever scope the tree has.
        let ports = self.ports(key, &self.decide(key, None));
        let detail = |status: PortStatus| {
            let held = self.maps().map(|maps| (maps.answer(status.ip_family.port(status.port)), maps.lease_left()));
            let kernel = match held {
                None => "no programs are loaded".into(),
                Some((None, _)) => "nothing: probes pass".into(),
                Some((Some(answer), _)) if answer.service != *key => format!("the answer of {}", answer.service),
                Some((Some(answer), Duration::ZERO)) => format!("{answer}, but the lease has ended: probes pass"),
                Some((Some(answer), _)) => answer.to_string(),
            };
            PortDetail { status, kernel, proxy: None }
        };
        Explanation {
            scope: decision.scope,
            tree: decision.tree,
            ports: ports.into_iter().map(detail).collect(),
            mirror: self.mirror(key),
        }
    }

    /// A Service's health port in each family, given its decision in the default scope.
    pub fn ports(&self, key: &Key, decision: &Decision) -> Vec<PortStatus> {
        let Some(number) = self.state.objects.service(key).and_then(|service| service.health_port.ok()) else {
            return Vec::new();
        };
        let status = |family: &verdict::FamilyDecision| {
            let port = family.family.port(number);
            let offered = family.offer.is_some() && self.outlets.open && !self.state.settings.observe;
            let unplaced = self.outlets.refused.contains(&port) && self.state.settings.mode == Mode::BesideProxy;
            let traffic = [self.maps().and_then(|maps| maps.traffic(port)), self.outlets.board.traffic(port)];
            let traffic = || traffic.iter().flatten().filter(|_| family.offer.is_some());
            PortStatus {
                namespace: key.namespace().into(),
                name: key.name().into(),
                ip_family: family.family,
                port: number,
                verdict: family.verdict,
                answered: offered && !unplaced,
                local_endpoints: family.answer.local_endpoints,
                weight: family.answer.weight,
                probes: traffic().map(|traffic| traffic.count).sum(),
                last_probe: traffic().max_by_key(|traffic| traffic.last_at).copied().map(LastProbe::from),
            }
        };
        decision.families.iter().map(status).collect()
    }
}
