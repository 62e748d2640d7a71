//! Health ports whose number also carries other traffic, which must never be captured.

use std::net::IpAddr;

use crate::{
    model::{Key, Problem, Service},
    state::State,
};

/// The other Service's use of a health port's number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Conflict {
    NodePort(Key),
    /// One of its ports, at an address that the health port would be answered at.
    Port(Key),
    HealthPort(Key),
}

impl Conflict {
    pub(super) fn find(state: &State, service: &Service, number: u16) -> Option<Self> {
        let answered_at = |ip: &IpAddr| {
            service.exposure.ingress.contains(ip) || state.served.as_ref().is_some_and(|served| served.contains(ip))
        };
        let claimants = state.objects.claimants(number);
        let owner = claimants.iter().find(|other| other.health_port == Ok(number) && other.key < service.key);
        if let Some(owner) = owner {
            return Some(Self::HealthPort(owner.key.clone()));
        }
        claimants.into_iter().find_map(|Service { key, exposure, .. }| {
            if exposure.node_ports.contains(&number) {
                return Some(Self::NodePort(key.clone()));
            }
            let shares_address = exposure.ingress.iter().chain(&exposure.external).any(answered_at);
            (exposure.ports.contains(&number) && shares_address).then(|| Self::Port(key.clone()))
        })
    }

    /// What a user is told, where the port is answered by a listener alone or not at all.
    pub(super) fn problem(&self, number: u16, has_listener: bool) -> Problem {
        let cause = match self {
            Self::NodePort(key) => format!("a nodePort of {key}"),
            Self::Port(key) => format!("a port of {key}, at the same address"),
            Self::HealthPort(key) => format!("the health port of {key}"),
        };
        let place = if has_listener { " from the kernel" } else { "" };
        Problem {
            reason: "PortConflict",
            message: format!("health port {number} is not answered{place}: it is also {cause}"),
        }
    }
}
