//! The floor under pod probes. A pod that answers with a failing status may be reporting a dependency that all pods
//! share, and still serve. So it does not leave as the last endpoint until kubelet itself would have taken it out.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Instant,
};

use crate::{
    model::Service,
    state::State,
    verdict::probes::{EndpointVeto, endpoint_veto},
};

/// What the pod probes do to a node's ready endpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vetoes {
    /// The endpoints that leave the count.
    pub removed: BTreeSet<IpAddr>,
    /// The node's last endpoint, which stays though it fails its probe with a status.
    pub spared: Option<IpAddr>,
    /// When this changes without any input.
    pub next_deadline: Option<Instant>,
}

impl Vetoes {
    pub fn new(state: &State, service: &Service, ready: &BTreeSet<IpAddr>, now: Instant) -> Self {
        let with_veto = |address: &IpAddr| Some((*address, endpoint_veto(state, service, *address, now)?));
        let mut vetoed: BTreeMap<IpAddr, EndpointVeto> = ready.iter().filter_map(with_veto).collect();
        let mut next_deadline = vetoed.values().map(|veto| veto.changes_at).min();

        let mut spared = None;
        let tolerated = vetoed.iter().filter_map(|(address, veto)| Some((veto.tolerated_until?, *address)));
        if let Some((until, tolerated_longest)) = tolerated.max()
            && vetoed.len() == ready.len()
            && now < until
        {
            vetoed.remove(&tolerated_longest);
            spared = Some(tolerated_longest);
            next_deadline = next_deadline.min(Some(until));
        }
        Self { removed: vetoed.into_keys().collect(), spared, next_deadline }
    }
}
