//! Health ports whose number also carries other traffic, which must never be captured.

use std::net::IpAddr;

use crate::{
    model::{Problem, Service},
    state::State,
};

pub(super) fn conflict(state: &State, service: &Service, number: u16) -> Option<Problem> {
    let answered_at = |ip: &IpAddr| {
        service.exposure.ingress.contains(ip) || state.served.as_ref().is_some_and(|served| served.contains(ip))
    };
    let cause = state.objects.claimants(number).into_iter().find_map(|other| {
        let Service { key, exposure, .. } = other;
        if exposure.node_ports.contains(&number) {
            Some(format!("a nodePort of {key}"))
        } else if exposure.ports.contains(&number) && exposure.ingress.iter().chain(&exposure.external).any(answered_at)
        {
            Some(format!("a port of {key}, at the same address"))
        } else if other.health_port == Ok(number) && *key < service.key {
            Some(format!("the health port of {key}"))
        } else {
            None
        }
    })?;
    Some(Problem {
        reason: "PortConflict",
        message: format!("health port {number} is not answered: it is also {cause}"),
    })
}
