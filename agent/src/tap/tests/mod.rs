//! Seeded property tests of reassembly, tables for the parser, and delivery to several consumers.

mod responses;

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use bytemuck::Zeroable;
use bytes::Bytes;
use futures_util::FutureExt;
use nodepulse_common::{
    layout::{IpVersion, Port, Tuple},
    sample::{Kind, Record, Sample, Thresholds},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

pub(crate) use self::responses::{exchange_of, read_response};
use super::{exchange::Times, http1::ParseError, *};

const LIMITS: CaptureLimits = CaptureLimits { body: 4096, memory: 1 << 20 };
const GET: &[u8] = b"GET / HTTP/1.1\r\n\r\n";

/// The kernel's records of one connection, whose current request starts at the sequence number `start`.
struct Feed {
    tracker: ExchangeTracker<()>,
    start: u32,
    request: u32,
    draw: u32,
    now: Instant,
}

impl Feed {
    fn new(start: u32) -> Self {
        Self { tracker: ExchangeTracker::new(LIMITS), start, request: 1, draw: 0, now: Instant::now() }
    }

    fn record(&self, kind: Kind, at: usize) -> Record {
        let port = Port { number: pod().port(), version: IpVersion::V4 };
        let tuple = Tuple { local: pod().ip().into(), port, ..Tuple::zeroed() };
        let seq = self.start.wrapping_add(at as u32);
        let sample = Sample { tuple, request: self.request, draw: self.draw, seq, len: 0, kind };
        Record { sample, ..Record::zeroed() }
    }

    fn add_record(&mut self, record: Record, bytes: &[u8]) -> Option<Exchange> {
        self.tracker.add(&record, bytes, self.now, || Some(())).map(|((), exchange)| exchange)
    }

    fn add(&mut self, kind: Kind, at: usize, bytes: &[u8]) -> Option<Result<CapturedRequest, CaptureError>> {
        self.add_record(self.record(kind, at), bytes).map(|exchange| exchange.request)
    }

    /// Feeds a whole request and its response.
    fn exchange(&mut self, bytes: &[u8]) -> Exchange {
        self.add(Kind::DATA, 0, bytes);
        let exchange = self.add_record(self.record(Kind::RESPONSE, bytes.len()), b"").unwrap();
        self.start += bytes.len() as u32;
        self.request += 1;
        exchange
    }
}

fn pod() -> SocketAddr {
    SocketAddr::new(IpAddr::from([10, 0, 0, 1]), 8080)
}

pub(crate) fn parse(bytes: impl AsRef<[u8]>) -> Result<CapturedRequest, CaptureError> {
    http1::parse(&Bytes::copy_from_slice(bytes.as_ref()), LIMITS.body).map_err(|error| match error {
        ParseError::Refused(error) => error,
        ParseError::Unfinished { .. } => CaptureError::Incomplete,
    })
}

/// Well-formed requests, with a body of either framing.
pub(crate) fn requests() -> impl Strategy<Value = Vec<u8>> {
    messages("(GET|POST) /[a-z?=]{0,9} HTTP/1\\.1").prop_map(|(bytes, _)| bytes)
}

/// Well-formed messages whose first line matches a regular expression, each with the data of its body.
fn messages(first_line: &str) -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> + use<> {
    let framed = |(head, chunks, chunked): (String, Vec<Vec<u8>>, bool)| {
        let chunk = |chunk: &Vec<u8>| [format!("{:X}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
        let (header, body) = if chunked {
            ("Transfer-Encoding: chunked".into(), chunks.iter().flat_map(chunk).chain(*b"0\r\n\r\n").collect())
        } else {
            (format!("Content-Length: {}", chunks.concat().len()), chunks.concat())
        };
        ([format!("{head}{header}\r\n\r\n").into_bytes(), body].concat(), chunks.concat())
    };
    let head =
        prop::string::string_regex(&format!("{first_line}\r\n(X-[A-Za-z]{{1,9}}: [!-~]{{0,9}}\r\n){{0,3}}")).unwrap();
    (head, vec(vec(any::<u8>(), 1..200), 0..4), any::<bool>()).prop_map(framed)
}

/// Pieces that cover `len` bytes, overlapping and in any order.
fn pieces(len: usize, seed: u64) -> Vec<std::ops::Range<usize>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pieces = Vec::new();
    let mut at = 0;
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
        prop_assert_eq!(request, parse(&bytes).unwrap());

        prop_assert_eq!(feed.add(Kind::DATA, 0, &bytes), None);
        prop_assert_eq!(feed.add(Kind::RESPONSE, bytes.len(), b""), None);
        prop_assert_eq!(feed.tracker.next_deadline(), None);
    }

    #[test]
    fn a_gap_a_contradiction_or_an_early_response_lets_nothing_out(bytes in requests(), at: prop::sample::Index, fault in 0..3) {
        let mut feed = Feed::new(9);
        let at = 1 + at.index(bytes.len() - 1);
        feed.add(Kind::DATA, 0, &bytes[..at]);
        feed.add(Kind::DATA, at + 1, &bytes[at + 1..]);
        if fault > 0 {
            feed.add(Kind::DATA, at, &bytes[at..]);
        }
        if fault == 1 {
            feed.add(Kind::DATA, at, &[!bytes[at]]);
        }
        let result = feed.add(Kind::RESPONSE, if fault == 2 { at } else { bytes.len() }, b"");
        prop_assert!(matches!(result, Some(Err(CaptureError::Incomplete | CaptureError::AnsweredEarly))), "{result:?}");
    }
}

#[test]
fn a_request_that_the_pod_never_answers_is_never_captured() {
    let mut feed = Feed::new(0);
    feed.add(Kind::DATA, 0, b"GET / HTTP/1.1\r\n\r\n");
    assert!(feed.tracker.evict(feed.now + Duration::from_secs(29)).is_none());
    let ((), exchange) = feed.tracker.evict(feed.now + Duration::from_secs(30)).unwrap();
    assert_eq!(exchange.request, Err(CaptureError::Unanswered));
    assert_eq!((exchange.status.ok(), exchange.times.response_began), (None, None));
}

#[test]
fn a_pods_time_runs_from_the_requests_last_byte() {
    let mut feed = Feed::new(0);
    for at in 0..GET.len() {
        feed.add(Kind::DATA, at, &GET[at..=at]);
        feed.now += Duration::from_secs(3);
        assert!(feed.tracker.evict(feed.now).is_none());
    }
    assert_eq!(feed.add(Kind::RESPONSE, GET.len(), b""), Some(parse(GET)));
}

#[test]
fn a_request_that_is_answered_early_comes_out_once_the_pod_has_acknowledged_the_rest() {
    for (head, rest) in [("Content-Length: 4", "body"), ("Transfer-Encoding: chunked", "1\r\nx\r\n0\r\n\r\n")] {
        let head = format!("POST / HTTP/1.1\r\n{head}\r\n\r\n");
        let mut feed = Feed::new(0);
        feed.add(Kind::DATA, 0, head.as_bytes());
        let response = Record { sequel: Record::SENDS_LATE, ..feed.record(Kind::RESPONSE, head.len()) };
        assert!(feed.add_record(response, b"").is_none());
        feed.request += 1;
        assert_eq!(feed.add(Kind::DATA, head.len(), rest.as_bytes()), None);
        assert_eq!(feed.add(Kind::ACKNOWLEDGED, head.len() + 1, b""), None);
        assert_eq!(feed.add(Kind::ACKNOWLEDGED, head.len() + rest.len(), b""), Some(parse(head + rest)));
        assert!(feed.tracker.evict(feed.now + Duration::from_secs(60)).is_none(), "the rest is no request of its own");
    }
}

#[test]
fn a_reply_that_is_not_http_counts_once_and_hides_no_later_request() {
    let mut feed = Feed::new(0);
    for expected in [Some(Err(CaptureError::Malformed)), None] {
        feed.add(Kind::DATA, 0, b"PING");
        assert_eq!(feed.add(Kind::OTHER_REPLY, 4, b""), expected);
        feed.request += 1;
    }
    assert_eq!(feed.exchange(GET).request, parse(GET));
}

#[test]
fn a_syns_bytes_belong_to_the_first_request_alone() {
    let mut feed = Feed::new(0);
    feed.add(Kind::SYN_DATA, 0, &GET[..5]);
    feed.add(Kind::DATA, 5, &GET[5..]);
    assert_eq!(feed.add(Kind::RESPONSE, GET.len(), b""), Some(parse(GET)));

    let mut feed = Feed::new(0);
    feed.add(Kind::SYN_DATA, 0, GET);
    assert_eq!(feed.add(Kind::OTHER_REPLY, GET.len(), b""), None);
    feed.start += GET.len() as u32;
    assert_eq!(feed.exchange(GET).request, parse(GET));
}

#[test]
fn what_follows_a_pipelined_head_is_not_trusted() {
    let mut feed = Feed::new(0);
    let innocent = b"GET /body HTTP/1.1\r\n\r\n";
    let pipelined = format!("GET / HTTP/1.1\r\n\r\nPOST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", innocent.len());
    let outcomes = [pipelined.as_bytes(), innocent, innocent].map(|bytes| feed.exchange(bytes).request.err());
    assert_eq!(outcomes, [Some(CaptureError::Pipelined), Some(CaptureError::AnsweredEarly), None]);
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
    assert_eq!(parse(request), Err(CaptureError::TooLarge));
}

#[test]
fn memory_is_bounded_and_comes_back() {
    let mut feed = Feed::new(0);
    for _ in 0..2 {
        let mut held = 0;
        while feed.add(Kind::DATA, 0, &[b'x'; 4096 - 256]).is_none() {
            held += 1;
            feed.request += 1;
        }
        assert_eq!(held, LIMITS.memory / 4096);
        while feed.tracker.evict(feed.now + Duration::from_secs(60)).is_some() {}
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
        assert_eq!(parse(format!("POST / HTTP/1.1\r\n{rest}")), Err(CaptureError::Malformed), "{rest:?}");
    }
}

#[test]
fn an_exchange_has_the_pods_status_and_the_times_of_its_segments_in_any_order() {
    let mut feed = Feed::new(0);
    feed.add_record(Record { seen_at: 20, ..feed.record(Kind::DATA, 4) }, &GET[4..]);
    feed.add_record(Record { seen_at: 10, ..feed.record(Kind::DATA, 0) }, &GET[..4]);
    let response = Record { seen_at: 70, status: *b"404", ..feed.record(Kind::RESPONSE, GET.len()) };
    let exchange = feed.add_record(response, b"").unwrap();

    let nanos = Duration::from_nanos;
    let times = Times { request_ended: nanos(20), response_began: Some(nanos(70)), ..Times::began(nanos(10)) };
    assert_eq!((exchange.pod(), exchange.status, exchange.times), (pod(), Ok(ResponseStatus::Http(404)), times));
    assert_eq!(exchange.request, parse(GET));
}

#[test]
fn a_status_that_the_kernel_did_not_find_is_absent() {
    assert_eq!(Feed::new(0).exchange(GET).status.ok(), None);
}

fn subscribe(consumers: &Consumers, threshold: u64, name: &'static str) -> Subscription<&'static str> {
    let subscription = consumers.subscribe();
    subscription.set_interests([Interest {
        pod: pod(),
        thresholds: Thresholds { request: threshold, ..Thresholds::default() },
        context: name,
    }]);
    subscription
}

fn received<C: Clone + Send + Sync + 'static>(subscription: &mut Subscription<C>) -> Vec<Delivery<C>> {
    let mut batch = Vec::new();
    subscription.receive(&mut batch, usize::MAX).now_or_never();
    batch
}

#[test]
fn the_kernel_samples_for_the_most_demanding_consumer_and_each_gets_its_own_share() {
    let consumers = Consumers::new(LIMITS);
    let mut few = subscribe(&consumers, 2, "few");
    let mut many = subscribe(&consumers, 4, "many");
    let recipients = &consumers.by_pod_port()[&pod()];
    assert_eq!(recipients.thresholds().request, 4);

    let mut feed = Feed::new(0);
    for draw in 0..5 {
        feed.draw = draw;
        recipients.deliver(feed.exchange(GET));
    }
    let draws = |subscription: &mut Subscription<&'static str>| -> Vec<_> {
        received(subscription).iter().map(|delivery| (delivery.context, delivery.exchange.draw)).collect()
    };
    assert_eq!(draws(&mut few), [("few", 0), ("few", 1)]);
    assert_eq!(draws(&mut many), [("many", 0), ("many", 1), ("many", 2), ("many", 3)]);

    drop(many);
    assert_eq!(consumers.by_pod_port()[&pod()].thresholds().request, 2);
    drop(few);
    assert!(consumers.by_pod_port().is_empty());
}

#[test]
fn a_consumer_that_stalls_misses_exchanges_and_costs_the_other_none() {
    let consumers = Consumers::new(LIMITS);
    let mut stalled = subscribe(&consumers, 1, "stalled");
    let mut quick = subscribe(&consumers, 1, "quick");
    let recipients = &consumers.by_pod_port()[&pod()];

    // Together these take several times the tap's memory.
    let request = format!("POST / HTTP/1.1\r\nContent-Length: 4000\r\n\r\n{}", "x".repeat(4000));
    let mut feed = Feed::new(0);
    for _ in 0..1000 {
        recipients.deliver(feed.exchange(request.as_bytes()));
        let [delivery] = &received(&mut quick)[..] else { panic!("one exchange was delivered") };
        assert!(delivery.exchange.request.is_ok());
    }
    assert_eq!(quick.take_missed(), 0);
    let held = received(&mut stalled).len() as u64;
    assert!((100..=LIMITS.memory as u64 / 2 / 4000).contains(&held), "{held}");
    assert_eq!(stalled.take_missed(), 1000 - held);
}
