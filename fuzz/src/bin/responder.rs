//! Frames, the PROXY header and the request line, through the whole responder.

#![no_main]

#[path = "../../../agent-common/tests/memory/mod.rs"]
mod memory;

use memory::{Bytes, Memory};
use nodepulse_common::{
    outcome::Outcome,
    wire::{destination_port, flag},
};

const TCP_AT: usize = 34;
/// An eighth of a cookie's epoch.
const TICK_NS: u64 = 8_000_000_000;
/// Long enough for cookies and flows to expire first.
const LEASE_NS: u64 = 64 * TICK_NS;

/// An IPv4 segment of one connection.
fn segment(seq: u32, ack: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&[0; TCP_AT + 20], payload].concat();
    let total = (frame.len() - 14) as u16;
    for (at, bytes) in [
        (12, &[8, 0, 0x45][..]),
        (16, &total.to_be_bytes()),
        (23, &[6]),
        (TCP_AT + 4, &seq.to_be_bytes()),
        (TCP_AT + 8, &ack.to_be_bytes()),
        (TCP_AT + 12, &[0x50, flags, 0xff]),
    ] {
        frame[at..][..bytes.len()].copy_from_slice(bytes);
    }
    frame
}

/// Changes the node as the bits of `events` say. The high four are time that passes.
fn apply(events: u8, host: &mut Memory) {
    host.is_ring_full = events & 1 != 0;
    host.has_socket = events & 2 != 0;
    if events & 4 != 0 {
        host.recent_cookies.get_mut().clear();
    }
    host.handback.short_lease = if events & 8 == 0 { 0 } else { u64::MAX };
    host.now += u64::from(events >> 4) * TICK_NS;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(port) = destination_port(&Bytes(input.into())) {
        Memory::new(port).handle(input);
    }

    // The same bytes as a connection. Each piece starts with its flags, how far it steps back, and what happens to
    // the node before it arrives.
    let syn = segment(u32::MAX, 0, flag::SYN, b"");
    let mut host = Memory::new(destination_port(&Bytes(syn.clone())).unwrap());
    host.lease.deadline = LEASE_NS;
    host.slots_deadline = LEASE_NS / 4;
    host.is_node_port = input.len() % 2 == 1;
    assert_eq!(host.handle(&syn).unwrap().0, Outcome::SynAck);
    let ack = Memory::proof(&segment(0, 0, flag::ACK, b"")).unwrap();
    let mut seq = 0_u32;
    for piece in input.split(|byte| *byte == 0xfe) {
        let [flags, back, events, payload @ ..] = piece else { continue };
        apply(*events, &mut host);
        seq = seq.saturating_sub((*back).into());
        let (outcome, _) = host.handle(&segment(seq, ack, flags ^ flag::ACK, payload)).unwrap();
        assert!(host.now < LEASE_NS || outcome == Outcome::LeaseEnded, "nothing is answered after the lease");
        assert!(!host.is_ring_full || !outcome.is_handoff(), "a full ring takes no handoff");
        seq += payload.len() as u32;
    }
    assert!(host.pieces.borrow().iter().all(|(_, bytes)| !bytes.is_empty()));
});
