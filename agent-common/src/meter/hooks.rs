//! From packets to their connection's [`Conversation`].

use super::{Conversation, Host, conversation::Data};
use crate::{
    layout::Source,
    sample::connection_hash,
    tap::{
        Packet,
        segment::{Direction, Segment},
    },
};

/// Handles a packet on its way to a pod.
#[inline(always)]
pub fn ingress(packet: &impl Packet, host: &impl Host) {
    let Some((segment, hash)) = parse(packet, host, Direction::ToPod) else { return };
    host.with_slot(slot(hash), |conversation| {
        let is_known = conversation.connection == hash;
        if segment.opens() || !is_known && segment.len > 0 {
            admit(host, &segment, hash, conversation);
        }
        if conversation.connection != hash {
            return;
        }
        let mut is_closing = segment.closes() || segment.resets();
        if segment.is_ordinary() && segment.trim_received(packet).is_some() {
            is_closing |= conversation.take_from_client(data(packet, host, &segment, segment.ack));
        }
        if is_closing && conversation.is_waiting() {
            host.count(&segment.pod(), |counts| conversation.close(true, now(host), counts));
        }
    });
}

/// Handles a packet from a pod.
#[inline(always)]
pub fn egress(packet: &impl Packet, host: &impl Host) {
    let Some((segment, hash)) = parse(packet, host, Direction::FromPod) else { return };
    host.with_slot(slot(hash), |conversation| {
        if conversation.connection != hash || !conversation.is_waiting() {
            return;
        }
        host.count(&segment.pod(), |counts| {
            let end = segment.seq.wrapping_add(segment.len);
            if segment.len > 0 && conversation.awaits(end) {
                conversation.take_from_pod(data(packet, host, &segment, end), counts);
            }
            if (segment.closes() || segment.resets()) && conversation.is_waiting() {
                conversation.close(false, 0, counts);
            }
        });
    });
}

/// A segment that may matter, and its connection's hash.
#[inline(always)]
fn parse(packet: &impl Packet, host: &impl Host, direction: Direction) -> Option<(Segment, u64)> {
    let segment = Segment::parse(packet, direction)?;
    let is_bare_ack = segment.len == 0 && segment.is_ordinary() && !segment.closes();
    (!is_bare_ack && host.may_be_metered(segment.tuple.port.number))
        .then(|| (segment, connection_hash(&host.secret(), &segment.tuple)))
}

/// Gives a connection its slot if the pod's port is metered. Probes come from the node's own addresses, and get none.
#[inline(always)]
fn admit(host: &impl Host, segment: &Segment, hash: u64, slot: &mut Conversation) {
    host.count(&segment.pod(), |counts| {
        if !host.is_nodes_own(&Source::new(segment.tuple.port.version, segment.tuple.peer)) {
            *slot = Conversation::new(hash, segment.opens());
            if segment.opens() {
                counts.add_connection();
            }
        }
    });
}

#[inline(always)]
fn data(packet: &impl Packet, host: &impl Host, segment: &Segment, pod_seq: u32) -> Data {
    Data { start: packet.read(segment.payload_at).unwrap_or([0; 12]), len: segment.len, pod_seq, seen_at: now(host) }
}

#[inline(always)]
fn now(host: &impl Host) -> u32 {
    (host.now() / 1000) as u32
}

#[inline(always)]
fn slot(hash: u64) -> u32 {
    hash as u32 % Conversation::SLOTS
}
