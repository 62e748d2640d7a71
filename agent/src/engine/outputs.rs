//! Where the engine's decisions go, besides the kernel's maps and the listeners.

use std::{collections::BTreeSet, net::IpAddr, time::Instant};

use tokio::sync::watch;
use tracing::{info, warn};

use super::observer::Observation;
use crate::{
    model::{Answer, Key, Port, Problem, ProxyReply},
    report::events::{Reporter, Subject},
    snapshot,
    source::proxy_ports::ProxyPortPoller,
    state::State,
    telemetry::Telemetry,
    verdict::{self, Cause, Drain, Verdict},
};

/// The ways to the tasks that work for the engine. None of them can make it wait.
pub struct Outputs {
    pub snapshots: snapshot::Sender,
    pub poller: ProxyPortPoller,
    pub reporter: Reporter,
    /// The other Nodes to watch.
    pub peers: watch::Sender<BTreeSet<Box<str>>>,
    pub telemetry: Telemetry,
}

impl Outputs {
    /// `cause` is `None` if the Service has no health port any more.
    pub(super) fn report_verdict(&self, state: &State, service: &Key, cause: Option<Cause>, now: Instant) {
        let (verdict, reason) = match cause {
            Some(cause) => (cause.verdict(), verdict::describe(state, &cause, now)),
            None => (Verdict::Neg, "it has no health port any more".into()),
        };
        info!(%service, verdict = verdict.word(), reason, "verdict changed");
    }

    pub(super) fn report_service_problem(&self, state: &State, key: &Key, problem: &Problem) {
        self.reporter.report(service_subject(state, key), problem);
    }

    pub(super) fn report_node_problem(&self, state: &State, problem: &Problem) {
        self.reporter.report(node_subject(state), problem);
    }

    /// Without a `service`, the problem is the Node's.
    pub(super) fn remind_of_problem(&self, state: &State, service: Option<&Key>, problem: &Problem) {
        self.reporter.remind(service.map_or_else(|| node_subject(state), |key| service_subject(state, key)), problem);
    }

    /// `drain` is `None` if the node is no longer drained.
    pub(super) fn report_drain(&mut self, state: &State, drain: Option<&Drain>, now: Instant) {
        if !state.settings.observe {
            self.reporter.report_drain(node_subject(state), drain.map(Drain::to_string), now);
        }
    }

    pub(super) fn report_veto(&mut self, state: &State, service: &Key, address: IpAddr, now: Instant) {
        if !state.settings.observe {
            let pod = pod_name(state, service, address);
            let message = format!("{pod} fails its readiness probe, and no longer counts as an endpoint");
            self.reporter.report_endpoint(service_subject(state, service), "EndpointVetoed", message, now);
        }
    }

    pub(super) fn report_degraded(&mut self, state: &State, service: &Key, address: IpAddr, now: Instant) {
        let pod = pod_name(state, service, address);
        let message = format!("{pod} fails or is slow, and has under half of its weight: see `kubectl nodepulse top`");
        self.reporter.report_endpoint(service_subject(state, service), "EndpointDegraded", message, now);
    }

    pub(super) fn report_observation(&self, observation: Observation, port: Port, ours: &Answer, theirs: &ProxyReply) {
        let (service, port) = (&ours.service, port.number);
        match observation {
            Observation::LastingDifference => {
                self.telemetry.differences.inc();
                warn!(%service, port, %ours, proxy = %theirs, "our answer would differ");
            }
            Observation::Agreement => info!(%service, port, "the service proxy agrees again"),
        }
    }
}

/// Such as `pod web-0 on worker-1`.
fn pod_name(state: &State, service: &Key, address: IpAddr) -> String {
    let pod = state.pod_at(service, address).map_or(address.to_string(), |pod| pod.key.name().into());
    format!("pod {pod} on {}", state.settings.node_name)
}

fn service_subject(state: &State, key: &Key) -> Subject {
    let uid = state.objects.service(key).map(|service| service.uid.to_string()).unwrap_or_default();
    Subject { kind: "Service", namespace: Some(key.namespace().into()), name: key.name().into(), uid }
}

fn node_subject(state: &State) -> Subject {
    let uid = state.nodes.own().map(|node| node.uid.clone()).unwrap_or_default();
    Subject { kind: "Node", namespace: None, name: state.settings.node_name.clone(), uid }
}
