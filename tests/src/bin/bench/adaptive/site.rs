//! Three nodes with a pod each, behind HAProxy.

use std::net::SocketAddr;

use nodepulse_lab::{Agent, Lab, Node, Pod, Process, eventually, haproxy, nginx, objects::*, tls_directives};

/// The mean time of a request on a node at full speed.
pub const SERVICE_MS: u64 = 25;
/// Requests a second that such a node's four workers can serve. A timer fires about a millisecond late.
pub const CAPACITY: f64 = 4e3 / (SERVICE_MS + 1) as f64;

const HEALTH_PORT: u16 = 30000;
const TLS_PORT: u16 = 8443;

#[derive(Clone, Copy, PartialEq)]
pub enum Balancing {
    Static,
    LeastConnections,
    Adaptive,
}

pub struct Site {
    pub frontend: SocketAddr,
    pub balancing: Balancing,
    statistics: SocketAddr,
    _haproxy: Process,
    backends: [Backend; 3],
}

struct Backend {
    _running: (Agent, Process, Option<Process>),
    pod: Pod,
    node: Node,
}

impl Backend {
    fn start(lab: &Lab, is_tls: bool) -> Self {
        let node = lab.node();
        let pod = node.pod();
        let terminator = is_tls.then(|| {
            let tls = tls_directives(&pod.host);
            let to_workers = "location / { proxy_pass http://127.0.0.1:8080; }";
            nginx(&pod.host, &format!("server {{ listen {TLS_PORT} ssl; {tls} {to_workers} }}"))
        });
        let web =
            service("web", HEALTH_PORT).annotated("weight-per-endpoint", "100").annotated("adaptive-weight", "true");
        node.set_manifests(&[
            web.annotated("latency-target", &format!("{}ms", SERVICE_MS * 3 / 2)),
            pod_object("web", &pod, &[container("app")]),
            slice("web", "web", &[endpoint(pod.v4)]).with("ports.0.port", if is_tls { TLS_PORT } else { 8080 }),
        ]);
        let agent = node.agent("--enable-adaptive-weights --agent-check-addr :10292");
        Self { _running: (agent, pod.workload(""), terminator), pod, node }
    }
}

impl Site {
    /// HAProxy listens on the load balancer's loopback, at `port` and the next one.
    pub fn start(lab: &Lab, port: u16, balancing: Balancing, is_tls: bool) -> Self {
        let backends = [(); 3].map(|()| Backend::start(lab, is_tls));
        let [frontend, statistics] = [port, port + 1].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let server = |Backend { pod, node, .. }: &Backend| {
            let port = if is_tls { format!("{TLS_PORT} ssl verify none") } else { "8080".into() };
            let agent_check = if balancing == Balancing::Adaptive { "agent-check" } else { "" };
            format!(" server n{} {}:{port} {agent_check} agent-addr {}\n", node.index, pod.v4, node.v4(0).ip())
        };
        let algorithm = if balancing == Balancing::LeastConnections { "leastconn" } else { "roundrobin" };
        let config = format!(
            "global\n nbthread 1\ndefaults\n mode tcp\n timeout connect 5s\n timeout client 5s\n timeout server 5s\n\
             listen stats\n mode http\n bind {statistics}\n stats enable\n stats uri /\n\
             listen nodes\n bind {frontend}\n balance {algorithm}\n \
             default-server weight 100 agent-port 10292 agent-inter 2s agent-send \"default/web 100;\"\n{}",
            backends.each_ref().map(server).concat()
        );
        let site = Self { frontend, balancing, statistics, _haproxy: haproxy(&lab.lb, &config), backends };
        eventually("HAProxy listens", true, || lab.lb.get(statistics, "/;csv").is_ok());
        for node in 0..3 {
            site.ask(node, &format!("time/{SERVICE_MS}"));
        }
        site
    }

    /// Asks a node's workers for `/work/PATH`. The meter leaves that out, as it comes from the node itself.
    pub fn ask(&self, node: usize, path: &str) -> String {
        let Backend { node, pod, .. } = &self.backends[node];
        node.host.get((pod.v4, 8080).into(), &format!("/work/{path}")).expect("the workload").body
    }

    /// For each node, the seconds for which a worker has been busy.
    pub fn busy(&self) -> [f64; 3] {
        [0, 1, 2].map(|node| self.ask(node, "busy").parse().expect("a time"))
    }

    /// For each node, the connections that HAProxy has sent there.
    pub fn connections(&self) -> [f64; 3] {
        let table = self.backends[0].node.lb.get(self.statistics, "/;csv").expect("HAProxy's statistics").body;
        let column = table.split(',').position(|title| title == "stot").expect("a column of totals");
        self.backends.each_ref().map(|backend| {
            let row = table.lines().find(|row| row.starts_with(&format!("nodes,n{},", backend.node.index)));
            row.and_then(|row| row.split(',').nth(column)?.parse().ok()).expect("a server's total")
        })
    }
}
