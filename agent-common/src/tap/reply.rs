//! Telling what a pod's segment is. Nothing of a final response is read but its status line and its last four bytes.

use core::hint::black_box;

use super::{Host, Packet, segment::Segment};
use crate::sample::{RequestState, Start};

/// How many bytes of 1xx responses in one segment are searched for the final response behind them.
const SEARCH_MAX: u32 = 4096;

/// What a pod's segment means for the request that it follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    /// The final response starts in it.
    Final,
    /// It holds 1xx responses, or a part of one, and nothing else.
    Interim,
    /// It starts no HTTP/1 response. Every later segment of a response is of this kind too.
    Other,
}

/// Where in the payload a final response's status line starts, if it was found.
///
/// It is no `Option`, and no part of [`Reply`]: the compiler copies a variant's unset bytes too, and Linux 5.10 refuses a
/// program that reads such bytes from its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StatusLine {
    pub offset: u32,
}

impl StatusLine {
    const NOT_FOUND: Self = Self { offset: u32::MAX };

    /// The status's three digits. Only a sampled request needs them.
    #[inline(always)]
    pub fn status(self, packet: &impl Packet, segment: &Segment) -> Option<[u8; 3]> {
        if self == Self::NOT_FOUND {
            return None;
        }
        packet.read(segment.payload_at + self.offset + "HTTP/1.1 ".len() as u32)
    }
}

#[inline(always)]
pub(super) fn classify<H: Host>(
    packet: &H::Packet,
    host: &H,
    segment: &Segment,
    start: Start,
    state: RequestState,
) -> (Reply, StatusLine) {
    let offset = match start {
        Start::Final => return (Reply::Final, StatusLine { offset: 0 }),
        Start::Other if segment.seq == state.request => return (Reply::Other, StatusLine::NOT_FOUND),
        // If it does not start a 1xx response, one came before it, and it may be the rest of that.
        Start::Interim | Start::Other => {
            host.find_final_response(packet, segment.payload_at).unwrap_or(Start::CONTINUE_LEN)
        }
    };
    if packet.read(segment.payload_at + offset).map(Start::of) == Some(Start::Final) {
        (Reply::Final, StatusLine { offset })
    } else if start == Start::Interim && segment.len > SEARCH_MAX && ends_in_body(packet, segment) {
        (Reply::Final, StatusLine::NOT_FOUND)
    } else {
        (Reply::Interim, StatusLine::NOT_FOUND)
    }
}

/// The offset of the first line that starts as `HTTP/1.x` and a status from 200. No header can, since it has a slash.
#[inline(always)]
pub fn find_final_response(packet: &impl Packet, payload_at: u32) -> Option<u32> {
    const LINE_START: u64 = u64::from_be_bytes(*b"\nHTTP/1.");
    // The last eleven bytes: eight that may be the line's start, and then the minor version, a space and a digit.
    let (mut older, mut newer) = (0_u64, 0_u32);
    for word in 0..SEARCH_MAX / 4 {
        let bytes: [u8; 4] = packet.read(payload_at + 4 * word)?;
        let mut found = 0;
        for (at, byte) in (4 * word..).zip(bytes) {
            older = older << 8 | u64::from((newer >> 16) as u8);
            newer = newer << 8 | u32::from(byte);
            let is_below_two = u64::from(byte).wrapping_sub(b'2'.into()) >> 63;
            let mismatch = black_box((older ^ LINE_START) | is_below_two);
            // All ones for a match. Without each `black_box` the compiler makes a branch of this, and one for each byte
            // multiplies the paths that old verifiers walk.
            let matches = black_box((mismatch | black_box(mismatch.wrapping_neg())) >> 63).wrapping_sub(1);
            found |= matches as u32 & at;
        }
        if found != 0 {
            return Some(black_box(found) - "HTTP/1.1 ".len() as u32);
        }
    }
    None
}

/// A 1xx response has no body, so it ends with a blank line.
#[inline(always)]
fn ends_in_body(packet: &impl Packet, segment: &Segment) -> bool {
    packet.read(segment.payload_at + segment.len - 4) != Some(*b"\r\n\r\n")
}
