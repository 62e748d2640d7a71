//! Packets at a pod's socket, through the hooks of the tap and of the meter.

#![no_main]

#[path = "../../../agent-common/tests/meter_memory/mod.rs"]
mod meter_memory;
#[path = "../../../agent-common/tests/tap_memory/mod.rs"]
mod tap_memory;

use meter_memory::{MeterMemory, with_flags};
use nodepulse_common::sample::{Kind, RING_BYTES};
use tap_memory::{EVERY_REQUEST, Entry, SocketBuffer, TapMemory, from_pod, to_pod};

/// Both sides start here, so that their sequence numbers wrap around.
const FIRST_SEQ: u32 = u32::MAX - 20;

/// Sends a client's segment. Unless a loss is counted, the agent must get its new bytes exactly or not at all.
fn request(tap: &TapMemory, next_expected: u32, received: usize, ack: u32, payload: &[u8]) {
    let bytes = to_pod(next_expected.wrapping_sub(received as u32), ack, payload);
    let losses = tap.losses.get();
    let mut sent = Vec::new();
    for Entry { record, data } in tap.ingress(&SocketBuffer { bytes, next_expected: Some(next_expected) }) {
        assert_eq!(record.sample.seq, next_expected.wrapping_add(sent.len() as u32));
        sent.extend(data);
    }
    let is_sampled = tap.threshold == EVERY_REQUEST || !sent.is_empty();
    if is_sampled && tap.losses.get() == losses {
        assert_eq!(sent, payload.get(received..).unwrap_or_default());
    }
}

/// Each piece starts with its direction and its pause, its flags, and the pod's sequence number.
fn meter(input: &[u8]) {
    let mut meter = MeterMemory::default();
    meter.ingress(input.into());
    meter.egress(input.into());
    let mut from_client = 1;
    for piece in input.split(|byte| *byte == 0xfe) {
        let [choices, flags, seq, payload @ ..] = piece else { continue };
        let pod_seq = FIRST_SEQ.wrapping_add((*seq).into());
        meter.now += 1 << (choices >> 2 & 31) << 10;
        if choices & 1 == 0 {
            meter.ingress(with_flags(to_pod(0, pod_seq, payload), *flags));
            from_client += 1;
        } else {
            meter.egress(with_flags(from_pod(pod_seq, 0, payload), *flags));
        }
    }
    let counts = meter.counts.take();
    let exchanges: u32 = counts.exchanges.iter().sum();
    assert!(counts.failures <= exchanges && exchanges <= from_client && counts.timed() <= from_client.into());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    meter(input);
    let tap = TapMemory::new(EVERY_REQUEST);
    tap.ingress(&SocketBuffer { bytes: input.into(), next_expected: None });
    tap.egress(input.into());

    // The same bytes as a connection. Each piece starts with a byte of choices, and with how far it steps back.
    let mut tap = TapMemory::new(EVERY_REQUEST);
    tap.response_threshold = EVERY_REQUEST / 2;
    let mut client_next = FIRST_SEQ;
    let mut pod_next = FIRST_SEQ;
    for piece in input.split(|byte| *byte == 0xfe) {
        let [choices, back, payload @ ..] = piece else { continue };
        tap.now += 1;
        tap.threshold = if choices & 2 == 0 { EVERY_REQUEST } else { EVERY_REQUEST / 2 };
        tap.backlog = match choices >> 2 & 3 {
            0 | 1 => 0,
            2 => u64::from(RING_BYTES) - 1024,
            _ => u64::from(RING_BYTES),
        };
        // Repeating it reaches the sizes that take several entries.
        let payload = payload.repeat(if choices & 16 == 0 { 1 } else { 200 });
        let new_bytes = payload.len().saturating_sub((*back).into()) as u32;
        if choices & 1 == 0 {
            request(&tap, client_next, (*back).into(), pod_next, &payload);
            client_next = client_next.wrapping_add(new_bytes);
        } else {
            let entries = tap.egress(from_pod(pod_next.wrapping_sub((*back).into()), client_next, &payload));
            assert!(entries.iter().all(|entry| !entry.data.is_empty() || entry.record.sample.seq == client_next));
            for kind in [Kind::RESPONSE_DATA, Kind::HTTP2_POD_DATA] {
                let of_kind = entries.iter().filter(|entry| entry.record.sample.kind == kind);
                assert!(payload.starts_with(&of_kind.flat_map(|entry| entry.data.clone()).collect::<Vec<_>>()));
            }
            pod_next = pod_next.wrapping_add(new_bytes);
        }
    }
});
