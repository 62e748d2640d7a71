//! Netlink requests without an async runtime. The kernel answers within the calls that send and receive, so nothing is
//! ever waited for.

use std::{io, marker::PhantomData};

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NLMSG_ALIGNTO, NetlinkBuffer, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable,
};
use netlink_sys::Socket;

/// An encoded request, whose answer consists of `T`s. It can be sent more than once.
pub struct Request<T> {
    bytes: Vec<u8>,
    is_dump: bool,
    answer: PhantomData<T>,
}

impl<T: NetlinkSerializable> Request<T> {
    /// The `message_type` may be one that the library has no name for.
    pub fn new(message_type: u16, message: T, flags: u16) -> Self {
        let mut message = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
        message.finalize();
        message.header.message_type = message_type;
        message.header.flags = NLM_F_REQUEST | flags;
        let mut bytes = vec![0; message.header.length as usize];
        message.serialize(&mut bytes);
        Self { bytes, is_dump: flags & NLM_F_DUMP == NLM_F_DUMP, answer: PhantomData }
    }
}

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

    /// Makes the kernel leave out of a dump what does not match the request's fields.
    pub fn with_filters(self) -> io::Result<Self> {
        self.socket.set_netlink_get_strict_chk(true)?;
        Ok(self)
    }

    /// Sends a message as a request, and gives the messages of the answer.
    pub fn ask<T: NetlinkSerializable + NetlinkDeserializable>(&self, message: T, flags: u16) -> io::Result<Vec<T>> {
        self.send(&Request::new(message.message_type(), message, flags))
    }

    /// Gives the messages of a request's answer. Those that the library cannot read are left out.
    pub fn send<T: NetlinkDeserializable>(&self, request: &Request<T>) -> io::Result<Vec<T>> {
        self.socket.send(&request.bytes, 0)?;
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
            // Only a dump fills more than one datagram.
            if !request.is_dump {
                return Ok(answer);
            }
        }
    }
}
