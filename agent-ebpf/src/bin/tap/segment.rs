//! Reading a segment at a socket, where a packet starts with its IP header and is never a fragment.

use aya_ebpf::{
    EbpfContext,
    bindings::{__sk_buff, BPF_TCP_LISTEN},
    helpers::{bpf_sk_fullsock, bpf_tcp_sock},
    programs::SkBuffContext,
};
use nodepulse_common::{
    layout::{Address, IpVersion, Port, Tuple},
    wire::headers::{IPV6_LEN, Ipv4, Ipv6, PROTOCOL_TCP, Tcp, flag},
};

const HOP_BY_HOP: u8 = 0;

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
            // BIG TCP gives its length in a hop-by-hop header.
            let (protocol, tcp_at) = match ip.next_header {
                HOP_BY_HOP => context
                    .load(IPV6_LEN as usize)
                    .ok()
                    .map(|[next, words]: [u8; 2]| (next, IPV6_LEN + 8 * (u32::from(words) + 1)))?,
                protocol => (protocol, IPV6_LEN),
            };
            (IpVersion::V6, protocol, ip.source, ip.destination, tcp_at)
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

    /// Without the bytes that the pod has had already. The hook comes before TCP throws those away, and a
    /// keep-alive's one byte would stand in front of the next request.
    #[inline(always)]
    pub fn unread(self, context: &SkBuffContext) -> Option<Self> {
        let old = next_expected(context).map_or(0, |next| (next.wrapping_sub(self.seq) as i32).max(0) as u32);
        let len = self.len.checked_sub(old).filter(|len| *len > 0)?;
        Some(Self { seq: self.seq.wrapping_add(old), payload_at: self.payload_at + old, len, ..self })
    }
}

/// The sequence number that the packet's socket waits for. Data on the handshake's last ACK still meets the listener.
#[inline(always)]
#[expect(unsafe_code, reason = "a socket is reached through raw pointers")]
fn next_expected(context: &SkBuffContext) -> Option<u32> {
    // SAFETY: the context is the program's own, and each pointer is checked before it is used.
    unsafe {
        let socket = core::ptr::NonNull::new((*context.as_ptr().cast::<__sk_buff>()).__bindgen_anon_2.sk)?;
        let socket = core::ptr::NonNull::new(bpf_sk_fullsock(socket.as_ptr()))?;
        (socket.as_ref().state != BPF_TCP_LISTEN).then_some(())?;
        bpf_tcp_sock(socket.as_ptr()).as_ref().map(|tcp| tcp.rcv_nxt)
    }
}
