//! The responder: a segment and some look-ups give a reply, a handoff, or nothing.
//!
//! No timer ever runs here. The peer's retransmissions do all recovery, so a request is acknowledged only
//! together with its response.

mod host;

mod scan;

mod connection;

use connection::{Action, Connection, acknowledge, answer};
pub use host::Host;
pub use scan::scan;

use crate::{
    cookie::{self, Mac},
    layout::{Destination, Flow, Handback, Lease, Piece, Port, Stage},
    outcome::Outcome,
    route::ReplyRoute,
    wire::{Frame, Reply, Segment, Unsent, destination_port, flag, mss},
};

/// How far past our first byte a flow's segments may acknowledge. We never send more.
const OUR_SPAN: u32 = 1 << 16;
/// How far past the peer's first byte a flow's segments may start. A peer has no need to send more.
const THEIR_SPAN: u32 = 1 << 20;
/// A cookie is valid in the epoch that it was issued in, and in the next.
const COOKIE_EPOCHS: u32 = 2;
/// A flow is valid for this many epochs after the one in which its first data arrived.
const FLOW_AGE_MAX: u32 = 2;

/// The health port that a frame is for. Every other frame passes, uncounted.
#[inline(always)]
pub fn health_port(frame: &impl Frame, host: &impl Host) -> Option<Port> {
    destination_port(frame).filter(|port| host.is_health_port(*port))
}

/// Handles a frame for a health port. It is changed only if the outcome's fate is not to pass.
///
/// Linux 6.1 gives each chain of calls 512 bytes of stack. The steps are not inlined, so that their stack is shared.
#[inline(always)]
pub fn respond(frame: &mut impl Frame, port: Port, host: &impl Host, scratch: &mut Piece) -> Outcome {
    let Some(segment) = &Segment::parse(frame, port) else { return Outcome::Unusual };

    let now = host.now();
    if let Some(reason) = reason_to_pass(segment, host, now) {
        return reason;
    }
    if segment.has(flag::SYN) {
        return accept(frame, segment, host, now, scratch);
    }
    // If the route has become unreachable since the handshake, the reply is still tried, to the frame's sender.
    if host.reply_route(segment, now) == ReplyRoute::NeedsTc {
        return Outcome::OtherNextHop;
    }
    match receive(frame, segment, host, now, scratch) {
        Action::NoReply(outcome) => outcome,
        Action::Acknowledge { ack, flags, outcome } => acknowledge(frame, segment, ack, flags, outcome),
        Action::Answer { head_only } => answer(frame, segment, host, now, head_only),
    }
}

/// Why a segment passes, if its address, its flags or the lease say so.
#[inline(never)]
fn reason_to_pass(segment: &Segment, host: &impl Host, now: u64) -> Option<Outcome> {
    let port = segment.tuple.port;
    let mut destination = Destination { address: segment.tuple.local, port: Port { number: 0, ..port } };
    if !host.is_destination(&destination) {
        destination.port = port;
        if !host.is_destination(&destination) {
            return Some(Outcome::OtherAddress);
        }
    }

    let Some(lease) = host.lease() else { return Some(Outcome::LeaseEnded) };
    let opens_connection = segment.flags & (flag::SYN | flag::ACK | flag::RST | flag::FIN) == flag::SYN;
    if opens_connection {
        if now + Lease::WIND_DOWN_NS >= lease.deadline {
            return Some(Outcome::LeaseEnded);
        }
        if is_handed_back(port, host, now) {
            return Some(leave_to_stack(segment, host, Outcome::HandedBack));
        }
        return None;
    }
    if now >= lease.deadline {
        return Some(Outcome::LeaseEnded);
    }
    if segment.has(flag::SYN) || !segment.has(flag::ACK) {
        return Some(Outcome::NotOurs);
    }
    None
}

/// Takes in a segment that follows the handshake, if its connection is ours.
#[inline(never)]
fn receive(frame: &impl Frame, segment: &Segment, host: &impl Host, now: u64, scratch: &mut Piece) -> Action {
    match find_flow(segment, host, now) {
        Ok(Match { flow, is_confirmed }) => {
            Connection { frame, segment, host, now, flow, is_confirmed }.receive(scratch)
        }
        Err(outcome) => Action::NoReply(outcome),
    }
}

/// Whether a port's new connections are the service proxy's. Those under way finish under the long lease.
#[inline(always)]
fn is_handed_back(port: Port, host: &impl Host, now: u64) -> bool {
    let (_, mask) = port.bit();
    let Some(handback) = host.handback(port) else { return false };
    if handback.closing & mask != 0 {
        return true;
    }
    handback.short_lease & mask != 0
        && now >= host.short_lease_deadline()
        && !Handback::expects_proxy_header(host.proxy_header_at(port), now)
}

/// Passes a SYN. What follows on its addresses belongs to the stack's socket.
#[inline(always)]
fn leave_to_stack(syn: &Segment, host: &impl Host, reason: Outcome) -> Outcome {
    host.forget(&syn.tuple);
    reason
}

/// Answers a SYN. Nothing is allocated for it.
#[inline(never)]
fn accept(frame: &mut impl Frame, segment: &Segment, host: &impl Host, now: u64, scratch: &mut Piece) -> Outcome {
    let tuple = &segment.tuple;
    if !host.is_prober(tuple.port.version, tuple.peer) {
        return Outcome::OtherSource;
    }
    let our_mss = match host.reply_route(segment, now) {
        ReplyRoute::Usable { mss } => mss,
        ReplyRoute::NeedsTc => return Outcome::OtherNextHop,
        ReplyRoute::Unreachable => return leave_to_stack(segment, host, Outcome::NoRoute),
    };
    let mss = announced_mss(frame, segment, host, scratch).unwrap_or(mss::DEFAULT).min(our_mss);
    if mss < mss::MIN {
        return leave_to_stack(segment, host, Outcome::TinyMss);
    }

    let Some(secret) = host.secret() else { return Outcome::NotOurs };
    let mac = Mac::new(secret, tuple, cookie::epoch(now));
    let cookie = mac.cookie(segment.seq);
    host.note_cookie(mac.slot(), cookie);
    if mss < mss::DEFAULT {
        host.note_small_mss(cookie.wrapping_add(1), mss);
    }

    // A port that is reused quickly starts close to where its last connection did.
    let theirs = segment.seq.wrapping_add(1);
    if host.flow(tuple).is_some_and(|flow| flow.theirs != theirs) {
        host.forget(tuple);
    }
    let reply = Reply { seq: cookie, ack: theirs, flags: flag::SYN | flag::ACK };
    outcome_of(reply.write_bare_with_mss(frame, segment, our_mss), Outcome::SynAck)
}

/// The MSS in a SYN's options.
#[inline(always)]
fn announced_mss(frame: &impl Frame, syn: &Segment, host: &impl Host, scratch: &mut Piece) -> Option<u16> {
    let len = syn.payload_at.checked_sub(syn.options_at()).filter(|len| *len != 0)?;
    frame.read_bytes(syn.options_at(), &mut scratch.bytes, len)?;
    scan::mss(host, scratch, len)
}

/// The connection of ours that a segment belongs to.
struct Match {
    flow: Flow,
    /// The table of flows or of recent cookies has the connection, so the cookie did not match by chance.
    is_confirmed: bool,
}

/// Finds the connection of ours that a segment belongs to, or says what to do with the segment instead.
///
/// `ack - seq` of a long download takes every value sooner or later. So an offset that is merely close to 0 counts
/// only if we also remember having issued this very cookie.
#[inline(always)]
fn find_flow(segment: &Segment, host: &impl Host, now: u64) -> Result<Match, Outcome> {
    let epoch = cookie::epoch(now);
    if let Some(flow) = host.flow(&segment.tuple)
        && epoch.wrapping_sub(flow.epoch) <= FLOW_AGE_MAX
        && segment.ack.wrapping_sub(flow.ours) < OUR_SPAN
        && segment.seq.wrapping_sub(flow.theirs) < THEIR_SPAN
    {
        return Ok(Match { flow, is_confirmed: true });
    }

    let secret = host.secret().ok_or(Outcome::NotOurs)?;
    for age in 0..COOKIE_EPOCHS {
        let mac = Mac::new(secret, &segment.tuple, epoch.wrapping_sub(age));
        let offset = mac.offset(segment.seq, segment.ack);
        let issued = host.recent_cookie(mac.slot()) == Some(segment.ack.wrapping_sub(1));
        // A keep-alive's sequence number is one before that of the first byte.
        if offset == 0 || issued && offset == u32::MAX && segment.len <= 1 {
            let ours = segment.ack;
            let theirs = segment.seq.wrapping_sub(offset);
            let flow = Flow { ours, theirs, epoch, stage: Stage::OPEN, request_at: 0, consumed: 0, tail: 0 };
            return Ok(Match { flow, is_confirmed: issued });
        }
        // The segment overtook the first one. If it were passed, the stack would reset the connection.
        if issued && offset < OUR_SPAN {
            return Err(Outcome::Early);
        }
    }
    Err(Outcome::NotOurs)
}

/// The outcome of writing a reply.
#[inline(always)]
fn outcome_of(result: Result<(), Unsent>, success: Outcome) -> Outcome {
    match result {
        Ok(()) => success,
        Err(Unsent::NoRoom) => Outcome::NoRoom,
        Err(Unsent::Spoilt) => Outcome::Failed,
    }
}
