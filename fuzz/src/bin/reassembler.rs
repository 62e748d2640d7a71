//! The mirror's reassembler and its HTTP parsers: how a request is cut up must not change what comes out.

#![no_main]

use std::time::Instant;

use bytemuck::Zeroable;
use futures_util::FutureExt;
use nodepulse::mirror::{Outcome, Reassembler, Request, Response};
use nodepulse_common::sample::{Kind, Sample};

fn feed<'a>(samples: impl Iterator<Item = (Kind, usize, &'a [u8])>) -> Option<Result<Request, Outcome>> {
    let (mut reassembler, now) = (Reassembler::new(1024, 4 << 20), Instant::now());
    let mut ended = samples.filter_map(|(kind, at, bytes)| {
        let sample = Sample { kind, seq: (at as u32).wrapping_sub(20), ..Sample::zeroed() };
        reassembler.add(sample, bytes, now, || Some(()))
    });
    let first = ended.next();
    assert!(ended.next().is_none(), "a request ends once");
    Some(first?.result.map(|(request, _)| request))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, bytes @ ..] = input else { return };
    let (size, response) = (usize::from(*size) + 1, (Kind::RESPONSE, bytes.len(), &[][..]));
    if !bytes.is_empty() {
        let backwards = bytes.chunks(size).enumerate().rev().map(|(n, piece)| (Kind::DATA, n * size, piece));
        assert_eq!(feed(backwards.chain([response])), feed([(Kind::DATA, 0, bytes), response].into_iter()));
    }

    let mut rest = bytes;
    let as_response = async { Response::read_head(&mut rest, false).await?.discard_body(&mut rest).await };
    assert!(as_response.now_or_never().is_some(), "reading a shadow's response ends");

    // And any samples at all.
    feed(bytes.split(|byte| *byte == 0xfe).filter_map(|piece| {
        let [kind, at, bytes @ ..] = piece else { return None };
        Some((bytemuck::cast(u16::from(kind % 4)), usize::from(*at), bytes))
    }));
});
