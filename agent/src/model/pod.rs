//! Pods, with the addresses that they own and the probes that they declare.

use std::{
    net::{IpAddr, Ipv6Addr},
    time::SystemTime,
};

use k8s_openapi::api::core::v1 as api;

use super::{Invalid, Key, Probe, ProbeKind, service::parse_ip};

/// The one metadata service that is not at a link-local address.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub key: Key,
    pub uid: Box<str>,
    /// The addresses that it owns, the primary one first. A hostNetwork pod owns none, nor does a finished one.
    pub addresses: Vec<IpAddr>,
    /// Its containers, with those init containers that run as sidecars.
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub name: Box<str>,
    pub running: bool,
    pub running_since: Option<SystemTime>,
    /// Whether it is past its startup probe, if kubelet has reported that.
    pub started: Option<bool>,
    /// In the order of [`ProbeKind::ALL`].
    probes: [Option<Probe>; 3],
}

impl Container {
    pub fn probe(&self, kind: ProbeKind) -> Option<&Probe> {
        self.probes[kind as usize].as_ref()
    }
}

/// Whether an address could be a pod's at all. No other is ever dialled or tapped, whatever an object says.
fn could_be_a_pods(ip: IpAddr) -> bool {
    let special = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
        // `to_ipv4` takes the mapped and the compatible forms.
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.to_ipv4().is_some() || ip == EC2_METADATA,
    };
    !(special || ip.is_loopback() || ip.is_multicast())
}

impl TryFrom<&api::Pod> for Pod {
    type Error = Invalid;

    fn try_from(pod: &api::Pod) -> Result<Self, Invalid> {
        let (no_spec, no_status) = (api::PodSpec::default(), api::PodStatus::default());
        let (spec, status) = (pod.spec.as_ref().unwrap_or(&no_spec), pod.status.as_ref().unwrap_or(&no_status));

        // A finished pod keeps its addresses in its status, while another pod may have them by now.
        let finished = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let mut addresses = Vec::new();
        if !finished && spec.host_network != Some(true) {
            let listed = status.pod_ip.iter().chain(status.pod_ips.iter().flatten().map(|entry| &entry.ip));
            addresses.extend(listed.filter_map(|ip| parse_ip(ip)).filter(|ip| could_be_a_pods(*ip)));
            addresses.dedup();
        }

        let is_sidecar = |container: &&api::Container| container.restart_policy.as_deref() == Some("Always");
        let containers = spec.init_containers.iter().flatten().filter(is_sidecar).chain(&spec.containers);
        Ok(Self {
            key: Key::of(&pod.metadata)?,
            uid: pod.metadata.uid.as_deref().unwrap_or_default().into(),
            addresses,
            containers: containers.map(|spec| container(spec, status)).collect(),
        })
    }
}

fn container(spec: &api::Container, pod: &api::PodStatus) -> Container {
    let statuses = || pod.container_statuses.iter().chain(&pod.init_container_statuses).flatten();
    let status = statuses().find(|status| status.name == spec.name);
    let running = status.and_then(|status| status.state.as_ref()?.running.as_ref());
    Container {
        name: spec.name.as_str().into(),
        // A hand-written Pod says nothing of its containers.
        running: running.is_some() || statuses().next().is_none(),
        running_since: running.and_then(|running| Some(running.started_at.as_ref()?.0.into())),
        started: status.and_then(|status| status.started),
        probes: [&spec.readiness_probe, &spec.liveness_probe, &spec.startup_probe]
            .map(|probe| probe.as_ref().map(|probe| Probe::new(probe, spec))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owned(ip: &str, spec: serde_json::Value, phase: &str) -> usize {
        let pod = json!({ "metadata": { "name": "a" }, "spec": spec, "status": { "podIP": ip, "phase": phase } });
        Pod::try_from(&serde_json::from_value::<api::Pod>(pod).unwrap()).unwrap().addresses.len()
    }

    #[test]
    fn a_pod_owns_no_name_and_no_special_address() {
        let special = "localhost 127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 169.254.169.254 169.254.0.1 224.0.0.1 \
                       255.255.255.255 127.000.000.001 :: ::1 fe80::1 ff02::1 ::ffff:127.0.0.1 \
                       ::ffff:169.254.169.254 ::127.0.0.1 fd00:ec2::254";
        for ip in special.split_whitespace() {
            assert_eq!(owned(ip, json!({ "containers": [] }), "Running"), 0, "{ip}");
        }
        for ip in ["10.244.0.5", "100.64.0.1", "240.0.0.9", "fd00::5", "2001:db8::1"] {
            assert_eq!(owned(ip, json!({ "containers": [] }), "Running"), 1, "{ip}");
        }
    }

    #[test]
    fn host_network_and_finished_pods_own_nothing() {
        assert_eq!(owned("10.0.0.5", json!({ "containers": [], "hostNetwork": true }), "Running"), 0);
        assert_eq!(owned("10.0.0.5", json!({ "containers": [] }), "Succeeded"), 0);
    }
}
