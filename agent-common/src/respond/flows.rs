//! Remembering connections, and telling which of them a segment belongs to.

use bytemuck::Zeroable;

use super::Host;
use crate::{
    cookie::{self, Mac},
    layout::{Flow, HEAD_MAX, RESPONSE_MAX, Stage, Tuple},
    outcome::Outcome,
    slot::Slot,
    wire::{Segment, flag},
};

/// How far past our first byte a flow's segments may acknowledge. We never send more.
const OUR_SPAN: u32 = 1 << 16;
/// How far past the peer's first byte a flow's segments may start. A peer has no need to send more.
const THEIR_SPAN: u32 = 1 << 20;
/// A cookie is valid in the epoch that it was issued in, and in the next.
const COOKIE_EPOCHS: u32 = 2;

/// The connection of ours that a segment belongs to.
pub(super) struct Match {
    pub flow: Flow,
    /// A table has the connection or its cookie, so the cookie did not match by chance.
    pub is_confirmed: bool,
}

/// Whether a segment is the bare ACK that ends a handshake of ours. It needs no reply, and no flow.
#[inline(never)]
pub(super) fn ends_handshake(segment: &Segment, host: &impl Host, now: u64) -> bool {
    let answers_cookie = |mac: Mac| {
        mac.offset(segment.seq, segment.ack) == 0 && host.recent_cookie(mac.slot()) == Some(segment.ack.wrapping_sub(1))
    };
    segment.flags == flag::ACK
        && segment.len == 0
        && host.mac(&segment.tuple, cookie::epoch(now)).is_some_and(answers_cookie)
}

/// Finds the connection of ours that a segment belongs to, or says what to do with the segment instead.
#[inline(always)]
pub(super) fn find(segment: &Segment, host: &impl Host, now: u64) -> Result<Match, Outcome> {
    let epoch = cookie::epoch(now);
    let fits = |flow: &Flow| {
        flow.is_valid_in(epoch)
            && segment.ack.wrapping_sub(flow.ours) < OUR_SPAN
            && segment.seq.wrapping_sub(flow.theirs) < THEIR_SPAN
    };
    let tuple = &segment.tuple;
    match in_slot(host, tuple).filter(fits).or_else(|| host.flow(tuple).filter(fits)) {
        Some(flow) => Ok(Match { flow, is_confirmed: true }),
        None => find_by_cookie(segment, host, epoch),
    }
}

/// `ack - seq` of a long download takes every value sooner or later. So an offset that is merely close to 0 counts
/// only if we also remember having issued this very cookie.
#[inline(always)]
fn find_by_cookie(segment: &Segment, host: &impl Host, epoch: u32) -> Result<Match, Outcome> {
    let new_flow = |ours, theirs, stage| Flow { ours, theirs, epoch, stage, request_at: 0, consumed: 0, tail: 0 };
    for age in 0..COOKIE_EPOCHS {
        let mac = host.mac(&segment.tuple, epoch.wrapping_sub(age)).ok_or(Outcome::NotOurs)?;
        let offset = mac.offset(segment.seq, segment.ack);
        let recent_ours = host.recent_cookie(mac.slot()).map(|cookie| cookie.wrapping_add(1));
        let issued = recent_ours == Some(segment.ack);
        // A keep-alive's sequence number is one before that of the first byte.
        if offset == 0 || issued && offset == u32::MAX && segment.len <= 1 {
            let flow = new_flow(segment.ack, segment.seq.wrapping_sub(offset), Stage::OPEN);
            return Ok(Match { flow, is_confirmed: issued });
        }
        // The segment overtook the first one. If it were passed, the stack would reset the connection.
        if issued && offset < OUR_SPAN {
            return Err(Outcome::Early);
        }
        if segment.has(flag::FIN)
            && segment.len == 0
            && let ours = closed_earlier(segment, host, recent_ours.unwrap_or(0))
            && acknowledges_response(segment, ours)
            && mac.offset(segment.seq, ours) < HEAD_MAX
        {
            return Ok(Match { flow: new_flow(ours, segment.seq, Stage::ANSWERED), is_confirmed: true });
        }
    }
    Err(Outcome::NotOurs)
}

/// Our first sequence number in the closed connection whose FIN this could be, if its slot still lists one, and else
/// `fallback`. A connection gives up its slot with its first FIN.
#[inline(never)]
fn closed_earlier(fin: &Segment, host: &impl Host, fallback: u32) -> u32 {
    let listed = |slot: &mut Slot| slot.earlier.iter().copied().find(|ours| acknowledges_response(fin, *ours));
    host.with_slot(&fin.tuple, |slot| listed(slot).unwrap_or(fallback)).unwrap_or(fallback)
}

/// Whether a segment acknowledges part of a response that started at `ours`, or all of it and our FIN.
#[inline(always)]
fn acknowledges_response(segment: &Segment, ours: u32) -> bool {
    (1..=RESPONSE_MAX as u32 + 1).contains(&segment.ack.wrapping_sub(ours))
}

#[inline(always)]
fn in_slot(host: &impl Host, tuple: &Tuple) -> Option<Flow> {
    host.with_slot(tuple, |slot| slot.tuple.is(tuple).then_some(slot.flow)).flatten()
}

/// Remembers a connection that is about to get its response: in its slot if that is free, or else as a flow.
#[inline(always)]
pub(super) fn remember_answered(host: &impl Host, tuple: &Tuple, flow: &Flow, now: u64) {
    let took_slot = now < host.slots_deadline()
        && host.with_slot(tuple, |slot| {
            if slot.is_in_use(cookie::epoch(now)) && !slot.tuple.is(tuple) {
                return false;
            }
            slot.take(tuple, flow);
            true
        }) == Some(true);
    if !took_slot {
        host.remember(tuple, flow);
    }
}

/// Lets another connection take the slot of one that its peer has closed.
#[inline(always)]
pub(super) fn note_closed(host: &impl Host, tuple: &Tuple) {
    host.with_slot(tuple, |slot| {
        if slot.tuple.is(tuple) {
            slot.is_open = 0;
        }
    });
}

/// Forgets the earlier connection on a SYN's addresses, unless the SYN is its own, sent again. A port that is reused
/// quickly starts close to where its last connection did, so the two could be mixed up.
#[inline(always)]
pub(super) fn forget_earlier(host: &impl Host, syn: &Segment) {
    let is_earlier = |flow: Flow| flow.theirs != syn.seq.wrapping_add(1);
    if in_slot(host, &syn.tuple).is_some_and(is_earlier) || host.flow(&syn.tuple).is_some_and(is_earlier) {
        forget(host, &syn.tuple);
    }
}

#[inline(always)]
pub(super) fn forget(host: &impl Host, tuple: &Tuple) {
    host.with_slot(tuple, |slot| {
        if slot.tuple.is(tuple) {
            slot.tuple.port = Zeroable::zeroed();
            slot.is_open = 0;
        }
    });
    host.forget(tuple);
}
