//! Destroying an old socket, most often in TIME_WAIT, whose addresses a new connection has taken.
//!
//! The stack does this itself when it sees the new SYN, but the responder answered that SYN before the stack saw it.

use std::{io, net::SocketAddr};

use netlink_packet_sock_diag::{
    SOCK_DESTROY, SOCK_DIAG_BY_FAMILY, SockDiagMessage,
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use crate::netlink::{Netlink, Request};

/// `INET_DIAG_NOCOOKIE`: whichever socket has these addresses.
const ANY_SOCKET: [u8; 8] = [0xff; 8];

/// A client of the kernel's socket diagnostics. It is kept open, since a busy prober reuses every one of its ports within
/// the minute of TIME_WAIT.
#[derive(Default)]
pub struct StaleSockets {
    netlink: Option<Netlink>,
}

impl StaleSockets {
    /// Destroys the socket that connects these two addresses, if there is one.
    pub fn destroy(&mut self, local: SocketAddr, peer: SocketAddr) -> io::Result<()> {
        let netlink = match &self.netlink {
            Some(netlink) => netlink,
            None => self.netlink.insert(Netlink::open(NETLINK_SOCK_DIAG)?),
        };
        let ask = |command, request| {
            socket_in(netlink.send(&Request::new(command, SockDiagMessage::InetRequest(request), 0)))
        };
        let lookup = lookup_request(local, peer);
        let Some(found) = ask(SOCK_DIAG_BY_FAMILY, lookup.clone())? else { return Ok(()) };
        let Some(destroy) = destroy_request(lookup, &found) else { return Ok(()) };
        ask(SOCK_DESTROY, destroy).map(drop)
    }
}

fn lookup_request(local: SocketAddr, peer: SocketAddr) -> InetRequest {
    InetRequest {
        family: if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8,
        protocol: libc::IPPROTO_TCP as u8,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_port: local.port(),
            destination_port: peer.port(),
            source_address: local.ip(),
            destination_address: peer.ip(),
            interface_id: 0,
            cookie: ANY_SOCKET,
        },
    }
}

/// The request that destroys the socket that a look-up `found`, and no other.
///
/// A look-up falls back to the port's listener, which is the service proxy's. That gives `None`.
fn destroy_request(mut lookup: InetRequest, found: &SocketId) -> Option<InetRequest> {
    if found.destination_port != lookup.socket_id.destination_port {
        return None;
    }
    lookup.socket_id.cookie = found.cookie;
    Some(lookup)
}

/// The socket that the kernel's answer describes, if any. It is no error if the socket is gone.
fn socket_in(answer: io::Result<Vec<SockDiagMessage>>) -> io::Result<Option<SocketId>> {
    match answer {
        Ok(mut messages) => match messages.pop() {
            Some(SockDiagMessage::InetResponse(response)) => Ok(Some(response.header.socket_id)),
            _ => Ok(None),
        },
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => Ok(None),
        Err(error) => Err(io::Error::other(format!("cannot end an old socket (CONFIG_INET_DIAG_DESTROY?): {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(local: &str, peer: &str) -> InetRequest {
        lookup_request(local.parse().unwrap(), peer.parse().unwrap())
    }

    #[test]
    fn a_lookup_names_our_end_as_the_source_in_either_family() {
        let request = lookup("[2001:db8::2]:30000", "[2001:db8::1]:40000");
        let id = request.socket_id;
        assert_eq!(SocketAddr::new(id.source_address, id.source_port).to_string(), "[2001:db8::2]:30000");
        assert_eq!(SocketAddr::new(id.destination_address, id.destination_port).to_string(), "[2001:db8::1]:40000");
        assert_eq!(i32::from(request.family), libc::AF_INET6);
        assert_eq!(i32::from(lookup("192.0.2.2:1", "192.0.2.1:2").family), libc::AF_INET);
    }

    #[test]
    fn the_old_connection_is_destroyed_by_its_cookie_and_a_listener_never() {
        let request = lookup("192.0.2.2:30000", "192.0.2.1:40000");
        let old = SocketId { cookie: [7; 8], ..request.socket_id.clone() };
        assert_eq!(destroy_request(request.clone(), &old).map(|request| request.socket_id), Some(old));

        let listener = SocketId { source_port: 30000, cookie: [8; 8], ..SocketId::new_v4() };
        assert_eq!(destroy_request(request, &listener), None);
    }

    #[test]
    fn a_socket_that_is_gone_is_no_error_and_a_refusal_names_the_kernel_option() {
        let failing = |code| socket_in(Err(io::Error::from_raw_os_error(code)));
        assert_eq!(failing(libc::ENOENT).unwrap(), None);
        assert_eq!(failing(libc::ESTALE).unwrap(), None);
        assert!(failing(libc::EOPNOTSUPP).unwrap_err().to_string().contains("CONFIG_INET_DIAG_DESTROY"));
    }
}
