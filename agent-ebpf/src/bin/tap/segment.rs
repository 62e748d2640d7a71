//! Reading a segment at a socket, where a packet starts with its IP header and is never a fragment.

use aya_ebpf::programs::SkBuffContext;
use nodepulse_common::{
    layout::{Address, IpVersion, Port, Tuple},
    wire::headers::{IPV6_LEN, Ipv4, Ipv6, PROTOCOL_TCP, Tcp, flag},
};

#[derive(Clone, Copy)]
pub enum Direction {
    ToPod,
    FromPod,
}

pub struct Segment {
    /// The pod is the local end.
    pub tuple: Tuple,
    pub seq: u32,
    pub ack: u32,
    pub payload_at: u32,
    pub len: u32,
}

impl Segment {
    /// Only a segment with data, of a connection past its SYN.
    #[inline(always)]
    pub fn parse(context: &SkBuffContext, direction: Direction) -> Option<Self> {
        let ip: Ipv4 = context.load(0).ok()?;
        let (version, protocol, from, to, tcp_at) = if ip.version_and_len >> 4 == 4 {
            let (from, to) = (Address([ip.source, 0, 0, 0]), Address([ip.destination, 0, 0, 0]));
            (IpVersion::V4, ip.protocol, from, to, u32::from(ip.version_and_len & 15) * 4)
        } else {
            let ip: Ipv6 = context.load(0).ok()?;
            (IpVersion::V6, ip.next_header, ip.source, ip.destination, IPV6_LEN)
        };
        (protocol == PROTOCOL_TCP).then_some(())?;

        let tcp: Tcp = context.load(tcp_at as usize).ok()?;
        let payload_at = tcp_at + u32::from(tcp.offset >> 4) * 4;
        // The IP header's length is 0 in a packet of over 64 KiB.
        let len = context.len().checked_sub(payload_at).filter(|len| *len > 0)?;
        (tcp.flags & (flag::SYN | flag::RST | flag::ACK) == flag::ACK).then_some(())?;

        let (peer, peer_port, local, port) = match direction {
            Direction::ToPod => (from, tcp.source, to, tcp.destination),
            Direction::FromPod => (to, tcp.destination, from, tcp.source),
        };
        let port = Port { number: u16::from_be(port), version };
        let tuple = Tuple { peer, local, port, peer_port: u16::from_be(peer_port).into() };
        Some(Self { tuple, seq: u32::from_be(tcp.seq), ack: u32::from_be(tcp.ack), payload_at, len })
    }
}
