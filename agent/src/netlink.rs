//! Netlink requests without an async runtime. The kernel answers within the calls that send and receive, so nothing is
//! ever waited for.

use std::io;

use netlink_packet_core::{
    NLM_F_REQUEST, NLMSG_ALIGNTO, NetlinkBuffer, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable,
};
use netlink_sys::Socket;

/// A non-blocking socket of one netlink protocol.
pub struct Netlink {
    socket: Socket,
}

impl Netlink {
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = Socket::new(protocol)?;
        socket.set_non_blocking(true)?;
        Ok(Self { socket })
    }

    /// Sends a request, and gives the messages of the answer. Those that the library cannot read are left out.
    pub fn ask<T: NetlinkSerializable + NetlinkDeserializable>(&self, request: T, flags: u16) -> io::Result<Vec<T>> {
        self.ask_as(request.message_type(), request, flags)
    }

    /// Sends a request under a `message_type` that the library has no name for, and gives the messages of the answer.
    pub fn ask_as<T>(&self, message_type: u16, request: T, flags: u16) -> io::Result<Vec<T>>
    where
        T: NetlinkSerializable + NetlinkDeserializable,
    {
        let mut message = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
        message.finalize();
        message.header.message_type = message_type;
        message.header.flags = NLM_F_REQUEST | flags;
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.socket.send(&bytes, 0)?;

        let mut answer = Vec::new();
        loop {
            let (datagram, _sender) = match self.socket.recv_from_full() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(answer),
                result => result?,
            };
            let mut rest = datagram.as_slice();
            while let Ok(len) = NetlinkBuffer::new_checked(rest).map(|buffer| buffer.length() as usize) {
                match NetlinkMessage::deserialize(&rest[..len]).map(|message| message.payload) {
                    Ok(NetlinkPayload::InnerMessage(message)) => answer.push(message),
                    Ok(NetlinkPayload::Error(error)) if error.code.is_some() => return Err(error.to_io()),
                    _ => {}
                }
                rest = rest.get(len.next_multiple_of(NLMSG_ALIGNTO.into())..).unwrap_or_default();
            }
        }
    }
}
