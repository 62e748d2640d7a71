//! A shop written in Python, as production, as a shadow and as a control.

use std::net::SocketAddr;

use serde_json::Value;

use crate::{
    Node, Pod, Process,
    client::Connection,
    objects::{Edit, backing, cluster_ip},
};

/// The Services `web`, `shadow` and `control`, each with one pod of `shop.py`.
pub struct Shops {
    pub servers: [Process; 3],
    pub pods: [Pod; 3],
}

impl Pod {
    /// Starts `shop.py` with its seed, and any regressions.
    #[doc(hidden)]
    pub fn shop(&self, arguments: &str) -> Process {
        let mut python = self.host.command("/usr/bin/python3");
        let process = self.host.spawn("shop", python.args(["-c", include_str!("shop.py")]).args(arguments.split(' ')));
        process.await_log("listening");
        process
    }
}

impl Shops {
    const NAMES: [&str; 3] = ["web", "shadow", "control"];

    /// The shadow has these regressions.
    pub fn start(node: &Node, regressions: &str) -> Self {
        let pods = [(); 3].map(|()| node.pod());
        let servers = [pods[0].shop("1"), pods[1].shop(&format!("2 {regressions}")), pods[2].shop("3")];
        Self { servers, pods }
    }

    /// The Service `web`, all of whose requests are compared to this depth.
    pub fn compared(depth: &str) -> Value {
        let mirrored = cluster_ip("web").annotated("mirror-to", "shadow:80").annotated("mirror-percent", "100");
        mirrored.annotated("mirror-compare", depth)
    }

    /// The Service `web` as it is given, the other two, and all Pods and slices.
    pub fn objects(&self, web: Value) -> Vec<Value> {
        let backings = Self::NAMES.iter().zip(&self.pods).flat_map(|(name, pod)| backing(name, pod));
        [web, cluster_ip("shadow"), cluster_ip("control")].into_iter().chain(backings).collect()
    }

    pub fn production(&self) -> SocketAddr {
        (self.pods[0].v4, 8080).into()
    }

    /// Sends one customer's requests to production, from the calling thread's host.
    pub fn visit(&self, customer: usize) {
        let mut connection = Connection::open(self.production());
        for path in [&format!("/orders/{customer}"), "/catalogue", "/search", "/admin"] {
            connection.status(format!("GET {path}?customer={customer} HTTP/1.1\r\nHost: shop\r\n\r\n").as_bytes());
        }
        connection.status(format!("POST /orders HTTP/1.1\r\nContent-Length: 6\r\n\r\n{customer:06}").as_bytes());
    }
}
