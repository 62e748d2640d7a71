//! The responder: a segment and some look-ups give a reply, a handoff, or nothing.
//!
//! No timer ever runs here. The peer's retransmissions do all recovery, so a request is acknowledged only
//! together with its response.

mod host;

mod scan;

mod connection;

use connection::Connection;
pub use host::Host;
pub use scan::scan;

use crate::{
    cookie::{self, Mac},
    layout::{Destination, Flow, Handback, Lease, Piece, Port, Stage},
    outcome::Outcome,
    wire::{Frame, Reply, Segment, Unsent, destination_port, flag},
};

/// How far a flow's later segments may be from its first: we never send more, and a peer has no need to.
const OUR_SPAN: u32 = 1 << 16;
const THEIR_SPAN: u32 = 1 << 20;

/// The health port that a frame is for. Every other frame passes, uncounted.
#[inline(always)]
pub fn health_port(frame: &impl Frame, host: &impl Host) -> Option<Port> {
    destination_port(frame).filter(|port| host.is_health_port(*port))
}

/// Handles a frame for a health port. It is changed only if the outcome's fate is not to pass.
#[inline(always)]
pub fn respond(frame: &mut impl Frame, port: Port, host: &impl Host, scratch: &mut Piece) -> Outcome {
    let Some(segment) = Segment::parse(frame, port) else { return Outcome::Unusual };

    let mut destination = Destination { address: segment.tuple.local, port: Port { number: 0, ..port } };
    if !host.is_destination(&destination) {
        destination.port = port;
        if !host.is_destination(&destination) {
            return Outcome::OtherAddress;
        }
    }

    let now = host.now();
    let Some(lease) = host.lease() else { return Outcome::LeaseEnded };
    match segment.flags & (flag::SYN | flag::ACK | flag::RST | flag::FIN) {
        flag::SYN if now + Lease::WIND_DOWN_NS >= lease.deadline => Outcome::LeaseEnded,
        flag::SYN if is_handed_back(port, host, now) => {
            // What follows on these addresses belongs to the proxy's socket.
            host.forget(&segment.tuple);
            Outcome::HandedBack
        }
        flag::SYN => accept(frame, &segment, host, now),
        _ if now >= lease.deadline => Outcome::LeaseEnded,
        _ if segment.has(flag::SYN) || !segment.has(flag::ACK) => Outcome::NotOurs,
        _ => match prove(&segment, host, now) {
            Ok((flow, vouched)) => {
                Connection { frame, segment: &segment, host, lease, now, flow, vouched }.receive(scratch)
            }
            Err(outcome) => outcome,
        },
    }
}

/// Whether a port's new connections are the service proxy's. Those under way finish under the long lease.
#[inline(always)]
fn is_handed_back(port: Port, host: &impl Host, now: u64) -> bool {
    let (_, bit) = port.bit();
    let Some(handback) = host.handback(port) else { return false };
    if handback.closing & bit != 0 {
        return true;
    }
    handback.short_lease & bit != 0
        && now >= host.short_deadline()
        && !Handback::expects_proxy_header(host.proxy_header_at(port), now)
}

/// Answers a SYN. Nothing is allocated for it.
#[inline(always)]
fn accept(frame: &mut impl Frame, segment: &Segment, host: &impl Host, now: u64) -> Outcome {
    let tuple = &segment.tuple;
    if !host.is_prober(tuple.port.version, tuple.peer) {
        return Outcome::OtherSource;
    }
    let Some(secret) = host.secret() else { return Outcome::NotOurs };
    let mac = Mac::new(secret, tuple, cookie::epoch(now));
    let cookie = mac.cookie(segment.seq);
    host.note_cookie(mac.slot(), cookie);

    // A port that is reused quickly starts close to where its last connection did.
    let theirs = segment.seq.wrapping_add(1);
    if host.flow(tuple).is_some_and(|flow| flow.theirs != theirs) {
        host.forget(tuple);
    }
    sent(Reply { seq: cookie, ack: theirs, flags: flag::SYN | flag::ACK }.write_bare(frame, segment), Outcome::SynAck)
}

/// Finds the connection of ours that a segment belongs to, or says what to do with it instead. Also says whether
/// anything but the cookie vouches for it.
///
/// `ack - seq` of a long download takes every value sooner or later. So an offset that is merely close to 0 counts
/// only if we also remember having issued this very cookie.
#[inline(always)]
fn prove(segment: &Segment, host: &impl Host, now: u64) -> Result<(Flow, bool), Outcome> {
    let epoch = cookie::epoch(now);
    if let Some(flow) = host.flow(&segment.tuple)
        && epoch.wrapping_sub(flow.epoch) <= 2
        && segment.ack.wrapping_sub(flow.ours) < OUR_SPAN
        && segment.seq.wrapping_sub(flow.theirs) < THEIR_SPAN
    {
        return Ok((flow, true));
    }

    let secret = host.secret().ok_or(Outcome::NotOurs)?;
    for age in 0..2 {
        let mac = Mac::new(secret, &segment.tuple, epoch.wrapping_sub(age));
        let offset = mac.offset(segment.seq, segment.ack);
        let issued = host.recent_cookie(mac.slot()) == Some(segment.ack.wrapping_sub(1));
        // A keep-alive stands one byte before the first.
        if offset == 0 || issued && offset == u32::MAX && segment.len <= 1 {
            let (ours, theirs) = (segment.ack, segment.seq.wrapping_sub(offset));
            let flow = Flow { ours, theirs, epoch, stage: Stage::OPEN, request_at: 0, consumed: 0, tail: 0 };
            return Ok((flow, issued));
        }
        // It overtook the first segment. The stack would reset the connection.
        if issued && offset < OUR_SPAN {
            return Err(Outcome::Early);
        }
    }
    Err(Outcome::NotOurs)
}

#[inline(always)]
fn sent(result: Result<(), Unsent>, success: Outcome) -> Outcome {
    match result {
        Ok(()) => success,
        Err(Unsent::NoRoom) => Outcome::NoRoom,
        Err(Unsent::Spoilt) => Outcome::Failed,
    }
}
