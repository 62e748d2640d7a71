//! The pod's segments.

use super::{
    Followed, Host,
    connection::{Connection, Sampled},
    http2::{self, Sign},
    reply::{self, Reply},
    ring,
    segment::{Direction, Segment},
};
use crate::sample::{Kind, LATE_DATA_MAX, RESPONSE_WIRE_MAX, Record, RequestState, Sample, Start};

/// Handles a packet from a pod: the agent is told of the reply to a sampled request. It gets the response's bytes only
/// where it has asked for them.
#[inline(always)]
pub fn egress<H: Host>(packet: &H::Packet, host: &H) {
    let Some(segment) = Segment::parse(packet, Direction::FromPod) else { return };
    let Some(connection) = Connection::of(host, &segment) else { return };
    let first_bytes = segment.first_bytes(packet);
    let (start, sign) = (Start::of(first_bytes), Sign::of(packet, host, &segment, first_bytes));
    let reported_ack = match connection.http2_ack(host) {
        Some(ack) if sign != Sign::Http1 => ack,
        known => {
            if known.is_some() {
                http2::end(host, &connection, &segment);
            }
            take_as_http1(packet, host, &connection, &segment, start);
            if sign != Sign::Http2 {
                return;
            }
            // Any other number than the segment's has that reported, and the connection noted.
            !segment.ack
        }
    };
    http2::take_from_pod(packet, host, &connection, &segment, reported_ack);
}

#[inline(always)]
fn take_as_http1<H: Host>(packet: &H::Packet, host: &H, connection: &Connection, segment: &Segment, start: Start) {
    if segment.is_ordinary() {
        report_acknowledgement(host, connection, segment);
        if segment.len > 0 {
            report_reply(packet, host, connection, segment, start);
        }
    }

    let Some(followed) = connection.followed(host) else { return };
    if segment.resets() {
        ring::notify(host, segment, Kind::RESET, followed.request);
        return connection.forget(host);
    }
    let end_in_response = segment.seq.wrapping_add(segment.len).wrapping_sub(followed.response_seq);
    let is_wanted = end_in_response.saturating_sub(segment.len) < RESPONSE_WIRE_MAX;
    let is_sent = followed.sends_response() && segment.len > 0 && is_wanted;
    if is_sent && host.send_response_bytes(packet, Kind::RESPONSE_DATA, followed.request).is_none() {
        host.count_loss();
        ring::notify(host, segment, Kind::RESPONSE_LOST, followed.request);
        return connection.forget(host);
    }
    if segment.closes() {
        ring::notify(host, segment, Kind::POD_CLOSED, followed.request);
    }
}

/// Says so when the pod acknowledges what may be the rest of a request that it has answered.
#[inline(always)]
fn report_acknowledgement(host: &impl Host, connection: &Connection, segment: &Segment) {
    let Some(mut followed) = connection.followed(host).filter(Followed::sends_late) else { return };
    if segment.ack != followed.reported_ack {
        ring::notify(host, segment, Kind::ACKNOWLEDGED, followed.request);
        followed.reported_ack = segment.ack;
        if segment.ack.wrapping_sub(followed.response_ack) >= LATE_DATA_MAX {
            followed.sequel &= !u32::from(Record::SENDS_LATE);
        }
        connection.follow(host, followed);
    }
}

/// Says what a segment with data means for a sampled request.
#[inline(always)]
fn report_reply<H: Host>(packet: &H::Packet, host: &H, connection: &Connection, segment: &Segment, start: Start) {
    let state = RequestState::resolve(host.request_state(&segment.tuple), segment.seq);
    let (reply, status_line) = reply::classify(packet, host, segment, start, state);
    let mut may_have_body = true;
    if reply != Reply::Other
        && let Some(followed) = connection.followed(host)
    {
        may_have_body = followed.is_bodiless == 0;
        // A body may look like a response, and a response's start may be sent again.
        let is_repeated = followed.response_seq.wrapping_sub(segment.seq) < segment.len;
        if followed.sequel != 0 && (segment.ack == followed.response_ack || is_repeated) {
            return;
        }
        match reply {
            Reply::Interim => connection.follow(host, Followed { sequel: 0, ..followed }),
            Reply::Final | Reply::Other => connection.forget(host),
        }
    }

    let kind = match reply {
        Reply::Interim => return note_interim(host, segment, state),
        _ if state.lost != 0 => Kind::REPLY_AFTER_LOSS,
        Reply::Final => Kind::RESPONSE,
        Reply::Other => Kind::OTHER_REPLY,
    };
    let Some(Sampled { draw, with_response }) = connection.sampled(host, segment, state.request) else { return };
    // Every later segment of a response is an `OTHER_REPLY`, so these must not use the room that is kept for replies.
    if kind == Kind::OTHER_REPLY && !ring::has_room(host) {
        return;
    }
    let sample = Sample { tuple: segment.tuple, request: state.request, draw, seq: segment.ack, len: 0, kind };
    let mut record = Record::new(sample, host.now());
    if kind == Kind::RESPONSE
        && let Some(status) = status_line.status(packet, segment)
    {
        record.status = status;
        record.response_seq = segment.seq.wrapping_add(status_line.offset);
        record.sequel = u8::from(with_response) * Record::SENDS_RESPONSE + u8::from(may_have_body) * Record::SENDS_LATE;
        follow_response(host, connection, &record);
    }
    ring::send(host, &record);
}

#[inline(always)]
fn follow_response(host: &impl Host, connection: &Connection, response: &Record) {
    if response.sequel != 0 {
        let followed = Followed {
            connection: 0,
            request: response.sample.request,
            is_bodiless: 0,
            sequel: response.sequel.into(),
            response_seq: response.response_seq,
            response_ack: response.sample.seq,
            reported_ack: response.sample.seq,
        };
        connection.follow(host, followed);
    }
}

/// Remembers how far a tapped pod's 1xx response moves the acknowledgement number. This is done whether or not the
/// request is sampled, since the body that follows must never be taken for a request of its own.
#[inline(always)]
fn note_interim(host: &impl Host, segment: &Segment, state: RequestState) {
    if host.thresholds(&segment.pod()).is_some() {
        let interim = segment.seq.wrapping_sub(state.request).wrapping_add(segment.len).max(state.interim);
        host.store_request_state(&segment.tuple, RequestState { interim, ..state });
    }
}
