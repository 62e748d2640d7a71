//! The status that the pinned maps give, with no agent running.

use std::path::Path;

use nodepulse_api::{NodePortStatus, PortStatus, Status};

use super::view::last_health_check;
use crate::{
    kernel::{Maps, pinned_attachments},
    model::{Family, Offer},
    verdict,
};

pub fn status_from_pins(pin_dir: &Path) -> anyhow::Result<Status> {
    let maps = Maps::open(pin_dir)?;
    let lease_left = maps.lease_left();
    let port = |offer: Offer| {
        let (port, answer) = (offer.port, &offer.answer);
        let traffic = maps.traffic(port);
        let answered = !lease_left.is_zero() && !maps.is_handed_back(port);
        PortStatus {
            namespace: answer.service.namespace().into(),
            name: answer.service.name().into(),
            ip_family: Family::of_port(port).into(),
            port: port.number,
            verdict: verdict::stored_verdict(&offer, answered),
            answered,
            local_endpoints: answer.local_endpoints,
            weight: answer.weight,
            health_checks: traffic.map_or(0, |traffic| traffic.count),
            last_health_check: traffic.map(last_health_check),
        }
    };
    let mut ports: Vec<_> = maps.offers().into_iter().map(port).collect();
    ports.sort_by(|a, b| (&a.namespace, &a.name, a.ip_family).cmp(&(&b.namespace, &b.name, b.ip_family)));
    Ok(Status {
        agent: None,
        is_starting: false,
        lease_left_seconds: Some(lease_left.as_secs_f64()),
        interfaces: pinned_attachments(pin_dir),
        ports,
        node_health_port: node_port_from_pins(&maps),
        mirrors: Vec::new(),
    })
}

fn node_port_from_pins(maps: &Maps) -> Option<NodePortStatus> {
    let stored = maps.node_port()?;
    let traffic = maps.traffic_of_number(stored.number);
    let is_answered = !maps.lease_left().is_zero() && !stored.is_handed_back;
    Some(NodePortStatus {
        port: stored.number,
        healthz: Some(stored.healthz),
        livez: Some(stored.livez),
        reason: stored.is_drained.then(|| "node drained".into()),
        why_not_in_kernel: (!is_answered).then(|| "its lease has ended".into()),
        health_checks: traffic.map_or(0, |traffic| traffic.count),
        last_health_check: traffic.map(last_health_check),
    })
}
