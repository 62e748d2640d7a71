//! Listening on the health ports, in standalone mode.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::{net::TcpListener, runtime::Handle, time::sleep};
use tracing::{info, warn};

use super::{
    HealthServer,
    socket::{listen, wildcard_address},
};
use crate::{descriptors, http, model::Port, tasks::TaskSet};

/// How often an address that could not be bound is tried again.
const BIND_RETRY: Duration = Duration::from_secs(1);

/// A listening task for each address of each health port.
pub struct Listeners {
    server: HealthServer,
    /// Where the connections are served.
    runtime: Handle,
    tasks: HashMap<Port, TaskSet<IpAddr>>,
    /// How many more listeners may be opened.
    spare_descriptors: usize,
}

/// The listeners have used up their share of the file descriptors.
#[derive(Debug, PartialEq, Eq)]
pub struct OutOfDescriptors;

impl Listeners {
    pub fn new(server: HealthServer, runtime: Handle) -> Self {
        Self { server, runtime, tasks: HashMap::new(), spare_descriptors: descriptors::for_listeners() }
    }

    /// Listens on a port at these addresses and no others. `None` stands for the wildcard address. After an error, the
    /// port is open at as many of the addresses as there were descriptors for.
    pub fn open(&mut self, port: Port, addresses: Option<Vec<IpAddr>>) -> Result<(), OutOfDescriptors> {
        let addresses = addresses.unwrap_or_else(|| vec![wildcard_address(port)]);
        let tasks = self.tasks.entry(port).or_default();
        let limit = tasks.len() + self.spare_descriptors;
        let _runtime = self.runtime.enter();
        let reconciled = tasks.reconcile_keys(&addresses, limit, |ip| {
            let address = SocketAddr::new(*ip, port.number);
            // The first attempt is made here, so that the port is open by the time that the agent is ready.
            accept_connections(listen(address, true), address, port, self.server.clone())
        });
        self.spare_descriptors = limit - tasks.len();
        if reconciled.hit_limit { Err(OutOfDescriptors) } else { Ok(()) }
    }

    /// Stops listening on a port. The connections that it has accepted are still answered.
    pub fn close(&mut self, port: Port) {
        if let Some(tasks) = self.tasks.remove(&port) {
            self.spare_descriptors += tasks.len();
        }
    }
}

async fn accept_connections(
    first_attempt: io::Result<TcpListener>,
    address: SocketAddr,
    port: Port,
    server: HealthServer,
) {
    let listener = match first_attempt {
        Ok(listener) => listener,
        Err(error) => {
            warn!(%address, %error, "cannot listen; retrying quietly (beside a proxy, use --mode beside-proxy)");
            listen_when_possible(address).await
        }
    };
    loop {
        let (stream, peer) = http::accept(&listener).await;
        server.serve(stream, Vec::new(), port, peer.ip());
    }
}

async fn listen_when_possible(address: SocketAddr) -> TcpListener {
    loop {
        sleep(BIND_RETRY).await;
        if let Ok(listener) = listen(address, true) {
            info!(%address, "listening");
            return listener;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::{net::TcpStream, time::timeout};

    use super::*;
    use crate::{model::Family, serve::TrafficLog, snapshot, telemetry::Telemetry};

    fn listeners(spare_descriptors: usize) -> Listeners {
        let (_, snapshots) = snapshot::channel();
        let server = HealthServer::new(snapshots, TrafficLog::default(), Telemetry::default());
        Listeners { spare_descriptors, ..Listeners::new(server, Handle::current()) }
    }

    fn loopback(host: u8) -> IpAddr {
        Ipv4Addr::new(127, 0, 0, host).into()
    }

    /// A port that is free at the other loopback addresses, and the socket at 127.0.0.1 that keeps it so.
    fn reserve_port() -> (Port, TcpListener) {
        let reservation = listen(SocketAddr::new(loopback(1), 0), true).unwrap();
        (Family::V4.port(reservation.local_addr().unwrap().port()), reservation)
    }

    /// Which of 127.0.0.2 to 127.0.0.4 accept connections.
    async fn open_hosts(port: Port) -> Vec<u8> {
        let mut open = Vec::new();
        for host in 2..=4 {
            if TcpStream::connect((loopback(host), port.number)).await.is_ok() {
                open.push(host);
            }
        }
        open
    }

    async fn wait_for_open_hosts(port: Port, expected: &[u8]) {
        let poll = async {
            while open_hosts(port).await != expected {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(10), poll).await.unwrap_or_else(|_| panic!("not open at exactly {expected:?}"));
    }

    #[tokio::test]
    async fn a_port_opens_at_once_and_follows_its_addresses() {
        let (port, _reservation) = reserve_port();
        let mut listeners = listeners(10);
        listeners.open(port, Some(vec![loopback(2), loopback(3)])).unwrap();
        // This blocks, so no task has run yet.
        assert!(std::net::TcpStream::connect((loopback(2), port.number)).is_ok());
        assert_eq!(open_hosts(port).await, [2, 3]);

        listeners.open(port, Some(vec![loopback(3), loopback(4)])).unwrap();
        wait_for_open_hosts(port, &[3, 4]).await;
        listeners.close(port);
        wait_for_open_hosts(port, &[]).await;
    }

    #[tokio::test]
    async fn ports_share_the_descriptors_and_give_them_back() {
        let (first, _first_reservation) = reserve_port();
        let (second, _second_reservation) = reserve_port();
        let two_addresses = || Some(vec![loopback(2), loopback(3)]);
        let mut listeners = listeners(3);
        assert_eq!(listeners.open(first, two_addresses()), Ok(()));
        assert_eq!(listeners.open(second, two_addresses()), Err(OutOfDescriptors));
        assert_eq!(open_hosts(second).await, [2]);

        assert_eq!(listeners.open(first, Some(vec![loopback(4)])), Ok(()));
        assert_eq!(listeners.open(second, two_addresses()), Ok(()));
        assert_eq!(listeners.open(first, two_addresses()), Err(OutOfDescriptors));
        listeners.close(second);
        assert_eq!(listeners.open(first, Some(vec![loopback(2), loopback(3), loopback(4)])), Ok(()));
    }

    #[tokio::test]
    async fn an_address_in_use_is_taken_once_it_is_free() {
        let (port, _reservation) = reserve_port();
        let occupant = listen(SocketAddr::new(loopback(2), port.number), true).unwrap();
        let mut listeners = listeners(1);
        listeners.open(port, Some(vec![loopback(2)])).unwrap();
        drop(occupant);
        wait_for_open_hosts(port, &[2]).await;
    }

    #[test]
    fn the_wildcard_address_is_of_the_ports_family() {
        assert_eq!(wildcard_address(Family::V4.port(1)).to_string(), "0.0.0.0");
        assert_eq!(wildcard_address(Family::V6.port(1)).to_string(), "::");
    }
}
