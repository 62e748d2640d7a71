//! Health ports whose number also carries other traffic, which must never be captured.

use std::{fmt, net::IpAddr};

use crate::{
    model::{Key, Service},
    state::State,
};

/// Another use of a health port's number, and the Service that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Conflict {
    NodePort(Key),
    /// A Service port, at an address that the health port would be answered at.
    Port(Key),
    HealthPort(Key),
}

impl Conflict {
    pub(super) fn find(state: &State, service: &Service, number: u16) -> Option<Self> {
        let answered_at = |ip: &IpAddr| {
            service.exposure.ingress.contains(ip) || state.addresses.served().is_some_and(|served| served.contains(ip))
        };
        Self::among(state, number, |owner| *owner != service.key, answered_at)
    }

    /// The node-level port gives way to every Service.
    pub(super) fn with_node_port(state: &State, number: u16, answered_at: impl Fn(&IpAddr) -> bool) -> Option<Self> {
        Self::among(state, number, |_| true, answered_at)
    }

    /// Another use of `number`. A health port is one if its owner `is_other`.
    fn among(
        state: &State,
        number: u16,
        is_other: impl Fn(&Key) -> bool,
        answered_at: impl Fn(&IpAddr) -> bool,
    ) -> Option<Self> {
        if let Some(owner) = state.objects.health_port_owner(number).filter(|owner| is_other(owner)) {
            return Some(Self::HealthPort(owner.clone()));
        }
        state.objects.claimants(number).into_iter().find_map(|Service { key, exposure, .. }| {
            if exposure.node_ports.contains(&number) {
                return Some(Self::NodePort(key.clone()));
            }
            let shares_address = exposure.ingress.iter().chain(&exposure.external).any(&answered_at);
            (exposure.ports.contains(&number) && shares_address).then(|| Self::Port(key.clone()))
        })
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodePort(key) => write!(f, "a nodePort of {key}"),
            Self::Port(key) => write!(f, "a port of {key}, at the same address"),
            Self::HealthPort(key) => write!(f, "the health port of {key}"),
        }
    }
}
