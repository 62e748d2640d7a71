//! Dividing a segment's payload into the ring's entries, and the ring's room between data and replies.

use super::{
    Host, Payload,
    segment::{Direction, Segment},
};
use crate::sample::{Kind, RING_BYTES, Record, Sample};

/// Data stops this many bytes short of a full ring, so that the replies that end its requests still get through.
const KEPT_FOR_REPLIES: u32 = 1 << 20;
// The size of an entry must be a constant, so there are three, with room for this much data.
const SMALL: usize = 512;
const MEDIUM: usize = 2048;
const LARGE: usize = 8192;
/// The largest packet that GRO or GSO makes.
const PACKET_MAX: u32 = 512 * 1024;

/// Whether the ring has room besides what is kept for replies.
#[inline(always)]
pub(super) fn has_room(host: &impl Host) -> bool {
    host.ring_backlog() < u64::from(RING_BYTES - KEPT_FOR_REPLIES)
}

/// Sends a record without data, which may use the room that is kept for replies.
#[inline(always)]
pub(super) fn send(host: &impl Host, record: &Record) {
    if host.send(record).is_none() {
        host.count_loss();
    }
}

/// Sends a record that is about a connection, whose last sampled request has this number.
#[inline(always)]
pub(super) fn notify(host: &impl Host, segment: &Segment, kind: Kind, request: u32) {
    let sample = Sample { tuple: segment.tuple, request, draw: 0, seq: segment.ack, len: 0, kind };
    send(host, &Record::new(sample, host.now()));
}

/// Sends the payload of a packet to a pod. Fails if the ring has no room for all of it.
#[inline(always)]
pub fn send_request_bytes<H: Host>(packet: &H::Packet, host: &H, payload: Payload) -> Option<()> {
    let Payload { kind, request, draw, skipped } = payload;
    let segment = Segment::parse(packet, Direction::ToPod)?.skip(skipped)?;
    send_payload(host, packet, &segment, Sample { tuple: segment.tuple, request, draw, seq: segment.seq, len: 0, kind })
}

/// Sends the payload of a packet from a pod. Fails if the ring has no room for all of it.
#[inline(always)]
pub fn send_response_bytes<H: Host>(packet: &H::Packet, host: &H, kind: Kind, request: u32) -> Option<()> {
    let segment = Segment::parse(packet, Direction::FromPod)?.skip(0)?;
    let sample = Sample { tuple: segment.tuple, request, draw: 0, seq: segment.seq, len: 0, kind };
    send_payload(host, packet, &segment, sample)
}

/// Sends a segment's payload, in pieces.
#[inline(always)]
fn send_payload<H: Host>(host: &H, packet: &H::Packet, segment: &Segment, sample: Sample) -> Option<()> {
    if !has_room(host) {
        return None;
    }
    let mut record = Record::new(sample, host.now());
    let mut offset = segment.payload_at;
    let mut left = segment.len;
    // The loop has one path, since Linux 6.1 walks every combination of its iterations' paths.
    for _ in 1..PACKET_MAX / LARGE as u32 {
        // Without `black_box` the compiler works out a count of iterations, whose bound the verifier cannot see.
        if core::hint::black_box(left) <= LARGE as u32 {
            break;
        }
        send_piece::<LARGE, H>(host, packet, record, offset, LARGE as u32)?;
        offset += LARGE as u32;
        left = left.wrapping_sub(LARGE as u32);
        record.sample.seq = record.sample.seq.wrapping_add(LARGE as u32);
    }
    match left as usize {
        len if len <= SMALL => send_piece::<SMALL, H>(host, packet, record, offset, left),
        len if len <= MEDIUM => send_piece::<MEDIUM, H>(host, packet, record, offset, left),
        len if len <= LARGE => send_piece::<LARGE, H>(host, packet, record, offset, left),
        _ => None,
    }
}

#[inline(always)]
fn send_piece<const N: usize, H: Host>(
    host: &H,
    packet: &H::Packet,
    mut record: Record,
    offset: u32,
    len: u32,
) -> Option<()> {
    record.sample.len = len as u16;
    host.send_with_data::<N>(record, packet, offset, len)
}
