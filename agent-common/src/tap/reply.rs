//! Telling what a pod's segment is, from its first and last bytes.

use super::{Packet, segment::Segment};
use crate::sample::{Record, RequestState, Start};

/// What a pod's segment means for the request that it follows.
#[derive(Clone, Copy)]
pub(super) enum Reply {
    /// The final response starts in it.
    Final,
    /// It holds 1xx responses, or a part of one, and nothing else.
    Interim,
    /// It starts no HTTP/1 response. Every later segment of a response is of this kind too.
    Other,
}

#[inline(always)]
pub(super) fn classify(packet: &impl Packet, segment: &Segment, state: RequestState) -> Reply {
    match start(packet, segment, 0) {
        Start::Final => Reply::Final,
        Start::Interim if final_response_follows(packet, segment) => Reply::Final,
        Start::Interim => Reply::Interim,
        Start::Other if segment.seq == state.request => Reply::Other,
        // A 1xx response came before it, so it may be the rest of that.
        Start::Other => Reply::Interim,
    }
}

/// The status digits of the final response that starts in a segment. They are found at the segment's start, or behind
/// a `100 Continue` without headers.
#[inline(always)]
pub(super) fn final_status(packet: &impl Packet, segment: &Segment) -> [u8; 3] {
    let offset = if start(packet, segment, 0) == Start::Interim { Start::CONTINUE_LEN } else { 0 };
    match packet.read::<[u8; 12]>(segment.payload_at + offset) {
        Some(line @ [.., hundreds, tens, ones]) if Start::of(line) == Start::Final => [hundreds, tens, ones],
        _ => Record::NO_STATUS,
    }
}

/// Whether a segment that starts with a 1xx response also holds the start of the final one.
#[inline(always)]
fn final_response_follows(packet: &impl Packet, segment: &Segment) -> bool {
    // A 1xx response has no body, so it ends with a blank line.
    let ends_in_body =
        segment.len > Start::CONTINUE_LEN && packet.read(segment.payload_at + segment.len - 4) != Some(*b"\r\n\r\n");
    ends_in_body || start(packet, segment, Start::CONTINUE_LEN) == Start::Final
}

/// What starts at `offset` in the payload.
#[inline(always)]
fn start(packet: &impl Packet, segment: &Segment, offset: u32) -> Start {
    packet.read(segment.payload_at + offset).map_or(Start::Other, Start::of)
}
