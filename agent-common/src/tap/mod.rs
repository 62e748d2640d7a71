//! The tap: which segments at a pod's socket are sampled, and what the agent is told of them.
//!
//! [`crate::sample`] says how a segment names its request, and has the records. A packet to or from a port that is
//! not tapped costs its headers and one entry of an array. Only a sampled segment costs a look-up in a hash map.

mod host;

mod segment;

mod reply;
mod ring;

pub use host::{Host, Packet};
use reply::Reply;
use segment::{Direction, Segment};

use crate::sample::{self, Kind, Record, RequestState, Sample};

/// Handles a packet on its way to a pod: the new bytes of a sampled request go to the agent.
#[inline(always)]
pub fn ingress<H: Host>(packet: &H::Packet, host: &H) {
    let Some(segment) = Segment::parse(packet, Direction::ToPod) else { return };
    let Some(highest) = host.highest_threshold(segment.tuple.port.number) else { return };
    let state = RequestState::resolve(host.request_state(&segment.tuple), segment.ack);
    let Some(draw) = draw_if_sampled(host, &segment, state, highest) else { return };
    let Some(segment) = segment.trim_received(packet) else { return };
    let sample =
        Sample { tuple: segment.tuple, request: state.request, draw, seq: segment.seq, len: 0, kind: Kind::DATA };
    // Once a part of a request is lost, the rest would only take up room.
    if state.lost != 0 || ring::send_payload(host, packet, &segment, sample).is_none() {
        host.count_loss();
        host.store_request_state(&segment.tuple, RequestState { lost: 1, ..state });
    }
}

/// Handles a packet from a pod: the agent is told of the reply to a sampled request, without its bytes.
#[inline(always)]
pub fn egress<H: Host>(packet: &H::Packet, host: &H) {
    let Some(segment) = Segment::parse(packet, Direction::FromPod) else { return };
    let Some(highest) = host.highest_threshold(segment.tuple.port.number) else { return };
    let state = RequestState::resolve(host.request_state(&segment.tuple), segment.seq);
    let kind = match reply::classify(packet, &segment, state) {
        Reply::Interim => return note_interim(host, &segment, state),
        Reply::Final => Kind::RESPONSE,
        Reply::Other => Kind::OTHER_REPLY,
    };
    let Some(draw) = draw_if_sampled(host, &segment, state, highest) else { return };
    let kind = if state.lost == 0 { kind } else { Kind::REPLY_AFTER_LOSS };
    // Every later segment of a response is an `OTHER_REPLY`, so these must not use the room that is kept for replies.
    if kind == Kind::OTHER_REPLY && !ring::has_room(host) {
        return;
    }
    let sample = Sample { tuple: segment.tuple, request: state.request, draw, seq: segment.ack, len: 0, kind };
    let status = if kind == Kind::RESPONSE { reply::final_status(packet, &segment) } else { Record::NO_STATUS };
    if host.send(&Record::new(sample, status, host.now())).is_none() {
        host.count_loss();
    }
}

/// Remembers how far a tapped pod's 1xx response moves the acknowledgement number. This is done whether or not the
/// request is sampled, since the body that follows must never be taken for a request of its own.
#[inline(always)]
fn note_interim(host: &impl Host, segment: &Segment, state: RequestState) {
    if host.threshold(&segment.pod()).is_some() {
        let interim = segment.seq.wrapping_sub(state.request).wrapping_add(segment.len).max(state.interim);
        host.store_request_state(&segment.tuple, RequestState { interim, ..state });
    }
}

/// The request's draw, if it is below the pod's threshold. That is looked up only for a draw below the `highest`.
#[inline(always)]
fn draw_if_sampled(host: &impl Host, segment: &Segment, state: RequestState, highest: u64) -> Option<u32> {
    let draw = sample::draw(&host.secret(), &segment.tuple, state.request);
    (u64::from(draw) < highest && u64::from(draw) < host.threshold(&segment.pod())?).then_some(draw)
}
