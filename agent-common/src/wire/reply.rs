//! Rewriting a frame as the reply to the segment that it held.

use bytemuck::{Pod, Zeroable, must_cast};

use super::{Frame, Segment, checksum::Sum, headers::*, mss};
use crate::layout::{Answer, DATE_LEN, IpVersion, Part, Tuple};

/// The receive window that every reply announces.
const WINDOW: u16 = 16384;
const HOP_LIMIT: u8 = 64;

/// A reply's headers in one piece, since each write to a frame is a call into the kernel. The Ethernet header's length
/// leaves the others aligned to 16 bits only.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Ipv4Headers {
    ethernet: Ethernet,
    ip: [u16; IPV4_LEN as usize / 2],
    tcp: [u16; TCP_LEN as usize / 2],
}

/// The same as [`Ipv4Headers`], for IPv6.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Ipv6Headers {
    ethernet: Ethernet,
    ip: [u16; IPV6_LEN as usize / 2],
    tcp: [u16; TCP_LEN as usize / 2],
}

/// Why there is no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// The frame could not be resized, and is unchanged.
    NoRoom,
    /// The frame is half rewritten.
    Spoilt,
}

/// The TCP header of a reply.
#[derive(Clone, Copy)]
pub struct Reply {
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
}

impl Reply {
    /// Writes a segment without data. A SYN gets the MSS option.
    #[inline(always)]
    pub fn write_bare(self, frame: &mut impl Frame, to: &Segment) -> Result<(), Unsent> {
        self.write_bare_with_mss(frame, to, mss::OURS)
    }

    /// Writes a segment without data. A SYN announces `mss`, in the only option that we send.
    #[inline(always)]
    pub(crate) fn write_bare_with_mss(self, frame: &mut impl Frame, to: &Segment, mss: u16) -> Result<(), Unsent> {
        let options_len = if self.flags & flag::SYN == 0 { 0 } else { 4 };
        let options_at = to.options_at();
        frame.resize(options_at + options_len).ok_or(Unsent::NoRoom)?;
        let mut sum = Sum::default();
        if options_len != 0 {
            let option = mss::option(mss);
            frame.write(options_at, &option).ok_or(Unsent::Spoilt)?;
            sum = sum.word(option);
        }
        self.write_headers(frame, to, options_len, 0, sum).ok_or(Unsent::Spoilt)
    }

    /// Writes a segment that carries `part` of `answer`, with `date` filled in.
    #[inline(always)]
    pub fn write_answer(
        self,
        frame: &mut impl Frame,
        to: &Segment,
        answer: &Answer,
        part: Part,
        date: &[u64; 4],
    ) -> Result<(), Unsent> {
        let payload_at = tcp_at(to) + TCP_LEN;
        let len = u32::from(part.len);
        frame.resize(payload_at + len).ok_or(Unsent::NoRoom)?;
        frame.write_bytes(payload_at, &answer.bytes, len).ok_or(Unsent::Spoilt)?;

        let text: &[u8; 32] = bytemuck::must_cast_ref(date);
        let date_at = u32::from(answer.date_at);
        frame.write_bytes(payload_at + date_at, text, DATE_LEN as u32).ok_or(Unsent::Spoilt)?;
        let date_sum = Sum::default().words(must_cast::<_, [u32; 8]>(*date)).fold();
        let date_sum = if date_at & 1 == 0 { date_sum } else { date_sum.swap_bytes() };

        let sum = Sum::default().word(part.sum.into()).word(date_sum.into());
        self.write_headers(frame, to, 0, len, sum).ok_or(Unsent::Spoilt)
    }

    /// Writes every header in front of options and a payload whose sum is `rest`.
    #[inline(always)]
    fn write_headers(
        self,
        frame: &mut impl Frame,
        to: &Segment,
        options_len: u32,
        payload_len: u32,
        rest: Sum,
    ) -> Option<()> {
        let Segment { tuple, ethernet, .. } = to;
        let ethernet = Ethernet { destination: ethernet.source, source: ethernet.destination, ..*ethernet };
        let tcp_len = (TCP_LEN + options_len + payload_len) as u16;
        let pseudo = Sum::default()
            .words(tuple.local.0)
            .words(tuple.peer.0)
            .word(u16::from(PROTOCOL_TCP).to_be().into())
            .word(tcp_len.to_be().into());
        let tcp = self.tcp_header(tuple, options_len);
        let segment = rest.words(must_cast::<_, [u32; 5]>(tcp));
        let tcp = must_cast(Tcp { checksum: pseudo.fold(), ..tcp });

        if tuple.port.version == IpVersion::V4 {
            frame.write(0, &Ipv4Headers { ethernet, ip: must_cast(self.ipv4_header(tuple, tcp_len)), tcp })?;
        } else {
            frame.write(0, &Ipv6Headers { ethernet, ip: must_cast(ipv6_header(tuple, tcp_len)), tcp })?;
        }
        frame.write_checksum(tcp_at(to) + core::mem::offset_of!(Tcp, checksum) as u32, pseudo, segment)
    }

    /// The TCP header, with a checksum of zero.
    #[inline(always)]
    fn tcp_header(self, tuple: &Tuple, options_len: u32) -> Tcp {
        Tcp {
            source: tuple.port.number.to_be(),
            destination: (tuple.peer_port as u16).to_be(),
            seq: self.seq.to_be(),
            ack: self.ack.to_be(),
            offset: (((TCP_LEN + options_len) / 4) << 4) as u8,
            flags: self.flags,
            window: WINDOW.to_be(),
            checksum: 0,
            urgent: 0,
        }
    }

    #[inline(always)]
    fn ipv4_header(self, tuple: &Tuple, tcp_len: u16) -> Ipv4 {
        let ip = Ipv4 {
            version_and_len: Ipv4::PLAIN,
            tos: 0,
            total_len: tcp_len.wrapping_add(IPV4_LEN as u16).to_be(),
            // A router on a narrow path may fragment the reply: nothing here could send it again in smaller parts.
            id: self.seq as u16,
            fragment: 0,
            ttl: HOP_LIMIT,
            protocol: PROTOCOL_TCP,
            checksum: 0,
            source: tuple.local.0[0],
            destination: tuple.peer.0[0],
        };
        Ipv4 { checksum: Sum::default().words(must_cast::<_, [u32; 5]>(ip)).finish(), ..ip }
    }
}

#[inline(always)]
fn ipv6_header(tuple: &Tuple, tcp_len: u16) -> Ipv6 {
    Ipv6 {
        version_and_flow: Ipv6::VERSION,
        payload_len: tcp_len.to_be(),
        next_header: PROTOCOL_TCP,
        hop_limit: HOP_LIMIT,
        source: tuple.local,
        destination: tuple.peer,
    }
}

#[inline(always)]
fn tcp_at(segment: &Segment) -> u32 {
    ETHERNET_LEN + if segment.tuple.port.version == IpVersion::V4 { IPV4_LEN } else { IPV6_LEN }
}
