//! EndpointSlices.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::{IpAddr, Ipv4Addr},
};

use k8s_openapi::api::discovery::v1 as api;

use super::{
    Family, Invalid, Key, NamedPort, quoted,
    service::{parse_ip, tcp_port},
};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
const CILIUM_PLACEHOLDER: Ipv4Addr = Ipv4Addr::new(192, 192, 192, 192);
/// How many other nodes are kept of a slice without a local endpoint.
const SAMPLE_OF_NODES: usize = 8;

/// An EndpointSlice: this node's endpoints in full, and the others as a count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub key: Key,
    /// `None` if no label names a Service.
    pub service: Option<Key>,
    /// `None` for a slice of host names.
    pub family: Option<Family>,
    /// Whether it is labelled as a headless Service's, which proxies skip.
    pub headless: bool,
    /// Whether any of its ports has a number.
    pub has_port: bool,
    /// Whether it holds the made-up endpoint that Cilium gives the Services of its Ingress and Gateway.
    pub placeholder: bool,
    /// The endpoints on this node.
    pub local: Vec<Endpoint>,
    /// Its TCP ports, which are kept only if there is a local endpoint.
    pub local_ports: Vec<NamedPort>,
    /// How many ready endpoints are on other nodes.
    pub remote_ready: u32,
    /// A hash of their addresses, which shows when one has replaced another.
    #[doc(hidden)]
    pub remote_digest: u64,
    /// The other nodes that have a ready endpoint, each once. An endpoint without a node gives the empty name. Without
    /// a local endpoint, only a sample is kept.
    #[doc(hidden)]
    pub remote_nodes: Vec<Box<str>>,
    /// The API server holds it in a form that we cannot read, so nothing is known of its endpoints.
    #[doc(hidden)]
    pub unreadable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The first address, which is the only one that proxies use.
    pub address: IpAddr,
    pub ready: bool,
    pub terminating: bool,
    pub pod: Option<Key>,
}

impl Slice {
    /// Refuses what can only be a mistake in a hand-written slice.
    pub fn new(slice: &api::EndpointSlice, node_name: &str) -> Result<Self, Invalid> {
        let family = Family::named(&slice.address_type);
        if family.is_none() && slice.address_type != "FQDN" {
            let cause = format!("{} is not one of IPv4, IPv6, FQDN", quoted(&slice.address_type));
            return Err(Invalid::new("addressType", cause));
        }
        if let Some(family) = family
            && let Some(at) = slice.endpoints.iter().position(|endpoint| address_of(endpoint, family).is_none())
        {
            let text = slice.endpoints[at].addresses.first().map_or("", String::as_str);
            let cause = format!("{} is not an {} address", quoted(text), family.name());
            return Err(Invalid::new(format!("endpoints[{at}].addresses"), cause));
        }
        Self::stored(slice, node_name)
    }

    /// Reads a slice that the API server has accepted. As by kube-proxy, an endpoint without an address of the
    /// slice's family is skipped, and so is an unknown type of address.
    pub(crate) fn stored(slice: &api::EndpointSlice, node_name: &str) -> Result<Self, Invalid> {
        let (namespace, name) = Key::parts(&slice.metadata);
        let label = |name| slice.metadata.labels.as_ref()?.get(name);
        let family = Family::named(&slice.address_type);
        let service = label(SERVICE_LABEL).and_then(|service| Key::new(namespace, service).ok());
        let mut result = Self {
            family,
            headless: label(HEADLESS_LABEL).is_some(),
            // The API server lets any number through here, and kube-proxy only asks that it be set.
            has_port: slice.ports.iter().flatten().any(|port| port.port.is_some_and(|number| number != 0)),
            ..Self::empty(Key::long(namespace, name)?, service)
        };

        let Some(family) = family else { return Ok(result) };
        let mut remote_nodes = Vec::new();
        for endpoint in &slice.endpoints {
            let Some(address) = address_of(endpoint, family) else { continue };
            result.placeholder |= address == CILIUM_PLACEHOLDER;
            let ready = is_ready(endpoint);
            if endpoint.node_name.as_deref() == Some(node_name) {
                let terminating = endpoint.conditions.as_ref().and_then(|conditions| conditions.terminating);
                let pod = pod_of(endpoint, namespace);
                result.local.push(Endpoint { address, ready, terminating: terminating == Some(true), pod });
            } else if ready {
                result.remote_ready += 1;
                result.remote_digest ^= BuildHasherDefault::<DefaultHasher>::default().hash_one(address);
                remote_nodes.push(endpoint.node_name.as_deref().unwrap_or_default());
            }
        }
        if result.local.is_empty() {
            // Neighbours tend to be of one pool, which may be drained as a whole.
            let stride = remote_nodes.len().div_ceil(SAMPLE_OF_NODES).max(1);
            remote_nodes = remote_nodes.into_iter().step_by(stride).collect();
        } else {
            result.local_ports = tcp_ports(slice);
        }
        result.remote_nodes = BTreeSet::from_iter(remote_nodes).into_iter().map(Into::into).collect();
        Ok(result)
    }

    /// Stands for a slice of which only the name and the Service could be read.
    #[doc(hidden)]
    pub fn unreadable(key: Key, service: Option<Key>) -> Self {
        Self { unreadable: true, ..Self::empty(key, service) }
    }

    fn empty(key: Key, service: Option<Key>) -> Self {
        Self {
            key,
            service,
            family: None,
            headless: false,
            has_port: false,
            placeholder: false,
            local: Vec::new(),
            local_ports: Vec::new(),
            remote_ready: 0,
            remote_digest: 0,
            remote_nodes: Vec::new(),
            unreadable: false,
        }
    }
}

/// As Kubernetes defines it, an endpoint is ready unless it says that it is not.
pub(super) fn is_ready(endpoint: &api::Endpoint) -> bool {
    endpoint.conditions.as_ref().is_none_or(|conditions| conditions.ready != Some(false))
}

fn address_of(endpoint: &api::Endpoint, family: Family) -> Option<IpAddr> {
    parse_ip(endpoint.addresses.first()?).filter(|ip| Family::of(*ip) == family)
}

pub(super) fn tcp_ports(slice: &api::EndpointSlice) -> Vec<NamedPort> {
    slice.ports.iter().flatten().filter_map(|port| tcp_port(&port.name, &port.protocol, port.port)).collect()
}

/// The Pod that an endpoint names, taken to be in the slice's own namespace.
pub(super) fn pod_of(endpoint: &api::Endpoint, namespace: &str) -> Option<Key> {
    let target = endpoint.target_ref.as_ref().filter(|target| target.kind.as_deref() == Some("Pod"))?;
    Key::long(namespace, target.name.as_ref()?).ok()
}
