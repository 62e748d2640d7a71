//! HTTP/2 connections. Each header block depends on those before it, so the agent gets all of the client's bytes, and
//! samples the streams itself.

use super::{Host, Packet, Payload, connection::Connection, ring, segment::Segment};
use crate::sample::{Kind, Start};

/// How many places [`find`] tries. The longest PROXY header of version 1 has 107 bytes.
const SEARCH_MAX: u32 = 256;
const PREFACE_START: [u8; 8] = *b"PRI * HT";

/// Handles a client's segment if it is of an HTTP/2 connection, and says whether it is.
#[inline(always)]
pub(super) fn take_from_client<H: Host>(
    packet: &H::Packet,
    host: &H,
    connection: &Connection,
    segment: &Segment,
) -> bool {
    let mut is_known = connection.http2_ack(host).is_some();
    if is_known && (segment.resets() || segment.opens()) {
        end(host, connection, segment);
        is_known = false;
    }
    if !is_known && (segment.resets() || !has_preface(packet, host, segment)) {
        return false;
    }
    if host.thresholds(&segment.pod()).is_none_or(|thresholds| thresholds.request == 0) {
        return true;
    }
    if !is_known {
        connection.store_http2_ack(host, segment.seq);
    }
    if let Some(new) = segment.trim_received(packet) {
        let payload = Payload { kind: Kind::HTTP2_CLIENT_DATA, request: 0, draw: 0, skipped: segment.len - new.len };
        if host.send_request_bytes(packet, payload).is_none() {
            host.count_loss();
        }
    }
    true
}

/// Whether a segment starts with the client's preface, after any PROXY header.
#[inline(always)]
fn has_preface<H: Host>(packet: &H::Packet, host: &H, segment: &Segment) -> bool {
    let Some(start) = packet.read::<[u8; 16]>(segment.payload_at) else { return false };
    let header_len = match start {
        [b'P', b'R', b'I', b' ', ..] => 0,
        [b'P', b'R', b'O', b'X', ..] => host.find(packet, segment.payload_at, *b"\nPRI").map_or(0, |at| at + 1),
        [b'\r', b'\n', b'\r', b'\n', .., high, low] => 16 + u32::from(u16::from_be_bytes([high, low])),
        _ => return false,
    };
    packet.read(segment.payload_at + header_len) == Some(PREFACE_START)
}

/// What a pod's segment shows of its connection's protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    Http1,
    /// It accepts an upgrade to `h2c`, or answers a stream. That is how a connection from before the tap is found.
    Http2,
    Nothing,
}

impl Sign {
    #[inline(always)]
    pub fn of<H: Host>(packet: &H::Packet, host: &H, segment: &Segment, first_bytes: [u8; 12]) -> Self {
        const HEADERS: u8 = 1;
        const END_HEADERS: u8 = 4;
        /// `END_STREAM` and `PRIORITY`.
        const OPTIONAL_FLAGS: u8 = 0x21;
        let is_http2 = match first_bytes {
            [0, high, low, HEADERS, flags, 0..=0x7f, _, _, stream, ..] => {
                let is_whole = 9 + u32::from(u16::from_be_bytes([high, low])) <= segment.len;
                is_whole && flags & !OPTIONAL_FLAGS == END_HEADERS && stream % 2 == 1
            }
            _ if Start::of(first_bytes) != Start::Final => false,
            [.., b'1', b'0', b'1'] => host.find(packet, segment.payload_at, *b"h2c\r").is_some(),
            _ => return Self::Http1,
        };
        if is_http2 { Self::Http2 } else { Self::Nothing }
    }
}

/// Handles a pod's segment on an HTTP/2 connection. The agent knows the pod to have acknowledged `reported_ack`.
#[inline(always)]
pub(super) fn take_from_pod<H: Host>(
    packet: &H::Packet,
    host: &H,
    connection: &Connection,
    segment: &Segment,
    reported_ack: u32,
) {
    if segment.is_ordinary()
        && let Some(thresholds) = host.thresholds(&segment.pod()).filter(|thresholds| thresholds.request > 0)
    {
        // A later acknowledgement makes up for one that has no room.
        if segment.ack != reported_ack && ring::has_room(host) {
            ring::notify(host, segment, Kind::HTTP2_ACKNOWLEDGED, 0);
            connection.store_http2_ack(host, segment.ack);
        }
        let is_wanted = thresholds.status > 0 && segment.len > 0;
        if is_wanted && host.send_response_bytes(packet, Kind::HTTP2_POD_DATA, 0).is_none() {
            host.count_loss();
        }
    }
    if segment.resets() || segment.closes() {
        end(host, connection, segment);
    }
}

#[inline(always)]
pub(super) fn end(host: &impl Host, connection: &Connection, segment: &Segment) {
    ring::notify(host, segment, Kind::HTTP2_CLOSED, 0);
    connection.forget_http2(host);
}

/// How far behind the offset `from` a packet first has these bytes.
#[inline(always)]
pub fn find(packet: &impl Packet, from: u32, wanted: [u8; 4]) -> Option<u32> {
    for at in 0..SEARCH_MAX {
        if packet.read::<u32>(from + at)? == u32::from_ne_bytes(wanted) {
            return Some(at);
        }
    }
    None
}
