//! Reading a TCP segment out of a frame.

use bytemuck::Zeroable;

use super::{Frame, headers::*};
use crate::layout::{Address, IpVersion, Port, Tuple};

/// Where a frame is going, if it looks like TCP without IP options or extension headers.
///
/// This is all the work that most packets cause. [`Segment::parse`] does the full check.
#[inline(always)]
pub fn destination_port(frame: &impl Frame) -> Option<Port> {
    // In 16-bit words: the headers up to the end of the destination port, and where the IP header starts.
    const V4: usize = (ETHERNET_LEN + IPV4_LEN + 4) as usize / 2;
    const V6: usize = (ETHERNET_LEN + IPV6_LEN + 4) as usize / 2;
    const IP: usize = ETHERNET_LEN as usize / 2;
    let words = frame.start::<V4>()?;
    let (version, number) = match words[IP - 1] {
        ETHERTYPE_IPV4 => {
            let [version_and_len, _] = words[IP].to_ne_bytes();
            let [_, protocol] = words[IP + 4].to_ne_bytes();
            if version_and_len != Ipv4::PLAIN || protocol != PROTOCOL_TCP {
                return None;
            }
            (IpVersion::V4, words[V4 - 1])
        }
        ETHERTYPE_IPV6 => {
            let [next_header, _] = words[IP + 3].to_ne_bytes();
            if next_header != PROTOCOL_TCP {
                return None;
            }
            (IpVersion::V6, frame.start::<V6>()?[V6 - 1])
        }
        _ => return None,
    };
    Some(Port { number: u16::from_be(number), version })
}

/// A TCP segment's headers, in host byte order.
#[derive(Clone, Copy, Zeroable)]
pub struct Segment {
    pub tuple: Tuple,
    pub seq: u32,
    pub ack: u32,
    /// Where in the frame the payload starts.
    pub payload_at: u32,
    /// The payload's length, without the frame's padding.
    pub len: u32,
    pub window: u16,
    pub flags: u8,
    /// For IPv4, the TTL.
    hop_limit: u8,
    pub(super) ethernet: Ethernet,
}

/// What [`Segment::parse`] uses of an IPv4 or IPv6 header.
struct IpHeader {
    peer: Address,
    local: Address,
    hop_limit: u8,
    /// Where in the frame the TCP header starts.
    tcp_at: u32,
    /// Where in the frame the IP packet ends.
    end: u32,
}

impl Segment {
    /// [`parse`](Self::parse) as a BPF function of its own, which says whether it has filled in `self`. One that
    /// returned the segment could leave a pointer to the stack in R0, which Linux 6.12 and earlier refuse.
    #[inline(never)]
    pub(crate) fn fill_from(&mut self, frame: &impl Frame, port: Port) -> bool {
        Self::parse(frame, port).map(|segment| *self = segment).is_some()
    }

    /// Parses a frame for which [`destination_port`] gave `port`. Only a whole, unfragmented segment in a
    /// unicast frame is accepted. Checksums are not verified: on virtual devices they are unfinished.
    #[inline(always)]
    pub fn parse(frame: &impl Frame, port: Port) -> Option<Self> {
        let ethernet: Ethernet = frame.read_header(0)?;
        let multicast = ethernet.destination[0].to_ne_bytes()[0] & 1 != 0;
        if !frame.is_for_us() || multicast {
            return None;
        }

        let IpHeader { peer, local, hop_limit, tcp_at, end } = if port.version == IpVersion::V4 {
            let ip: Ipv4 = frame.read_header(ETHERNET_LEN)?;
            if ip.fragment & Ipv4::FRAGMENTED != 0 {
                return None;
            }
            let end = ETHERNET_LEN + u32::from(u16::from_be(ip.total_len));
            IpHeader {
                peer: Address([ip.source, 0, 0, 0]),
                local: Address([ip.destination, 0, 0, 0]),
                hop_limit: ip.ttl,
                tcp_at: ETHERNET_LEN + IPV4_LEN,
                end,
            }
        } else {
            let ip: Ipv6 = frame.read_header(ETHERNET_LEN)?;
            if ip.version_and_flow & Ipv6::VERSION_MASK != Ipv6::VERSION {
                return None;
            }
            let tcp_at = ETHERNET_LEN + IPV6_LEN;
            let end = tcp_at + u32::from(u16::from_be(ip.payload_len));
            IpHeader { peer: ip.source, local: ip.destination, hop_limit: ip.hop_limit, tcp_at, end }
        };

        let tcp: Tcp = frame.read_header(tcp_at)?;
        let header_len = u32::from(tcp.offset >> 4) * 4;
        let payload_at = tcp_at + header_len;
        (header_len >= TCP_LEN && payload_at <= end && end <= frame.size()).then_some(Self {
            tuple: Tuple { peer, local, port, peer_port: u16::from_be(tcp.source).into() },
            seq: u32::from_be(tcp.seq),
            ack: u32::from_be(tcp.ack),
            payload_at,
            len: end.wrapping_sub(payload_at),
            window: u16::from_be(tcp.window),
            flags: tcp.flags,
            hop_limit,
            ethernet,
        })
    }

    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether the frame came from this MAC.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_from(&self, mac: [u16; 3]) -> bool {
        let own = &self.ethernet.source;
        (own[0] ^ mac[0]) | (own[1] ^ mac[1]) | (own[2] ^ mac[2]) == 0
    }

    /// Whether the packet still has one of the hop limits that hosts start with, and so has crossed no router.
    #[doc(hidden)]
    #[inline(always)]
    pub fn looks_unrouted(&self) -> bool {
        matches!(self.hop_limit, 64 | 128 | 255)
    }

    /// Where in the frame the TCP options start. They end where the payload starts.
    #[inline(always)]
    pub(crate) fn options_at(&self) -> u32 {
        ETHERNET_LEN + TCP_LEN + if self.tuple.port.version == IpVersion::V4 { IPV4_LEN } else { IPV6_LEN }
    }

    /// The sequence number that follows the payload and any FIN.
    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.seq.wrapping_add(self.len).wrapping_add(self.has(flag::FIN).into())
    }
}
