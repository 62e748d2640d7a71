//! Frames, the PROXY header and the request line, through the whole responder.

#![no_main]

#[path = "../../../agent-common/tests/memory/mod.rs"]
mod memory;

use memory::{Bytes, Memory};
use nodepulse_common::wire::destination_port;

const TCP_AT: usize = 34;

/// An IPv4 segment of one connection, as if it had been accepted.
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

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(port) = destination_port(&Bytes(input.into())) {
        Memory::new(port).handle(input);
    }

    // The same bytes as a connection: each piece starts with its flags, and with how far it steps back.
    let first = segment(0, 0, 0x10, b"");
    let (host, ack) = (Memory::new(destination_port(&Bytes(first.clone())).unwrap()), Memory::proof(&first).unwrap());
    let mut seq = 0_u32;
    for piece in input.split(|byte| *byte == 0xfe) {
        let [flags, back, payload @ ..] = piece else { continue };
        seq = seq.saturating_sub((*back).into());
        host.handle(&segment(seq, ack, flags ^ 0x10, payload));
        seq += payload.len() as u32;
    }
    assert!(host.pieces.borrow().iter().all(|(_, bytes)| !bytes.is_empty()));
});
