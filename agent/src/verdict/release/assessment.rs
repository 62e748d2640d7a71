//! Holding the conditions of a release against what has been observed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use super::{Awaited, Condition, ProxyQuestion, probers::Probers};
use crate::{
    model::{Entrance, EntranceTraffic, Port, SeenProber},
    verdict::Continuity,
};

/// What has been seen of the things that some conditions ask about.
#[derive(Default)]
pub(crate) struct Observations {
    pub continuity: Continuity,
    pub probers: HashMap<Port, Vec<SeenProber>>,
    /// The entrances that are watched. `None` without kernel programs, which leaves the probers to go by.
    pub entrances: Option<BTreeMap<Entrance, EntranceTraffic>>,
    /// The questions to which the service proxy has given the count that is expected.
    pub proxy_caught_up: BTreeSet<ProxyQuestion>,
}

/// What is still awaited, which is nothing once the pod or the node is released.
///
/// The quiet period comes last. It runs from `held_at`, which this sets whenever anything else is awaited, so that a
/// request which a load balancer sent just before its last 503 still finds the pod.
pub(crate) fn assess(
    conditions: &[Condition],
    seen: &Observations,
    quiet_period: Duration,
    held_at: &mut Option<Instant>,
    now: Instant,
) -> Vec<Awaited> {
    let mut awaited = BTreeSet::new();
    let mut busy_entrances = BTreeSet::new();
    let mut quiet_since = *held_at;
    for condition in conditions {
        match condition {
            Condition::Unmet(unmet) => awaited.extend([unmet.clone()]),
            Condition::ProxyCaughtUp(question) if seen.proxy_caught_up.contains(question) => {}
            Condition::ProxyCaughtUp(question) => awaited.extend([Awaited::ProxyBehind(question.service.clone())]),
            Condition::ProbersTold { checked, port, threshold } => {
                let answered_since = seen.continuity.answered_since(*port).unwrap_or(now);
                let seen = seen.probers.get(port).map_or(&[][..], Vec::as_slice);
                awaited.extend(Probers { seen, answered_since, now }.awaited(checked, *threshold));
            }
            Condition::NoConnections(service, entrance) => {
                let Some(entrances) = &seen.entrances else { continue };
                let Some(traffic) = entrances.get(entrance) else {
                    awaited.insert(Awaited::UnwatchedEntrances);
                    continue;
                };
                if traffic.last_connection.is_some_and(|at| now < at + quiet_period) {
                    busy_entrances.insert(Awaited::Connections(service.clone(), *entrance));
                }
                // While the programs were off their hooks, they saw no connection.
                quiet_since = quiet_since.max(Some(traffic.watched_since)).max(seen.continuity.since());
            }
            Condition::QuietSince(at) => quiet_since = quiet_since.max(Some(*at)),
        }
    }

    if !awaited.is_empty() {
        *held_at = Some(now);
    }
    awaited.append(&mut busy_entrances);
    if awaited.is_empty() && quiet_since.is_some_and(|since| now < since + quiet_period) {
        awaited.insert(Awaited::QuietPeriod(quiet_period));
    }
    awaited.into_iter().collect()
}
