//! Seeded property tests of the reassembler, and tables for the parser and the copy.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use bytes::{Buf, Bytes};
use nodepulse_common::sample::{Kind, Sample};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{request::Flaw, *};

const BODY_MAX: usize = 4096;
const MEMORY: usize = 1 << 20;

/// One connection, whose request starts at `start`.
struct Feed {
    reassembler: Reassembler<()>,
    start: u32,
    request: u32,
    now: Instant,
}

impl Feed {
    fn new(start: u32) -> Self {
        Self { reassembler: Reassembler::new(BODY_MAX, MEMORY), start, request: 1, now: Instant::now() }
    }

    fn add(&mut self, kind: Kind, at: usize, bytes: &[u8]) -> Option<Result<Request, Outcome>> {
        let sample =
            Sample { request: self.request, seq: self.start.wrapping_add(at as u32), kind, ..Sample::zeroed() };
        Some(self.reassembler.add(sample, bytes, self.now, || Some(()))?.result.map(|(request, _)| request))
    }
}

fn parse(bytes: impl AsRef<[u8]>) -> Result<Request, Flaw> {
    Request::parse(&Bytes::copy_from_slice(bytes.as_ref()), BODY_MAX)
}

fn requests() -> impl Strategy<Value = Vec<u8>> {
    let framed = |(head, chunks, chunked): (String, Vec<Vec<u8>>, bool)| {
        let chunk = |chunk: &Vec<u8>| [format!("{:X}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
        let (header, body) = if chunked {
            ("Transfer-Encoding: chunked".into(), chunks.iter().flat_map(chunk).chain(*b"0\r\n\r\n").collect())
        } else {
            (format!("Content-Length: {}", chunks.concat().len()), chunks.concat())
        };
        [format!("{head}{header}\r\n\r\n").into_bytes(), body].concat()
    };
    let head = "(GET|POST) /[a-z?=]{0,9} HTTP/1\\.1\r\n(X-[A-Za-z]{1,9}: [!-~]{0,9}\r\n){0,3}";
    (head, vec(vec(any::<u8>(), 1..200), 0..4), any::<bool>()).prop_map(framed)
}

/// Pieces that cover `len` bytes, overlapping and in any order.
fn pieces(len: usize, seed: u64) -> Vec<std::ops::Range<usize>> {
    let (mut random, mut pieces, mut at) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
    while at < len {
        let end = (at + random.usize(1..80)).min(len);
        pieces.push(at.saturating_sub(random.usize(..20))..end);
        at = if random.u8(..5) == 0 { at } else { end };
    }
    random.shuffle(&mut pieces);
    pieces
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_request_in_any_pieces_comes_out_once_whole_and_only_with_its_response(
        bytes in requests(), start in prop_oneof![any::<u32>(), u32::MAX - 300..], seed: u64, fin in 0..2_usize,
    ) {
        let mut feed = Feed::new(start);
        for piece in pieces(bytes.len(), seed) {
            prop_assert_eq!(feed.add(Kind::DATA, piece.start, &bytes[piece]), None);
        }
        let request = feed.add(Kind::RESPONSE, bytes.len() + fin, b"").unwrap().unwrap();
        let copy = copy(&request, &[]);
        let added = b"X-Nodepulse-Mirror: a/b\r\n";
        let at = copy.windows(added.len()).position(|window| window == added).unwrap();
        prop_assert_eq!([&copy[..at], &copy[at + added.len()..]].concat(), &bytes[..]);

        prop_assert_eq!(feed.add(Kind::DATA, 0, &bytes), None);
        prop_assert_eq!(feed.add(Kind::RESPONSE, bytes.len(), b""), None);
        prop_assert_eq!(feed.reassembler.next_deadline(), None);
    }

    #[test]
    fn a_gap_a_contradiction_or_an_early_response_lets_nothing_out(bytes in requests(), at: prop::sample::Index, fault in 0..3) {
        let (mut feed, at) = (Feed::new(9), 1 + at.index(bytes.len() - 1));
        feed.add(Kind::DATA, 0, &bytes[..at]);
        feed.add(Kind::DATA, at + 1, &bytes[at + 1..]);
        if fault > 0 {
            feed.add(Kind::DATA, at, &bytes[at..]);
        }
        if fault == 1 {
            feed.add(Kind::DATA, at, &[!bytes[at]]);
        }
        let result = feed.add(Kind::RESPONSE, if fault == 2 { at } else { bytes.len() }, b"");
        prop_assert!(matches!(result, Some(Err(Outcome::Incomplete | Outcome::AnsweredEarly))), "{result:?}");
    }
}

#[test]
fn a_request_that_the_pod_never_answers_is_never_sent() {
    let mut feed = Feed::new(0);
    feed.add(Kind::DATA, 0, b"GET / HTTP/1.1\r\n\r\n");
    assert!(feed.reassembler.give_up(feed.now + Duration::from_secs(29)).is_none());
    let ended = feed.reassembler.give_up(feed.now + Duration::from_secs(30)).unwrap();
    assert_eq!(ended.result.err(), Some(Outcome::Unanswered));
}

#[test]
fn what_follows_a_pipelined_head_is_not_trusted() {
    let (mut feed, innocent) = (Feed::new(0), b"GET /body HTTP/1.1\r\n\r\n");
    let pipelined = format!("GET / HTTP/1.1\r\n\r\nPOST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", innocent.len());
    let outcomes = [pipelined.as_bytes(), innocent, innocent].map(|bytes| {
        feed.add(Kind::DATA, 0, bytes);
        let result = feed.add(Kind::RESPONSE, bytes.len(), b"").unwrap();
        (feed.start, feed.request) = (feed.start + bytes.len() as u32, feed.request + 1);
        result.err()
    });
    assert_eq!(outcomes, [Some(Outcome::Pipelined), Some(Outcome::AnsweredEarly), None]);
}

#[test]
fn a_long_upload_ends_once_however_many_others_end_meanwhile() {
    let mut feed = Feed::new(0);
    for request in 1..100_000 {
        feed.request = if request % 10_000 == 1 { 1 } else { request };
        feed.add(Kind::DATA, 0, b"x");
        let ended = feed.add(Kind::REPLY_AFTER_LOSS, 0, b"");
        assert_eq!(ended.is_some(), feed.request == request);
    }
}

#[test]
fn a_head_that_would_be_slow_to_copy_is_refused() {
    let request = format!("GET / HTTP/1.1\r\nConnection: {}\r\n\r\n", ",".repeat(16));
    assert_eq!(parse(request), Err(Flaw::Refused(Outcome::TooLarge)));
}

#[test]
fn memory_is_bounded_and_comes_back() {
    let mut feed = Feed::new(0);
    for _ in 0..2 {
        let mut held = 0;
        while feed.add(Kind::DATA, 0, &[0; 4096 - 256]).is_none() {
            (held, feed.request) = (held + 1, feed.request + 1);
        }
        assert_eq!(held, MEMORY / 4096);
        while feed.reassembler.give_up(feed.now + Duration::from_secs(60)).is_some() {}
        feed.request += 1;
    }
}

#[test]
fn framing_that_parsers_could_take_differently_is_refused() {
    for rest in [
        "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
        "Content-Length: +1\r\n\r\nx",
        "Content-Length:\r\n\r\n",
        "Content-Length : 1\r\n\r\nx",
        "Content-Length: 99999999999999999999999\r\n\r\n",
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1;a\nb\r\nx\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nxy\r\n0\r\n\r\n",
        "A: b\r\n folded\r\n\r\n",
    ] {
        assert_eq!(parse(format!("POST / HTTP/1.1\r\n{rest}")), Err(Flaw::Refused(Outcome::Malformed)), "{rest:?}");
    }
}

fn copy(request: &Request, strip: &[hyper::header::HeaderName]) -> Bytes {
    let mut copy = replay::copy(request, &"a/b".parse().unwrap(), strip);
    copy.copy_to_bytes(copy.remaining())
}

#[test]
fn a_copy_loses_hop_by_hop_and_stripped_headers_and_never_its_framing() {
    let request = parse(
        "PROXY TCP4 1 2 3 4\r\nPUT /a HTTP/1.1\r\nhOsT: x\r\nConnection: X-Hop, Transfer-Encoding, Host\r\nx-hop: 1\r\n\
         Expect: 100-continue\r\nCookie: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\ncookie: b\r\nSum: 1\r\n\r\n",
    );
    assert_eq!(
        copy(&request.unwrap(), &[hyper::header::COOKIE]),
        "PUT /a HTTP/1.1\r\nhOsT: x\r\nTransfer-Encoding: chunked\r\nX-Nodepulse-Mirror: a/b\r\n\r\n\
         1\r\nx\r\n0\r\nSum: 1\r\n\r\n"
    );
}

#[tokio::test]
async fn a_connection_is_used_again_only_at_the_exact_end_of_a_response() {
    for (head_only, text, outcome, reusable) in [
        (false, "1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", Outcome::Sent2xx, true),
        (
            false,
            "1.1 500 X\r\nTransfer-Encoding: Chunked\r\n\r\n2;a\r\n\r\n\r\n0\r\nA: b\r\n\r\n",
            Outcome::Sent5xx,
            true,
        ),
        (true, "1.1 404 X\r\nContent-Length: 9\r\n\r\n", Outcome::Sent4xx, true),
        (false, "1.1 304 X\r\nContent-Length: 9\r\n\r\n", Outcome::Sent3xx, true),
        (false, "1.1 200 X\r\nContent-Length: 99\r\n\r\nshort", Outcome::Sent2xx, false),
        (false, "1.1 200 X\r\n\r\nuntil the end", Outcome::Sent2xx, false),
        (false, "1.1 204 X\r\nConnection: Close\r\n\r\n", Outcome::Sent2xx, false),
        (false, "1.0 204 X\r\n\r\n", Outcome::Sent2xx, false),
    ] {
        let bytes = format!("HTTP/{text}next");
        let mut rest = bytes.as_bytes();
        let response = Response::read_head(&mut rest, head_only).await.unwrap();
        let ended = response.discard_body(&mut rest).await.is_some() && rest == b"next";
        assert_eq!((response.outcome, ended && response.keeps_alive), (outcome, reusable), "{text}");
    }
}
