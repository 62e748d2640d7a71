//! HAProxy, with the same settings for both sides.

use std::{net::SocketAddr, time::Duration};

use crate::{
    Host, Lab, Process, haproxy,
    kubernetes::{HEALTH_PORT, NODE_PORT, Worker},
    peers::{HAPROXY_STATS, servers_up},
};

pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How many checks in a row must fail before a node is taken out.
pub(super) const FALL: u32 = 2;

/// One of the two ways to the nodes that are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    /// kube-proxy answers the health checks.
    ProxyAlone,
    /// The agent answers the health checks, beside kube-proxy.
    WithAgent,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::ProxyAlone, Self::WithAgent];

    /// Where this side's clients connect, on the load balancer's host.
    pub fn frontend(self) -> SocketAddr {
        ([127, 0, 0, 1], 8000 + self as u16).into()
    }

    /// The first three bytes of the addresses on this side's link to a node.
    fn subnet(self, worker: &Worker) -> String {
        format!("198.18.{}", if self == Self::ProxyAlone { 100 + worker.index } else { worker.index })
    }
}

pub(super) struct Balancer {
    host: Host,
    haproxy: Process,
}

impl Balancer {
    /// Gives each node its second link, and starts HAProxy.
    pub fn start(lab: &Lab, workers: &[Worker]) -> Self {
        for worker in workers {
            let far = format!("alone{}", worker.index);
            let subnet = Side::ProxyAlone.subnet(worker);
            lab.lb.sh(&format!("ip link add {far} up type veth peer name eth1 netns {}", worker.host.path()));
            lab.lb.sh(&format!("ip address add {subnet}.1/24 dev {far}"));
            worker.host.sh(&format!("ip address add {subnet}.2/24 dev eth1"));
            worker.host.sh("ip link set eth1 up");
        }
        // No retries, which would hide a wrong answer.
        let mut config = format!(
            "global\n maxconn 2000\n nbthread 1\n log stdout format iso local0\n\
             defaults\n mode tcp\n retries 0\n balance roundrobin\n option httpchk GET /healthz\n\
              log global\n option tcplog\n option dontlog-normal\n option log-health-checks\n\
              timeout connect 900ms\n timeout check 2s\n timeout client 2s\n timeout server 2s\n\
              default-server check port {HEALTH_PORT} inter {}ms fall {FALL} rise 2\n\
             {HAPROXY_STATS}",
            CHECK_INTERVAL.as_millis()
        );
        for side in Side::BOTH {
            config += &format!("listen {side:?}\n bind {}\n", side.frontend());
            for worker in workers {
                // With a range of its own, HAProxy uses a port again only after all others. For two minutes after a
                // connection has timed out, conntrack sends any from the same port to the same pod, gone or not.
                let name = &worker.name;
                let subnet = side.subnet(worker);
                config += &format!(" server {name} {subnet}.2:{NODE_PORT} source {subnet}.1:10000-65000\n");
            }
        }
        Self { host: lab.lb.clone(), haproxy: haproxy(&lab.lb, &config) }
    }

    /// Every request that has failed so far, and every change in a check's result. A line starts with its time.
    pub fn log(&self) -> String {
        self.haproxy.log()
    }

    /// The nodes that a side sends requests to.
    pub fn nodes_up(&self, side: Side) -> Vec<String> {
        servers_up(&self.host).remove(&format!("{side:?}")).unwrap_or_default()
    }
}
