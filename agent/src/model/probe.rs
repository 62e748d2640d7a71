//! The probes that containers declare, and our runs of them.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use k8s_openapi::{api::core::v1 as api, apimachinery::pkg::util::intstr::IntOrString};

use super::{Key, quoted};

/// A probe can declare centuries, which no clock could add.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ProbeKind {
    Readiness,
    Liveness,
    Startup,
}

impl ProbeKind {
    pub const ALL: [Self; 3] = [Self::Readiness, Self::Liveness, Self::Startup];

    pub fn name(self) -> &'static str {
        match self {
            Self::Readiness => "readiness",
            Self::Liveness => "liveness",
            Self::Startup => "startup",
        }
    }

    /// The last segment of the admin route that reports a probe of this kind.
    pub fn route(self) -> &'static str {
        match self {
            Self::Readiness => "readyz",
            Self::Liveness => "livez",
            Self::Startup => "startupz",
        }
    }
}

/// A probe as a container declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// What to do, or why it is not run.
    pub action: Result<ProbeAction, String>,
    pub initial_delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    /// How many attempts in a row must fail for the probe to fail.
    pub failures: u32,
    /// How many attempts in a row must pass for the probe to pass.
    pub successes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeAction {
    Http(HttpGet),
    Tcp { port: u16 },
    Grpc { port: u16, service: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpGet {
    pub tls: bool,
    pub port: u16,
    /// Starts with a slash, and may hold a query.
    pub path: String,
    pub headers: Vec<(String, String)>,
}

impl Probe {
    pub(super) fn new(probe: &api::Probe, container: &api::Container) -> Self {
        let positive = |number: Option<i32>, default| {
            number.and_then(|number| u32::try_from(number).ok()).filter(|number| *number > 0).unwrap_or(default)
        };
        let seconds = |number, default| Duration::from_secs(positive(number, default).into());
        Self {
            action: action(probe, container),
            initial_delay: seconds(probe.initial_delay_seconds, 0),
            period: seconds(probe.period_seconds, 10),
            timeout: seconds(probe.timeout_seconds, 1),
            failures: positive(probe.failure_threshold, 3),
            successes: positive(probe.success_threshold, 1),
        }
    }

    /// The longest that kubelet takes to find this probe failing and have the EndpointSlices say so.
    pub fn kubelet_window(&self) -> Duration {
        const REPORTING: Duration = Duration::from_secs(5);
        (self.period.max(self.timeout).saturating_mul(self.failures)).min(LONGEST_WAIT) + self.timeout + REPORTING
    }

    /// How long the probe is declared to fail before that counts.
    pub(crate) fn tolerance(&self) -> Duration {
        self.period.saturating_mul(self.failures).min(LONGEST_WAIT)
    }
}

/// The number of a probe's port, which may be given by the name of one of the container's.
fn port_number(port: &IntOrString, container: &api::Container) -> Result<u16, String> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let named = container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name));
            let number = named.map(|port| port.container_port).or_else(|| name.parse().ok());
            number.ok_or_else(|| format!("the container has no port named {}", quoted(name)))?
        }
    };
    u16::try_from(number).ok().filter(|number| *number > 0).ok_or_else(|| format!("{number} is not a port"))
}

fn refuse_host(host: &Option<String>) -> Result<(), String> {
    match host.as_deref() {
        None | Some("") => Ok(()),
        Some(_) => Err("it sets `host`, and only the pod's own IP is ever dialled".into()),
    }
}

/// kubelet reads a probe's path as a URL, and replaces any scheme and host in it.
fn without_host(path: &str) -> &str {
    let mut after_slashes = ["//", "http://", "https://"].into_iter().filter_map(|start| path.strip_prefix(start));
    match after_slashes.next().filter(|rest| !rest.starts_with('/')) {
        Some(rest) => &rest[rest.find(['/', '?', '#']).unwrap_or(rest.len())..],
        None => path,
    }
}

fn action(probe: &api::Probe, container: &api::Container) -> Result<ProbeAction, String> {
    let port = |port: &IntOrString| port_number(port, container);
    if let Some(get) = &probe.http_get {
        refuse_host(&get.host)?;
        let path = without_host(get.path.as_deref().unwrap_or_default());
        let headers = get.http_headers.iter().flatten();
        Ok(ProbeAction::Http(HttpGet {
            tls: get.scheme.as_deref().is_some_and(|scheme| scheme.eq_ignore_ascii_case("https")),
            port: port(&get.port)?,
            path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
            headers: headers.map(|header| (header.name.clone(), header.value.clone())).collect(),
        }))
    } else if let Some(socket) = &probe.tcp_socket {
        refuse_host(&socket.host)?;
        Ok(ProbeAction::Tcp { port: port(&socket.port)? })
    } else if let Some(grpc) = &probe.grpc {
        Ok(ProbeAction::Grpc {
            port: port(&IntOrString::Int(grpc.port))?,
            service: grpc.service.clone().unwrap_or_default(),
        })
    } else if probe.exec.is_some() {
        Err("it is an exec probe, which only kubelet can run".into())
    } else {
        Err("it is of an unknown kind, or has a setting such as `protocol` or `mode` that the agent lacks".into())
    }
}

/// Names one declared probe of one pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProbeId {
    pub pod: Key,
    /// A pod that takes another's name inherits none of its results.
    pub uid: Box<str>,
    pub container: Box<str>,
    pub kind: ProbeKind,
}

/// A pod probe to run over and over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeJob {
    pub address: IpAddr,
    pub probe: Probe,
    pub period: Duration,
    /// When the container began to run, if its status tells.
    pub running_since: Option<SystemTime>,
}

/// Where a probe stands, once its thresholds are applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeResult {
    /// `None` until a threshold has been reached.
    pub passing: Option<bool>,
    /// What the last attempt met. It never holds a header or a body.
    pub reason: String,
    /// When the run of the container began that this result is for.
    pub running_since: Option<SystemTime>,
}

impl ProbeResult {
    /// How the `reason` starts if the agent cannot speak to the pod as kubelet does.
    pub(crate) const NOT_RUN: &str = "not run: ";

    pub(crate) fn is_not_run(&self) -> bool {
        self.passing.is_none() && self.reason.starts_with(Self::NOT_RUN)
    }
}
