//! One HAProxy, with a frontend and a source address for each load balancer of each case.

use std::net::SocketAddr;

use super::{Case, Timing};
use crate::{
    Host, Process, haproxy,
    kubernetes::Worker,
    peers::{HAPROXY_STATS, servers_up},
};

pub(super) struct Balancers {
    host: Host,
    _haproxy: Process,
    /// The index of each balancer's case, and where its clients connect.
    pub frontends: Vec<(usize, SocketAddr)>,
}

/// The node port and the health port of the case with this index.
pub(super) fn ports(case: usize) -> (u16, u16) {
    (31100 + case as u16, 32100 + case as u16)
}

impl Balancers {
    pub fn start(host: &Host, workers: &[Worker], cases: &[Case]) -> Self {
        // No retries, which would hide a request that is lost.
        let mut config = format!(
            "global\n maxconn 4000\n nbthread 1\n\
             defaults\n mode tcp\n retries 0\n balance roundrobin\n option httpchk GET /healthz\n\
              timeout connect 5s\n timeout check 5s\n timeout client 9s\n timeout server 9s\n{HAPROXY_STATS}"
        );
        let mut frontends = Vec::new();
        let all = cases.iter().enumerate().flat_map(|(at, case)| case.balancers.iter().map(move |timing| (at, timing)));
        for (number, (case, Timing { interval, threshold })) in (10..).zip(all) {
            let (frontend, source) = (SocketAddr::from(([127, 0, 0, 1], 8000 + number)), format!("198.18.0.{number}"));
            let ((node_port, health_port), millis) = (ports(case), interval.as_millis());
            host.sh(&format!("ip address add {source}/32 dev lo"));
            config += &format!("listen balancer{number}\n bind {frontend}\n");
            for worker in workers {
                // With a range of its own, HAProxy uses a port again only once conntrack has forgotten it.
                config += &format!(
                    " server {} {} source {source}:10000-65000 check port {health_port} inter {millis}ms \
                     fall {threshold} rise {threshold}\n",
                    worker.name,
                    worker.v4(node_port),
                );
            }
            frontends.push((case, frontend));
        }
        Self { host: host.clone(), _haproxy: haproxy(host, &config), frontends }
    }

    /// How many of the balancers send requests to these nodes and no others.
    pub fn using_exactly(&self, nodes: &[&str]) -> usize {
        servers_up(&self.host).values().filter(|up| **up == nodes).count()
    }
}
