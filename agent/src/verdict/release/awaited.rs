//! The reasons why a pod or the node is not released yet.

use std::{fmt, net::IpAddr, time::Duration};

use humantime::format_duration;
use nodepulse_api::{Release, ReleaseState};

use crate::model::{Entrance, Key};

/// A drained node may have thousands of Services, and a few say enough.
const MAX_LINES: usize = 20;

/// Whose health checks a port answers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Checked {
    Service(Key),
    NodeLevelPort,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    NotDrained,
    OnlyObserving,
    StillReady(Key),

    DrainWaits(Checked),
    Handover(Key),
    ProxyUnwell,
    ProxyBehind(Key),
    /// The port has not been answered for long enough to know all of its probers.
    FirstChecks(Checked),
    Prober {
        checked: Checked,
        source: IpAddr,
        told: u64,
        threshold: u32,
    },
    Connections(Key, Entrance),
    QuietPeriod(Duration),

    AgentBlind,
    UnknownPod,
    UnreadableSlice(Key),
    LeftToProxy(Checked),
    NoNodeLevelPort,
    ChangingSources(Checked),
    UnwatchedEntrances,
}

impl Awaited {
    fn state(&self) -> ReleaseState {
        match self {
            Self::NotDrained | Self::OnlyObserving | Self::StillReady(_) => ReleaseState::Serving,
            Self::DrainWaits(_)
            | Self::Handover(_)
            | Self::ProxyUnwell
            | Self::ProxyBehind(_)
            | Self::FirstChecks(_)
            | Self::Prober { .. }
            | Self::Connections(..)
            | Self::QuietPeriod(_) => ReleaseState::Waiting,
            Self::AgentBlind
            | Self::UnknownPod
            | Self::UnreadableSlice(_)
            | Self::LeftToProxy(_)
            | Self::NoNodeLevelPort
            | Self::ChangingSources(_)
            | Self::UnwatchedEntrances => ReleaseState::Unknown,
        }
    }
}

/// The state that these reasons give, and the first of them in words.
pub(crate) fn in_words(awaited: &[Awaited]) -> Release {
    let mut lines: Vec<_> = awaited.iter().take(MAX_LINES).map(ToString::to_string).collect();
    if awaited.len() > MAX_LINES {
        lines.push(format!("and {} more", awaited.len() - MAX_LINES));
    }
    Release { state: awaited.iter().map(Awaited::state).max().unwrap_or(ReleaseState::Released), awaited: lines }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(key) => key.fmt(f),
            Self::NodeLevelPort => f.write_str("the node-level port"),
        }
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotDrained => f.write_str("the node is not drained"),
            Self::OnlyObserving => f.write_str("the agent only observes, so no drain has any effect"),
            Self::StillReady(service) => write!(f, "{service}: an EndpointSlice still calls the pod ready"),
            Self::DrainWaits(checked) => write!(f, "{checked}: the drain waits until another node takes the traffic"),
            Self::Handover(service) => write!(f, "{service}: the next node is given a moment to pass its checks"),
            Self::ProxyUnwell => f.write_str("the service proxy is away or unhealthy, and its rules may be old"),
            Self::ProxyBehind(service) => write!(f, "{service}: the service proxy has not caught up"),
            Self::FirstChecks(checked) => write!(f, "{checked}: a prober may not have come by yet"),
            Self::Prober { checked, source, told, threshold } => {
                write!(f, "{checked}: {source} has been told {told} of {threshold} times")
            }
            Self::Connections(service, entrance) => write!(f, "{service}: new connections still come to {entrance}"),
            Self::QuietPeriod(length) => write!(f, "the quiet period of {} is under way", format_duration(*length)),
            Self::AgentBlind => f.write_str("the agent is not ready, or not in step with the cluster"),
            Self::UnknownPod => f.write_str("no EndpointSlice has a pod of that name on this node"),
            Self::UnreadableSlice(service) => write!(f, "{service}: an EndpointSlice cannot be read"),
            Self::LeftToProxy(checked) => {
                write!(f, "{checked}: the service proxy answers, so its probers are not seen")
            }
            Self::NoNodeLevelPort => {
                f.write_str("the drain does not reach Services with the Cluster policy: set --node-health-port")
            }
            Self::ChangingSources(checked) => write!(f, "{checked}: health checks come from ever new addresses"),
            Self::UnwatchedEntrances => f.write_str("not every node port and load-balancer IP can be watched"),
        }
    }
}
