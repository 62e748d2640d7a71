//! The responder: a segment and some look-ups give a reply, a handoff, or nothing.
//!
//! No timer ever runs here. The peer's retransmissions do all recovery, so a request is acknowledged only
//! together with its response.

mod host;

mod flows;
mod scan;

mod connection;

use bytemuck::Zeroable;
use connection::{Action, Connection, acknowledge, answer};
use flows::Match;
pub use host::Host;
pub use scan::scan;

use crate::{
    cookie,
    layout::{Destination, Handback, Lease, Piece, Port},
    outcome::Outcome,
    route::ReplyRoute,
    wire::{Frame, Reply, Segment, Unsent, destination_port, flag, mss},
};

/// The health port that a frame is for. Every other frame passes, uncounted.
#[inline(always)]
pub fn health_port(frame: &impl Frame, host: &impl Host) -> Option<Port> {
    destination_port(frame).filter(|port| host.is_health_port(*port))
}

/// Handles a frame for a health port. It is changed only if the outcome's fate is not to pass.
///
/// The verifier gives each chain of calls 512 bytes of stack. The steps are not inlined, so that their stack is shared.
#[inline(always)]
pub fn respond(frame: &mut impl Frame, port: Port, host: &impl Host, scratch: &mut Piece) -> Outcome {
    let segment = &mut Segment::zeroed();
    if !segment.fill_from(frame, port) {
        return Outcome::Unusual;
    }

    let now = host.arrival_time(segment);
    if let Some(reason) = reason_to_pass(segment, host, now) {
        return reason;
    }
    if segment.has(flag::SYN) {
        return match accept(frame, segment, host, now, scratch) {
            Admission::Accepted { cookie, mss } => send_syn_ack(frame, segment, cookie, mss),
            Admission::Passed(reason) => reason,
        };
    }
    if flows::ends_handshake(segment, host, now) {
        return Outcome::Absorbed;
    }
    // If the route has become unreachable since the handshake, the reply is still tried, to the frame's sender.
    if host.reply_route(segment, now) == ReplyRoute::NeedsTc {
        return Outcome::OtherNextHop;
    }
    match receive(frame, segment, host, now, scratch) {
        Action::NoReply(outcome) => outcome,
        Action::Acknowledge { ack, flags, outcome } => acknowledge(frame, segment, ack, flags, outcome),
        Action::Answer(response) => answer(frame, segment, host, now, response),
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
    match flows::find(segment, host, now) {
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
    flows::forget(host, &syn.tuple);
    reason
}

/// What becomes of a SYN. It fits a register, as what a BPF function returns must.
enum Admission {
    Accepted { cookie: u32, mss: u16 },
    Passed(Outcome),
}

/// Accepts a SYN, or says why it passes. Nothing is allocated for it.
#[inline(never)]
fn accept(frame: &impl Frame, syn: &Segment, host: &impl Host, now: u64, scratch: &mut Piece) -> Admission {
    let tuple = &syn.tuple;
    if !host.is_prober(tuple.port.version, tuple.peer) {
        return Admission::Passed(Outcome::OtherSource);
    }
    let our_mss = match host.reply_route(syn, now) {
        ReplyRoute::Usable { mss } => mss,
        ReplyRoute::NeedsTc => return Admission::Passed(Outcome::OtherNextHop),
        ReplyRoute::Unreachable => return Admission::Passed(leave_to_stack(syn, host, Outcome::NoRoute)),
    };
    let mss = announced_mss(frame, syn, host, scratch).unwrap_or(mss::DEFAULT).min(our_mss);
    if mss < mss::MIN {
        return Admission::Passed(leave_to_stack(syn, host, Outcome::TinyMss));
    }

    let Some(mac) = host.mac(tuple, cookie::epoch(now)) else { return Admission::Passed(Outcome::NotOurs) };
    let cookie = mac.cookie(syn.seq);
    host.note_cookie(mac.slot(), cookie);
    if mss < mss::DEFAULT {
        host.note_small_mss(cookie.wrapping_add(1), mss);
    }
    flows::forget_earlier(host, syn);
    Admission::Accepted { cookie, mss: our_mss }
}

#[inline(never)]
fn send_syn_ack(frame: &mut impl Frame, syn: &Segment, cookie: u32, mss: u16) -> Outcome {
    let reply = Reply { seq: cookie, ack: syn.seq.wrapping_add(1), flags: flag::SYN | flag::ACK };
    outcome_of(reply.write_bare_with_mss(frame, syn, mss), Outcome::SynAck)
}

/// The MSS in a SYN's options.
#[inline(always)]
fn announced_mss(frame: &impl Frame, syn: &Segment, host: &impl Host, scratch: &mut Piece) -> Option<u16> {
    let len = syn.payload_at.checked_sub(syn.options_at()).filter(|len| *len != 0)?;
    // Every common stack puts it first.
    if let Some(mss) = frame.read_header(syn.options_at()).and_then(mss::in_option) {
        return Some(mss);
    }
    frame.read_bytes(syn.options_at(), &mut scratch.bytes, len)?;
    scan::mss(host, scratch, len)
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
