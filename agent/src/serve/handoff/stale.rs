//! Ending an old socket, most often in TIME_WAIT, whose addresses a new connection has taken.
//!
//! The stack does this itself when it sees the new SYN, but that SYN was answered before the stack.

use std::{io, net::SocketAddr};

use netlink_packet_core::NLM_F_ACK;
use netlink_packet_sock_diag::{
    SOCK_DESTROY, SOCK_DIAG_BY_FAMILY, SockDiagMessage,
    inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use crate::netlink::Netlink;

/// `INET_DIAG_NOCOOKIE`: whichever socket has these addresses.
const ANY_SOCKET: [u8; 8] = [0xff; 8];

/// Frees the pair of addresses.
pub fn end(local: SocketAddr, peer: SocketAddr) -> io::Result<()> {
    let netlink = Netlink::open(NETLINK_SOCK_DIAG)?;
    let mut request = InetRequest {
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
    };
    // The look-up falls back to the port's listener, which is the service proxy's. So the socket is looked at
    // first, and then ended by its cookie.
    let found = exchange(&netlink, SOCK_DIAG_BY_FAMILY, 0, &request)?;
    let Some(found) = found.filter(|found| found.socket_id.destination_port == peer.port()) else { return Ok(()) };
    request.socket_id.cookie = found.socket_id.cookie;
    exchange(&netlink, SOCK_DESTROY, NLM_F_ACK, &request).map(drop)
}

/// Sends a request about one socket. Gives the socket, if the answer has one.
fn exchange(netlink: &Netlink, kind: u16, flags: u16, request: &InetRequest) -> io::Result<Option<InetResponseHeader>> {
    match netlink.ask_as(kind, SockDiagMessage::InetRequest(request.clone()), flags).map(|mut all| all.pop()) {
        Ok(Some(SockDiagMessage::InetResponse(response))) => Ok(Some(response.header)),
        Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => {
            Err(io::Error::other(format!("cannot end an old socket (CONFIG_INET_DIAG_DESTROY?): {error}")))
        }
        _ => Ok(None),
    }
}
