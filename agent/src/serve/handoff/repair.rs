//! Building an established socket without a handshake, with `TCP_REPAIR`. It works while another process listens on
//! the port.

use std::{io, os::fd::AsRawFd};

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

use super::{connection::Connection, stale::StaleSockets};

// From linux/tcp.h.
const REPAIR_ON: i32 = 1;
const REPAIR_OFF_WITHOUT_PROBE: i32 = -1;
const RECEIVE_QUEUE: i32 = 1;
const SEND_QUEUE: i32 = 2;

/// The largest window without scaling, which our SYN-ACK did not offer.
const UNSCALED_WINDOW: u32 = 65535;

/// `struct tcp_repair_window`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RepairWindow {
    snd_wl1: u32,
    snd_wnd: u32,
    max_window: u32,
    rcv_wnd: u32,
    rcv_wup: u32,
}

/// A socket that carries on where the responder stopped. The error is `AddrInUse` if the kernel cannot end an old socket
/// with the same addresses, as before Linux 6.0 it cannot one in TIME_WAIT.
pub fn established_socket(connection: &Connection, stale: &mut StaleSockets) -> io::Result<Socket> {
    let socket = bound_socket(connection)?;
    let connect = || socket.connect(&connection.peer().into());
    match connect() {
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            let destroyed = stale.destroy(connection.local(), connection.peer());
            destroyed.map_err(|error| io::Error::new(io::ErrorKind::AddrInUse, error))?;
            connect()
        }
        result => result,
    }?;
    // Left at zero, these sequence numbers lie in the future for half of all peers, whose window would then never be
    // believed.
    let windows = RepairWindow {
        snd_wl1: connection.receive_seq.wrapping_sub(1),
        snd_wnd: connection.window.into(),
        max_window: connection.window.into(),
        rcv_wnd: UNSCALED_WINDOW,
        rcv_wup: connection.receive_seq,
    };
    set_tcp_option(&socket, libc::TCP_REPAIR_WINDOW, windows)?;
    set_tcp_option(&socket, libc::TCP_REPAIR, REPAIR_OFF_WITHOUT_PROBE)?;
    // Leaving repair mode clears this, which would keep a restarting service proxy off its own port.
    socket.set_reuse_address(true)?;
    Ok(socket)
}

/// A socket in repair mode, where `connect` sends nothing.
fn bound_socket(connection: &Connection) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(connection.local()), Type::STREAM.nonblocking(), None)?;
    set_tcp_option(&socket, libc::TCP_REPAIR, REPAIR_ON)?;
    for (queue, seq) in [(SEND_QUEUE, connection.send_seq), (RECEIVE_QUEUE, connection.receive_seq)] {
        set_tcp_option(&socket, libc::TCP_REPAIR_QUEUE, queue)?;
        set_tcp_option(&socket, libc::TCP_QUEUE_SEQ, seq)?;
    }
    // The window scale is chosen at `connect`, from this.
    set_tcp_option(&socket, libc::TCP_WINDOW_CLAMP, UNSCALED_WINDOW)?;
    socket.set_tcp_mss(connection.mss.into())?;
    if connection.local().is_ipv6() {
        // A load-balancer IP has a route here, but is no address of the node.
        socket.set_freebind_v6(true)?;
    }
    socket.bind(&connection.local().into())?;
    Ok(socket)
}

#[expect(unsafe_code, reason = "no library has the repair options")]
fn set_tcp_option<T: Pod>(socket: &Socket, option: i32, value: T) -> io::Result<()> {
    let pointer = (&raw const value).cast();
    let len = size_of::<T>() as libc::socklen_t;
    // SAFETY: the socket is open, and the kernel reads no more than the value's bytes.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, pointer, len) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
