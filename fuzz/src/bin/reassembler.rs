//! The tap's reassembly and the HTTP parsers: how a request is cut up must not change what comes out.

#![no_main]

use std::time::Instant;

use bytemuck::Zeroable;
use futures_util::FutureExt;
use nodepulse::mirror::{CaptureError, CaptureLimits, CapturedRequest, ExchangeTracker, ShadowResponse};
use nodepulse_common::sample::{Kind, Record, Sample};

/// Gives one request's samples to a tracker: each has a kind, an offset in the request, and data.
fn feed<'a>(samples: impl Iterator<Item = (Kind, usize, &'a [u8])>) -> Option<Result<CapturedRequest, CaptureError>> {
    let mut tracker = ExchangeTracker::new(CaptureLimits { body: 1024, memory: 4 << 20 });
    let now = Instant::now();
    let mut ended = samples.filter_map(|(kind, at, bytes)| {
        let sample = Sample { kind, seq: (at as u32).wrapping_sub(20), ..Sample::zeroed() };
        let sequel = bytes.first().copied().unwrap_or(0);
        tracker.add(&Record { sample, sequel, ..Record::zeroed() }, bytes, now, || Some(()))
    });
    let first = ended.next();
    assert!(ended.next().is_none(), "a request ends once");
    first.map(|((), exchange)| exchange.request)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, bytes @ ..] = input else { return };
    let size = usize::from(*size) + 1;
    let response = (Kind::RESPONSE, bytes.len(), &[][..]);
    if !bytes.is_empty() {
        let backwards = bytes.chunks(size).enumerate().rev().map(|(n, piece)| (Kind::DATA, n * size, piece));
        assert_eq!(feed(backwards.chain([response])), feed([(Kind::DATA, 0, bytes), response].into_iter()));
    }

    let mut rest = bytes;
    let as_response = async { ShadowResponse::read_head(&mut rest, false).await?.discard_body(&mut rest).await };
    assert!(as_response.now_or_never().is_some(), "reading a shadow's response ends");

    // And any samples at all.
    feed(bytes.split(|byte| *byte == 0xfe).filter_map(|piece| {
        let [kind, at, bytes @ ..] = piece else { return None };
        Some((bytemuck::cast(u16::from(kind % 11)), usize::from(*at), bytes))
    }));
});
