//! A TCP connection that exists only in the responder's maps.

use std::net::SocketAddr;

use nodepulse_common::layout::{Address, Port, Tuple};

/// A connection that the responder accepted, with all that it takes to build a socket for it.
#[derive(Debug, PartialEq)]
pub struct Connection {
    pub tuple: Tuple,
    /// The sequence number of our next byte.
    pub send_seq: u32,
    /// The sequence number of the peer's next byte.
    pub receive_seq: u32,
    /// The peer's receive window.
    pub window: u16,
    /// The most data that a segment to the peer may hold.
    pub mss: u16,
    /// The bytes of the request so far, without any PROXY header that the responder skipped.
    pub received: Vec<u8>,
}

impl Connection {
    pub fn port(&self) -> Port {
        self.tuple.port
    }

    pub fn local(&self) -> SocketAddr {
        self.address(self.tuple.local, self.tuple.port.number)
    }

    pub fn peer(&self) -> SocketAddr {
        self.address(self.tuple.peer, self.tuple.peer_port as u16)
    }

    fn address(&self, address: Address, port: u16) -> SocketAddr {
        SocketAddr::new(address.to_ip(self.tuple.port.version), port)
    }
}
