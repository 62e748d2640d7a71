//! The client's segments.

use bytemuck::Zeroable;

use super::{
    Followed, Host, Packet, Payload,
    connection::Connection,
    http2, ring,
    segment::{Direction, Segment},
};
use crate::sample::{Kind, LATE_DATA_MAX, RequestState};

/// Handles a packet on its way to a pod: the new bytes of a sampled request go to the agent.
#[inline(always)]
pub fn ingress<H: Host>(packet: &H::Packet, host: &H) {
    let Some(segment) = Segment::parse(packet, Direction::ToPod) else { return };
    if segment.len == 0 && segment.is_ordinary() {
        return;
    }
    let Some(connection) = Connection::of(host, &segment) else { return };
    if http2::take_from_client(packet, host, &connection, &segment) {
        return;
    }
    if segment.resets() {
        if let Some(followed) = connection.followed(host) {
            ring::notify(host, &segment, Kind::RESET, followed.request);
            connection.forget(host);
        }
        return;
    }
    if segment.len == 0 {
        return;
    }

    let state = RequestState::resolve(host.request_state(&segment.tuple), segment.ack);
    let Some((kind, draw)) = classify(host, &connection, &segment, state) else { return };
    let Some(new) = segment.trim_received(packet) else { return };
    if kind == Kind::DATA {
        follow_request(packet, host, &connection, &new, state.request);
    }
    let payload = Payload { kind, request: state.request, draw, skipped: segment.len - new.len };
    // Once a part of a request is lost, the rest would only take up room.
    if state.lost != 0 || host.send_request_bytes(packet, payload).is_none() {
        host.count_loss();
        if kind == Kind::DATA {
            host.store_request_state(&segment.tuple, RequestState { lost: 1, ..state });
        }
    }
}

/// The kind and the draw of a segment's records. `None` if the agent does not need its bytes.
#[inline(always)]
fn classify(host: &impl Host, connection: &Connection, segment: &Segment, state: RequestState) -> Option<(Kind, u32)> {
    if !segment.is_ordinary() {
        return (segment.opens() && host.thresholds(&segment.pod())?.request > 0).then_some((Kind::SYN_DATA, 0));
    }
    if let Some(sampled) = connection.sampled(host, segment, state.request) {
        return Some((Kind::DATA, sampled.draw));
    }
    let followed = connection.followed(host)?;
    let is_near = segment.seq.wrapping_sub(followed.response_ack) < LATE_DATA_MAX;
    (followed.sends_late() && is_near).then_some((Kind::LATE_DATA, 0))
}

/// Follows the connection from a sampled request's first segment. What is sent of an earlier exchange goes on, since
/// this may be the rest of its request.
#[inline(always)]
fn follow_request(packet: &impl Packet, host: &impl Host, connection: &Connection, segment: &Segment, request: u32) {
    let earlier = connection.followed(host);
    if earlier.is_none_or(|followed| followed.request != request) {
        let is_bodiless = matches!(packet.read::<[u8; 4]>(segment.payload_at).as_ref(), Some(b"GET " | b"HEAD")).into();
        connection.follow(host, Followed { request, is_bodiless, ..earlier.unwrap_or(Followed::zeroed()) });
    }
}
