//! The endpoints that copies of requests may be sent to.

use std::net::IpAddr;

use k8s_openapi::api::discovery::v1 as api;

use super::{
    Key, NamedPort,
    service::parse_ip,
    slice::{is_ready, pod_of, tcp_ports},
};

/// A ready endpoint of a shadow Service, as its EndpointSlice has it. Anyone who may write slices can make one up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shadow {
    pub address: IpAddr,
    /// The Pod that the endpoint names, taken to be in the slice's own namespace.
    pub pod: Option<Key>,
    pub ports: Vec<NamedPort>,
}

impl Shadow {
    /// The ready endpoints of a slice.
    pub fn all_in(slice: &api::EndpointSlice) -> Vec<Self> {
        let (namespace, _) = Key::parts(&slice.metadata);
        let ports = tcp_ports(slice);
        let shadow = |endpoint: &api::Endpoint| {
            let address = parse_ip(endpoint.addresses.first().filter(|_| is_ready(endpoint))?)?;
            Some(Self { address, pod: pod_of(endpoint, namespace), ports: ports.clone() })
        };
        slice.endpoints.iter().filter_map(shadow).collect()
    }
}

/// A shadow Service's endpoints, sorted by whether a Pod vouches for their address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shadows {
    /// The endpoints whose address a Pod of the Service's namespace owns.
    pub owned: Vec<Shadow>,
    /// How many endpoints have an address that no such Pod owns.
    pub unowned: usize,
}

impl Shadows {
    pub fn add(&mut self, shadow: &Shadow, owned: bool) {
        if owned {
            self.owned.push(shadow.clone());
        } else {
            self.unowned += 1;
        }
    }
}
