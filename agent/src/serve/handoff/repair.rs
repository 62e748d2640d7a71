//! Building an established socket without a handshake, with `TCP_REPAIR`. It works while another process listens on
//! the port.

use std::{io, os::fd::AsRawFd};

use socket2::{Domain, Socket, Type};

use super::{collector::Request, stale};

// From linux/tcp.h.
const REPAIR_ON: i32 = 1;
const REPAIR_OFF_WITHOUT_PROBE: i32 = -1;
const RECEIVE_QUEUE: i32 = 1;
const SEND_QUEUE: i32 = 2;

/// The largest window without scaling, which our SYN-ACK did not offer.
const UNSCALED_WINDOW: u32 = 65535;

/// A socket that carries on where the kernel program stopped.
pub fn socket(request: &Request) -> io::Result<Socket> {
    let socket = match connect(request) {
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            stale::end(request.local(), request.peer())?;
            connect(request)
        }
        result => result,
    }?;
    // `struct tcp_repair_window`. Left at zero, its sequence numbers lie in the future for half of all peers, whose
    // window would then never be believed.
    let (theirs, window) = (request.theirs, u32::from(request.window));
    set(&socket, libc::TCP_REPAIR_WINDOW, [theirs.wrapping_sub(1), window, window, UNSCALED_WINDOW, theirs])?;
    set(&socket, libc::TCP_REPAIR, REPAIR_OFF_WITHOUT_PROBE)?;
    // Leaving repair mode clears this, which would keep a restarting proxy off its own port.
    socket.set_reuse_address(true)?;
    Ok(socket)
}

fn connect(request: &Request) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(request.local()), Type::STREAM.nonblocking(), None)?;
    set(&socket, libc::TCP_REPAIR, REPAIR_ON)?;
    for (queue, seq) in [(SEND_QUEUE, request.ours), (RECEIVE_QUEUE, request.theirs)] {
        set(&socket, libc::TCP_REPAIR_QUEUE, queue)?;
        set(&socket, libc::TCP_QUEUE_SEQ, seq)?;
    }
    // The window scale is chosen at `connect`, from this.
    set(&socket, libc::TCP_WINDOW_CLAMP, UNSCALED_WINDOW)?;
    socket.set_tcp_mss(request.mss.into())?;
    if request.local().is_ipv6() {
        // A load-balancer IP has a route here, but is no address of the node.
        socket.set_freebind_v6(true)?;
    }
    socket.bind(&request.local().into())?;
    socket.connect(&request.peer().into())?;
    Ok(socket)
}

#[expect(unsafe_code, reason = "no library has the repair options")]
fn set<T: bytemuck::Pod>(socket: &Socket, option: i32, value: T) -> io::Result<()> {
    let (pointer, len) = ((&raw const value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the socket is open, and the kernel reads no more than the value's bytes.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, pointer, len) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
