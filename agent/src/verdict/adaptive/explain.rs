//! A Service's adaptive weights, in words and as JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Instant,
};

use nodepulse_api::{EndpointPerformance, Performance};
use nodepulse_common::meter::Protocol;

use super::{
    DEGRADED_BELOW, Factor,
    ports::{is_ignored, measurement, pod_ports},
};
use crate::{
    model::{Measurement, PREFIX, Service},
    state::State,
    verdict::{Reason, Verdict},
};

/// `None` for a Service that has not asked for adaptive weights.
pub(crate) fn performance(state: &State, service: &Service, now: Instant) -> Option<Performance> {
    if !service.options.adaptive_weight {
        return None;
    }
    let (mut endpoints, mut unmeasured_endpoints) = (Vec::new(), BTreeMap::new());
    for port in ports(state, service) {
        match measurement(state, service, port, now) {
            Ok(measurement) => endpoints.push(endpoint(state, service, port, measurement)),
            Err(why) => drop(unmeasured_endpoints.insert(port, why.into())),
        }
    }
    Some(Performance { why_not_measured: why_not_measured(state, service), endpoints, unmeasured_endpoints })
}

/// `None` for a Service that has not asked for adaptive weights.
pub(in crate::verdict) fn explain(state: &State, service: &Service, now: Instant) -> Option<Reason> {
    const NAME: &str = "adaptive weight";
    if !service.options.adaptive_weight {
        return None;
    }
    if let Some(why) = why_not_measured(state, service) {
        return Some(Reason::new(NAME, Verdict::Fail, why));
    }
    let reasons: Vec<_> = ports(state, service).map(|port| port_reason(state, service, port, now)).collect();
    let by = match service.options.latency_target {
        Some(_) => "by failures and latency".into(),
        None => format!("by failures alone, without {PREFIX}latency-target"),
    };
    let unsent = if service.health_port.is_ok() { "" } else { "; no health port sends it" };
    Some(Reason::new(NAME, Verdict::of_count(reasons.len() as u32), format!("{by}{unsent}")).with(reasons))
}

fn ports(state: &State, service: &Service) -> impl Iterator<Item = SocketAddr> + use<> {
    BTreeSet::from_iter(pod_ports(state, service)).into_iter()
}

fn why_not_measured(state: &State, service: &Service) -> Option<String> {
    let pods = state.pods.freshness();
    if !state.settings.adaptive_weights {
        Some("off: the agent runs without --enable-adaptive-weights".into())
    } else if is_ignored(state, service) {
        Some(format!("off: the Service or the Node has {PREFIX}ignore"))
    } else if let Some(cause) = pods.why_not_current().filter(|_| !pods.has_synced()) {
        Some(format!("the Pods are unknown: {cause}"))
    } else {
        state.performance.fault().map(String::from)
    }
}

fn endpoint(state: &State, service: &Service, port: SocketAddr, measurement: &Measurement) -> EndpointPerformance {
    let Measurement { estimate, connection_rate, exchange_rate, protocol, .. } = measurement;
    EndpointPerformance {
        pod: state.pod_at(&service.key, port.ip()).ok().map(|pod| pod.key.name().into()),
        address: port,
        connections_per_second: *connection_rate,
        exchanges_per_second: *exchange_rate,
        failure_share: estimate.failures.mean().filter(|share| *protocol == Some(Protocol::Http1) || *share > 0.001),
        latency_seconds: estimate.recent_log_latency.mean().map(f64::exp),
        factor: Factor::new(estimate, service.options.latency_target).value(),
    }
}

fn port_reason(state: &State, service: &Service, port: SocketAddr, now: Instant) -> Reason {
    let measurement = match measurement(state, service, port, now) {
        Ok(measurement) => measurement,
        Err(why) => return Reason::new(port.to_string(), Verdict::Fail, format!("not measured: {why}")),
    };
    let endpoint = endpoint(state, service, port, measurement);
    let mut facts = vec![format!(
        "{:.1} exchanges and {:.1} connections a second",
        endpoint.exchanges_per_second, endpoint.connections_per_second
    )];
    facts.extend(endpoint.failure_share.map(|share| format!("{:.1}% fail", 100.0 * share)));
    facts.extend(endpoint.latency_seconds.map(|latency| format!("median {:.1} ms", 1e3 * latency)));

    let verdict = if endpoint.factor < DEGRADED_BELOW { Verdict::Fail } else { Verdict::Bound };
    let factor = Factor::new(&measurement.estimate, service.options.latency_target);
    let name = endpoint.pod.map_or(port.to_string(), |pod| format!("{port} (pod {pod})"));
    Reason::new(name, verdict, facts.join(", "))
        .with(vec![signals(measurement.protocol), Reason::new("factor", verdict, factor.to_string())])
}

fn signals(protocol: Option<Protocol>) -> Reason {
    let (verdict, reason) = match protocol {
        None => (Verdict::Empty, "none yet; what comes from the node's own addresses, as probes do, is left out"),
        Some(Protocol::Http1) => (Verdict::Bound, "HTTP/1: latency and failures"),
        Some(Protocol::Http2) => {
            (Verdict::Neg, "HTTP/2: latency, which reads too low while streams overlap; failures cannot be seen")
        }
        Some(Protocol::Tls) => (Verdict::Neg, "TLS: latency; failures cannot be seen"),
        Some(Protocol::Other) => (Verdict::Neg, "an unknown protocol: latency; failures cannot be seen"),
    };
    Reason::new("signals", verdict, reason)
}
