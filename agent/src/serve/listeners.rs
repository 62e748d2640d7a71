//! Listening on the health ports, in standalone mode.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use socket2::{Domain, Socket, Type};
use tokio::{net::TcpListener, runtime::Handle, task::AbortHandle};
use tracing::{info, warn};

use super::HealthServer;
use crate::{
    descriptors, http,
    model::{Family, Port},
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Listeners {
    server: HealthServer,
    /// Where the connections are served.
    runtime: Handle,
    tasks: HashMap<Port, Vec<(IpAddr, AbortHandle)>>,
    /// How many more listeners the descriptors allow.
    room: usize,
}

/// The listeners have used up their share of the descriptors.
pub struct NoRoom;

impl Listeners {
    pub fn new(server: HealthServer, runtime: Handle) -> Self {
        Self { server, runtime, tasks: HashMap::new(), room: descriptors::for_listeners() }
    }

    /// Listens on a port at these addresses, or at all if `None`, and no others.
    pub fn open(&mut self, port: Port, addresses: Option<Vec<IpAddr>>) -> Result<(), NoRoom> {
        let any = if Family::of_port(port) == Family::V4 {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let addresses = addresses.unwrap_or_else(|| vec![any]);
        let tasks = self.tasks.entry(port).or_default();
        for (_, task) in tasks.extract_if(.., |(ip, _)| !addresses.contains(ip)) {
            task.abort();
            self.room += 1;
        }
        let _runtime = self.runtime.enter();
        for ip in addresses {
            if !tasks.iter().any(|(listening, _)| *listening == ip) {
                self.room = self.room.checked_sub(1).ok_or(NoRoom)?;
                let address = SocketAddr::new(ip, port.number);
                // The first attempt is made here, so that the port is open by the time that the agent is ready.
                let task = run(listen(address, true), address, port, self.server.clone());
                tasks.push((ip, tokio::spawn(task).abort_handle()));
            }
        }
        Ok(())
    }

    pub fn close(&mut self, port: Port) {
        for (_, task) in self.tasks.remove(&port).into_iter().flatten() {
            task.abort();
            self.room += 1;
        }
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
