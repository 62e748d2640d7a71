//! Listening on the health ports, in standalone mode.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use socket2::{Domain, Socket, Type};
use tokio::{net::TcpListener, task::AbortHandle};
use tracing::{info, warn};

use super::HealthServer;
use crate::{
    http,
    model::{Family, Port},
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Listeners {
    server: HealthServer,
    tasks: HashMap<Port, Vec<(IpAddr, AbortHandle)>>,
}

impl Listeners {
    pub fn new(server: HealthServer) -> Self {
        Self { server, tasks: HashMap::new() }
    }

    /// Listens on a port at these addresses, or at all if `None`, and no others.
    pub fn open(&mut self, port: Port, addresses: Option<Vec<IpAddr>>) {
        let family = Family::of_port(port);
        let any = if family == Family::V4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let mut addresses = addresses.unwrap_or_else(|| vec![any]);
        addresses.retain(|ip| Family::of(*ip) == family);

        let tasks = self.tasks.entry(port).or_default();
        tasks.extract_if(.., |(ip, _)| !addresses.contains(ip)).for_each(|(_, task)| task.abort());
        for ip in addresses {
            if !tasks.iter().any(|(listening, _)| *listening == ip) {
                let address = SocketAddr::new(ip, port.number);
                // The first attempt is made here, so that the port is open by the time that the agent is ready.
                let task = run(listen(address, true), address, port, self.server.clone());
                tasks.push((ip, tokio::spawn(task).abort_handle()));
            }
        }
    }

    pub fn close(&mut self, port: Port) {
        self.tasks.remove(&port).into_iter().flatten().for_each(|(_, task)| task.abort());
    }
}

async fn run(mut attempt: io::Result<TcpListener>, address: SocketAddr, port: Port, server: HealthServer) {
    let mut complained = false;
    let listener = loop {
        match attempt {
            Ok(listener) => break listener,
            Err(error) if !std::mem::replace(&mut complained, true) => {
                warn!(%address, %error, "cannot listen; retrying quietly (beside a proxy, use --mode beside-proxy)");
            }
            Err(_) => {}
        }
        tokio::time::sleep(RETRY).await;
        attempt = listen(address, true);
    };
    if complained {
        info!(%address, "listening");
    }
    loop {
        let (stream, peer) = http::accept(&listener).await;
        server.serve(stream, Vec::new(), port, peer.ip());
    }
}

/// A listener. Unless it is for `one_family`, one at `[::]` takes IPv4 too.
pub fn listen(address: SocketAddr, one_family: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(one_family)?;
        // A load-balancer IP has a route here, but is no address of the node.
        socket.set_freebind_v6(one_family)?;
    }
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}
