//! The tap's reading of HTTP/2: how a connection is cut up must not change what comes out, and nothing is held for ever.

#![no_main]

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use nodepulse::mirror::{CaptureLimits, CapturedRequest, Exchange, ExchangeTracker, StreamTracker};
use nodepulse_common::sample::{Kind, Record, Sample, Thresholds};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const ALL: u64 = 1 << 32;

/// Gives a connection's records to a tracker: each has a kind, an offset in its direction, and data.
fn feed<'a>(records: impl IntoIterator<Item = (Kind, usize, &'a [u8])>) -> Vec<Exchange> {
    let limits = CaptureLimits { body: 1024, memory: 4 << 20 };
    let mut tracker = StreamTracker::beside(&ExchangeTracker::new(limits), fastrand::Rng::with_seed(0));
    let now = Instant::now();
    let add = |tracker: &mut StreamTracker<()>, kind, at: usize, bytes| {
        let sample = Sample { kind, seq: (at as u32).wrapping_sub(40), ..Sample::zeroed() };
        let thresholds = Thresholds { request: ALL, status: ALL / 4 * 3, response: ALL / 2 };
        tracker.add(&Record { sample, ..Record::zeroed() }, bytes, &(), thresholds, now);
    };
    records.into_iter().for_each(|(kind, at, bytes)| add(&mut tracker, kind, at, bytes));
    tracker.sweep(now + Duration::from_secs(30));
    let exchanges = std::iter::from_fn(|| tracker.take_ended()).map(|((), exchange)| exchange).collect();
    add(&mut tracker, Kind::HTTP2_CLOSED, 0, b"");
    assert!(tracker.take_ended().is_none(), "no stream outlives its timeout");
    exchanges
}

/// Frames that are in order as frames, whatever their contents. Each piece starts with a type, flags and a stream.
fn frames<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for piece in pieces {
        let [kind, flags, stream, payload @ ..] = piece else { continue };
        let (kind, payload) = match kind % 3 {
            2 => (3, &[0; 4][..]),
            kind => (kind, payload),
        };
        let header = [kind, flags & 1 | 4, 0, 0, 0, stream | 1];
        bytes.extend([&(payload.len() as u32).to_be_bytes()[1..], &header, payload].concat());
    }
    bytes
}

fn requests(exchanges: Vec<Exchange>) -> Vec<Option<CapturedRequest>> {
    exchanges.into_iter().map(|exchange| exchange.request.ok()).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, input @ ..] = input else { return };
    let size = usize::from(*size) + 1;
    let pieces = || input.split(|byte| *byte == 0xfe);

    let (client, pod) = (frames(pieces().step_by(2)), frames(pieces().skip(1).step_by(2)));
    let start = [(Kind::HTTP2_CLIENT_DATA, 0, PREFACE)];
    let end = [(Kind::HTTP2_ACKNOWLEDGED, PREFACE.len() + client.len(), &[][..]), (Kind::HTTP2_POD_DATA, 0, &pod)];
    let in_pieces = |size: usize| {
        let backwards = client.chunks(size).enumerate().rev();
        let records = backwards.map(|(n, piece)| (Kind::HTTP2_CLIENT_DATA, PREFACE.len() + n * size, piece));
        requests(feed(start.into_iter().chain(records).chain(end)))
    };
    assert_eq!(in_pieces(size), in_pieces(usize::MAX));

    // Any bytes behind a preface, and then any records at all.
    let both =
        [(Kind::HTTP2_CLIENT_DATA, PREFACE.len(), input), (Kind::HTTP2_ACKNOWLEDGED, PREFACE.len() + input.len(), &[])];
    feed(start.into_iter().chain(both).chain([(Kind::HTTP2_POD_DATA, 0, input)]));
    feed(pieces().filter_map(|piece| {
        let [kind, at, bytes @ ..] = piece else { return None };
        Some((bytemuck::cast(u16::from(11 + kind % 4)), usize::from(*at), bytes))
    }));
});
