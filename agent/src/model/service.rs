//! Services.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as api;

use super::{Entrance, Family, Invalid, Key, NamedPort, annotations::ServiceOptions, quoted};

const OTHER_PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub key: Key,
    pub uid: Box<str>,
    pub families: Vec<Family>,
    /// Whether it has no cluster IP, so that no proxy carries its traffic.
    pub headless: bool,
    /// Whether its `externalTrafficPolicy` is `Local`.
    pub local_policy: bool,
    /// The health port, or why there is none.
    pub health_port: Result<u16, &'static str>,
    /// Its TCP ports.
    pub ports: Vec<NamedPort>,
    pub exposure: Exposure,
    pub options: ServiceOptions,
}

/// Where a Service takes TCP traffic from outside, which a health port must stay clear of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    pub node_ports: Vec<u16>,
    /// The ports served at `ingress` and `external`.
    pub ports: Vec<u16>,
    /// The load balancer's IPs, from the Service's status.
    pub ingress: Vec<IpAddr>,
    /// `spec.externalIPs`.
    pub external: Vec<IpAddr>,
}

impl Service {
    /// Whether load balancers may send its traffic to any node, and so go by the node-level port.
    pub(crate) fn is_balanced_over_all_nodes(&self) -> bool {
        let Exposure { node_ports, ingress, external, .. } = &self.exposure;
        let is_exposed = !(node_ports.is_empty() && ingress.is_empty() && external.is_empty());
        is_exposed && !self.local_policy
    }

    /// Where its TCP connections from outside arrive, in one family.
    pub(crate) fn entrances(&self, family: Family) -> impl Iterator<Item = Entrance> {
        let Exposure { node_ports, ports, ingress, external } = &self.exposure;
        let at = move |address, number: &u16| Entrance { address, port: family.port(*number) };
        let addresses = ingress.iter().chain(external).filter(move |ip| Family::of(**ip) == family);
        let at_addresses = addresses.flat_map(move |ip| ports.iter().map(move |number| at(Some(*ip), number)));
        node_ports.iter().map(move |number| at(None, number)).chain(at_addresses)
    }

    /// Every port number that this Service has a use for on a node.
    pub fn claims(&self) -> impl Iterator<Item = u16> {
        self.health_port.into_iter().chain(self.exposure.node_ports.iter().chain(&self.exposure.ports).copied())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ServiceType {
    #[default]
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

impl ServiceType {
    const NAMES: &[(&str, Self)] = &[
        ("ClusterIP", Self::ClusterIp),
        ("NodePort", Self::NodePort),
        ("LoadBalancer", Self::LoadBalancer),
        ("ExternalName", Self::ExternalName),
    ];
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum TrafficPolicy {
    #[default]
    Cluster,
    Local,
}

impl TrafficPolicy {
    const NAMES: &[(&str, Self)] = &[("Cluster", Self::Cluster), ("Local", Self::Local)];
}

impl TryFrom<&api::Service> for Service {
    type Error = Invalid;

    fn try_from(service: &api::Service) -> Result<Self, Invalid> {
        let (namespace, name) = Key::parts(&service.metadata);
        let key = Key::new(namespace, name)?;
        let no_spec = api::ServiceSpec::default();
        let spec = service.spec.as_ref().unwrap_or(&no_spec);

        let kind = one_of("spec.type", &spec.type_, ServiceType::NAMES)?;
        let policy = one_of("spec.externalTrafficPolicy", &spec.external_traffic_policy, TrafficPolicy::NAMES)?;
        let headless = kind == ServiceType::ExternalName || spec.cluster_ip.as_deref() == Some("None");
        let number = port_number("spec.healthCheckNodePort", spec.health_check_node_port)?;
        let labelled = |label| service.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(label));
        let health_port = if kind != ServiceType::LoadBalancer {
            Err("its type is not LoadBalancer")
        } else if policy != TrafficPolicy::Local {
            Err("its externalTrafficPolicy is not Local")
        } else if headless {
            Err("it has no cluster IP")
        } else if labelled(OTHER_PROXY_LABEL) {
            Err("its service-proxy-name label gives it to another proxy")
        } else {
            number.ok_or("its healthCheckNodePort is not set")
        };

        let declared = spec.ports.iter().flatten();
        let ports: Vec<_> = declared.filter_map(|port| tcp_port(&port.name, &port.protocol, Some(port.port))).collect();
        Ok(Self {
            key,
            uid: service.metadata.uid.as_deref().unwrap_or_default().into(),
            families: if kind == ServiceType::ExternalName { Vec::new() } else { families(spec)? },
            headless,
            local_policy: policy == TrafficPolicy::Local,
            health_port,
            exposure: exposure(service, spec)?,
            options: ServiceOptions::read(&service.metadata, &ports),
            ports,
        })
    }
}

/// The families of the cluster IPs. A hand-written Service has none yet, and gets those that it would be given.
fn families(spec: &api::ServiceSpec) -> Result<Vec<Family>, Invalid> {
    let mut families = Vec::new();
    for ip in spec.cluster_ip.iter().chain(spec.cluster_ips.iter().flatten()) {
        if !matches!(ip.as_str(), "" | "None") {
            let not_ip = || Invalid::new("spec.clusterIP", format!("{} is not an IP address", quoted(ip)));
            families.push(Family::of(parse_ip(ip).ok_or_else(not_ip)?));
        }
    }
    for name in spec.ip_families.iter().flatten() {
        let unknown = || Invalid::new("spec.ipFamilies", format!("{} is not IPv4 or IPv6", quoted(name)));
        families.push(Family::named(name).ok_or_else(unknown)?);
    }
    if families.is_empty() {
        let dual = spec.ip_family_policy.as_deref().is_some_and(|policy| policy.ends_with("DualStack"));
        families = if dual { Family::ALL.into() } else { vec![Family::V4] };
    }
    families.sort();
    families.dedup();
    Ok(families)
}

fn exposure(service: &api::Service, spec: &api::ServiceSpec) -> Result<Exposure, Invalid> {
    let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
    let ingress = balancer.iter().flat_map(|balancer| balancer.ingress.iter().flatten());
    let mut exposure = Exposure {
        ingress: ingress.filter_map(|ingress| parse_ip(ingress.ip.as_ref()?)).collect(),
        external: spec.external_ips.iter().flatten().filter_map(|ip| parse_ip(ip)).collect(),
        ..Exposure::default()
    };
    let has_addresses = !exposure.ingress.is_empty() || !exposure.external.is_empty();
    for (at, port) in spec.ports.iter().flatten().enumerate() {
        let node_port = port_number(&format!("spec.ports[{at}].nodePort"), port.node_port)?;
        let number = port_number(&format!("spec.ports[{at}].port"), Some(port.port))?;
        if is_tcp(&port.protocol) {
            exposure.node_ports.extend(node_port);
            exposure.ports.extend(number.filter(|_| has_addresses));
        }
    }
    Ok(exposure)
}

/// Reads a field that takes one of a few `names`, and has its default if it is absent or empty.
fn one_of<T: Copy + Default>(field: &str, value: &Option<String>, names: &[(&str, T)]) -> Result<T, Invalid> {
    let Some(value) = value.as_deref().filter(|value| !value.is_empty()) else { return Ok(T::default()) };
    names.iter().find(|(name, _)| *name == value).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = names.iter().map(|(name, _)| *name).collect();
        Invalid::new(field, format!("{} is not one of {}", quoted(value), names.join(", ")))
    })
}

/// A port number, where 0 means none.
fn port_number(field: &str, number: Option<i32>) -> Result<Option<u16>, Invalid> {
    let Some(number) = number.filter(|number| *number != 0) else { return Ok(None) };
    u16::try_from(number).map(Some).map_err(|_| Invalid::new(field, format!("{number} is not a port from 1 to 65535")))
}

pub(super) fn tcp_port(name: &Option<String>, protocol: &Option<String>, number: Option<i32>) -> Option<NamedPort> {
    let number = port_number("", number).ok().flatten().filter(|_| is_tcp(protocol))?;
    Some(NamedPort { name: name.as_deref().unwrap_or_default().into(), number })
}

fn is_tcp(protocol: &Option<String>) -> bool {
    protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
}

/// Reads an address as Kubernetes does: IPv4 may have leading zeros, or be mapped into IPv6.
pub(super) fn parse_ip(text: &str) -> Option<IpAddr> {
    let with_zeros = || {
        let octet = |part: &str| part.parse().ok().filter(|_| part.bytes().all(|byte| byte.is_ascii_digit()));
        let octets: Vec<u8> = text.split('.').map(octet).collect::<Option<_>>()?;
        Some(IpAddr::from(<[u8; 4]>::try_from(octets).ok()?))
    };
    text.parse().ok().or_else(with_zeros).map(|ip: IpAddr| ip.to_canonical())
}
