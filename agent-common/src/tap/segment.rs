//! Reading a TCP segment out of a packet at a pod's socket.

use super::Packet;
use crate::{
    layout::{Address, Destination, IpVersion, Port, Tuple},
    wire::headers::{IPV4_LEN, IPV6_LEN, Ipv4, Ipv6, PROTOCOL_TCP, Tcp, flag},
};

/// The protocol number of IPv6's hop-by-hop options header.
const HOP_BY_HOP: u8 = 0;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    ToPod,
    FromPod,
}

/// A segment, in host byte order.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    /// The pod is the local end.
    pub tuple: Tuple,
    /// The sequence number of the payload's first byte.
    pub seq: u32,
    pub ack: u32,
    flags: u8,
    /// Where in the packet the payload starts.
    pub payload_at: u32,
    /// The payload's length.
    pub len: u32,
}

impl Segment {
    #[inline(always)]
    pub fn parse(packet: &impl Packet, direction: Direction) -> Option<Self> {
        let ip = IpHeader::parse(packet)?;
        if ip.protocol != PROTOCOL_TCP {
            return None;
        }

        let tcp: Tcp = match ip.len {
            IPV4_LEN => packet.read_header(IPV4_LEN),
            IPV6_LEN => packet.read_header(IPV6_LEN),
            with_options => packet.read(with_options),
        }?;
        let payload_at = ip.len + u32::from(tcp.offset >> 4) * 4;
        // The IP header's length field is 0 in a packet of over 64 KiB.
        let len = packet.size().checked_sub(payload_at)?;

        let source = (ip.source, u16::from_be(tcp.source));
        let destination = (ip.destination, u16::from_be(tcp.destination));
        let ((peer, peer_port), (local, number)) = match direction {
            Direction::ToPod => (source, destination),
            Direction::FromPod => (destination, source),
        };
        let tuple = Tuple { peer, local, port: Port { number, version: ip.version }, peer_port: peer_port.into() };
        let seq = u32::from_be(tcp.seq).wrapping_add(u32::from(tcp.flags & flag::SYN) / u32::from(flag::SYN));
        Some(Self { tuple, seq, ack: u32::from_be(tcp.ack), flags: tcp.flags, payload_at, len })
    }

    /// Whether it belongs to a connection past its SYN, and does not reset that.
    #[inline(always)]
    pub fn is_ordinary(&self) -> bool {
        self.flags & (flag::SYN | flag::RST | flag::ACK) == flag::ACK
    }

    /// Whether it is a client's SYN.
    #[inline(always)]
    pub fn opens(&self) -> bool {
        self.flags & (flag::SYN | flag::RST | flag::ACK) == flag::SYN
    }

    #[inline(always)]
    pub fn resets(&self) -> bool {
        self.flags & flag::RST != 0
    }

    #[inline(always)]
    pub fn closes(&self) -> bool {
        self.flags & flag::FIN != 0
    }

    /// The payload's first bytes, enough for a status line's code or a frame's header. Zeros if it has fewer.
    #[inline(always)]
    pub fn first_bytes(&self, packet: &impl Packet) -> [u8; 12] {
        if self.len == 0 { [0; 12] } else { packet.read(self.payload_at).unwrap_or_default() }
    }

    /// The pod's address and port.
    #[inline(always)]
    pub fn pod(&self) -> Destination {
        Destination { address: self.tuple.local, port: self.tuple.port }
    }

    /// Drops the bytes that the pod has received already, and gives `None` if no others are left.
    ///
    /// The hook runs before TCP discards those bytes. A keep-alive's one byte would otherwise be taken for the start
    /// of the next request.
    #[inline(always)]
    pub fn trim_received(self, packet: &impl Packet) -> Option<Self> {
        let received = packet.next_expected().map_or(0, |next| (next.wrapping_sub(self.seq) as i32).max(0) as u32);
        self.skip(received)
    }

    /// Drops the payload's first bytes, and gives `None` if no others are left.
    #[inline(always)]
    pub fn skip(self, count: u32) -> Option<Self> {
        let len = self.len.checked_sub(count).filter(|len| *len > 0)?;
        Some(Self { seq: self.seq.wrapping_add(count), payload_at: self.payload_at + count, len, ..self })
    }
}

/// What the tap uses of an IPv4 or IPv6 header.
struct IpHeader {
    version: IpVersion,
    protocol: u8,
    source: Address,
    destination: Address,
    /// The header's length, with IPv4's options or IPv6's hop-by-hop header.
    len: u32,
}

impl IpHeader {
    #[inline(always)]
    fn parse(packet: &impl Packet) -> Option<Self> {
        let ip: Ipv4 = packet.read_header(0)?;
        if ip.version_and_len >> 4 == 4 {
            return Some(Self {
                version: IpVersion::V4,
                protocol: ip.protocol,
                source: Address([ip.source, 0, 0, 0]),
                destination: Address([ip.destination, 0, 0, 0]),
                len: u32::from(ip.version_and_len & 15) * 4,
            });
        }

        let ip: Ipv6 = packet.read_header(0)?;
        let mut protocol = ip.next_header;
        let mut len = IPV6_LEN;
        // BIG TCP gives its length in a hop-by-hop header.
        if protocol == HOP_BY_HOP {
            let [next_header, extra_words]: [u8; 2] = packet.read(IPV6_LEN)?;
            protocol = next_header;
            len += 8 * (u32::from(extra_words) + 1);
        }
        Some(Self { version: IpVersion::V6, protocol, source: ip.source, destination: ip.destination, len })
    }
}
