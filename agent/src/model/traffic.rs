//! What has been seen of the load balancers: their health checks, and the connections that they send.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use super::Port;

/// A source whose health checks of one port the agent has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SeenProber {
    pub port: Port,
    pub source: IpAddr,
    pub first_at: Instant,
    pub last_at: Instant,
    /// `None` for a source that has shown no rhythm, such as a person's `curl`.
    pub interval: Option<Duration>,
    /// The checks in a row that have got 503.
    pub failures: u64,
}

/// Where connections from outside the cluster reach a Service on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entrance {
    /// A load-balancer IP or an external IP. `None` for a node port.
    pub address: Option<IpAddr>,
    pub port: Port,
}

impl fmt::Display for Entrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => SocketAddr::new(address, self.port.number).fmt(f),
            None => write!(f, "node port {}", self.port.number),
        }
    }
}

/// What the watch on one entrance has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntranceTraffic {
    pub watched_since: Instant,
    pub last_connection: Option<Instant>,
}
