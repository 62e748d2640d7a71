//! Frames made by hand, for each thing that a peer may do. `encoder` has those of the `h2` crate.

mod encoder;
mod limits;

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use nodepulse_common::{
    layout::Tuple,
    sample::{Kind, Record, Sample, Thresholds},
};

use super::*;
use crate::tap::{BodyError, CaptureError, CaptureLimits, Exchange, ExchangeTracker, ResponseStatus};

const ALL: u64 = 1 << 32;
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const LIMITS: CaptureLimits = CaptureLimits { body: 100_000, memory: 64 << 20 };
/// `:method: POST`, `:scheme: http` and `:path: /`, from the static table.
const POST: &[u8] = b"\x83\x86\x84";
/// The newest entry of the dynamic table.
const NEWEST: u8 = 0x80 | 62;

const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const END: u8 = END_STREAM | END_HEADERS;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn headers(flags: u8, stream: u32, parts: &[&[u8]]) -> Vec<u8> {
    frame(1, flags, stream, &parts.concat())
}

fn data(flags: u8, stream: u32, bytes: &[u8]) -> Vec<u8> {
    frame(0, flags, stream, bytes)
}

fn reset(stream: u32) -> Vec<u8> {
    frame(3, 0, stream, &[0, 0, 0, 8])
}

/// An integer in the low `bits` of a first byte.
fn integer(first: u8, bits: u8, value: usize) -> Vec<u8> {
    let all_ones = (1 << bits) - 1;
    let Some(mut rest) = value.checked_sub(all_ones) else { return vec![first | value as u8] };
    let mut bytes = vec![first | all_ones as u8];
    while rest >= 128 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

/// A field that goes into the table.
fn inserted(name: &str, value: &str) -> Vec<u8> {
    let text = |text: &str| [integer(0, 7, text.len()), text.into()].concat();
    [vec![0x40], text(name), text(value)].concat()
}

/// The kernel's records of one connection at a time. Sequence numbers start just before they wrap around.
struct Feed {
    tracker: StreamTracker<()>,
    thresholds: Thresholds,
    peer_port: u32,
    now: Instant,
    client_len: usize,
    pod_len: usize,
}

impl Feed {
    fn joining() -> Self {
        let tracker = StreamTracker::beside(&ExchangeTracker::new(LIMITS), fastrand::Rng::with_seed(1));
        let thresholds = Thresholds { request: ALL, ..Thresholds::default() };
        Self { tracker, thresholds, peer_port: 0, now: Instant::now(), client_len: 0, pod_len: 0 }
    }

    fn new() -> Self {
        let mut feed = Self::joining();
        feed.client(&[PREFACE.into()]);
        feed
    }

    fn comparing() -> Self {
        Self { thresholds: Thresholds { request: ALL, response: ALL, status: ALL }, ..Self::new() }
    }

    fn add(&mut self, kind: Kind, at: usize, bytes: &[u8]) {
        let tuple = Tuple { peer_port: self.peer_port, ..Tuple::zeroed() };
        let sample = Sample { tuple, seq: (at as u32).wrapping_sub(30), kind, ..Sample::zeroed() };
        self.tracker.add(&Record { sample, ..Record::zeroed() }, bytes, &(), self.thresholds, self.now);
    }

    /// The client sends frames in one segment, which the pod acknowledges.
    fn client(&mut self, frames: &[Vec<u8>]) {
        let bytes = frames.concat();
        self.add(Kind::HTTP2_CLIENT_DATA, self.client_len, &bytes);
        self.client_len += bytes.len();
        self.add(Kind::HTTP2_ACKNOWLEDGED, self.client_len, b"");
    }

    fn pod(&mut self, frames: &[Vec<u8>]) {
        let bytes = frames.concat();
        self.add(Kind::HTTP2_POD_DATA, self.pod_len, &bytes);
        self.pod_len += bytes.len();
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.tracker.sweep(self.now);
    }

    fn exchanges(&mut self) -> Vec<Exchange> {
        std::iter::from_fn(|| self.tracker.take_ended()).map(|((), exchange)| exchange).collect()
    }

    /// The requests that have ended, each as its headers without `:scheme`, and its body.
    fn requests(&mut self) -> Vec<Result<String, CaptureError>> {
        let text = |exchange: Exchange| {
            let request = exchange.request?;
            let headers = request.headers[1..].iter().map(|(name, value)| format!("{name}={} ", value.escape_ascii()));
            Ok(format!("{}{}", headers.collect::<String>(), request.body.escape_ascii()))
        };
        self.exchanges().into_iter().map(text).collect()
    }

    fn unreadable(&mut self) -> usize {
        self.tracker.take_statistics().connections.into_values().sum::<ConnectionCounts>().unreadable
    }
}

fn copied(text: &str) -> Result<String, CaptureError> {
    Ok(text.into())
}

#[test]
fn padding_priority_continuations_and_unknown_frames_are_read_byte_by_byte() {
    let block = [POST, &inserted("a", "b")].concat();
    let bytes = [
        frame(4, 0, 0, &[]),
        headers(0x28, 1, &[&[2], &[0, 0, 0, 0, 16], &block[..4], b"\0\0"]),
        frame(9, 0, 1, &[]),
        frame(9, END_HEADERS, 1, &block[4..]),
        frame(0xfa, 0xff, 1, b"an extension"),
        data(0x08, 1, b"\x03one\0\0\0"),
        headers(END, 3, &[POST, &[NEWEST]]),
        data(END_STREAM, 1, b""),
    ];
    let mut feed = Feed::new();
    bytes.concat().into_iter().for_each(|byte| feed.client(&[vec![byte]]));
    assert_eq!(feed.requests(), [copied("a=b "), copied("a=b one")]);
}

#[test]
fn a_table_that_is_made_larger_keeps_more_and_one_that_is_emptied_keeps_nothing() {
    let (mut feed, long) = (Feed::new(), "x".repeat(6000));
    feed.client(&[headers(END, 1, &[&integer(0x20, 5, 8192), POST, &inserted("a", &long)])]);
    feed.client(&[headers(END, 3, &[POST, &[NEWEST]]), headers(END, 5, &[&[0x20], POST, &[NEWEST]])]);
    let with_long = copied(&format!("a={long} "));
    assert_eq!(feed.requests(), [with_long.clone(), with_long, Err(CaptureError::UnknownHeaders)]);
}

#[test]
fn on_an_older_connection_only_what_has_been_seen_inserted_resolves() {
    let mut feed = Feed::joining();
    feed.client(&[b"the rest of a message".into()]);
    assert_eq!(feed.unreadable(), 1);
    // The second takes its name from an entry that is unknown.
    feed.client(&[headers(END, 101, &[POST, &[NEWEST]]), headers(END, 103, &[POST, &[0x40 | 62, 1, b'v']])]);
    feed.client(&[headers(END, 105, &[POST, &inserted("a", "b"), &[NEWEST + 1]])]);
    assert_eq!((feed.requests(), feed.unreadable()), (vec![Err(CaptureError::UnknownHeaders); 3], 1));
    feed.client(&[headers(END, 107, &[POST, &[NEWEST]])]);
    assert_eq!((feed.requests(), feed.unreadable()), (vec![copied("a=b ")], 0));
}

#[test]
fn after_a_gap_or_two_versions_of_a_byte_no_entry_is_trusted() {
    let missed = headers(END, 3, &[POST, &inserted("a", "second")]);
    for is_forged in [false, true] {
        let mut feed = Feed::new();
        feed.client(&[headers(END_HEADERS, 1, &[POST, &inserted("a", "first")])]);
        if is_forged {
            feed.add(Kind::HTTP2_CLIENT_DATA, feed.client_len, &headers(END, 3, &[POST, &inserted("a", "forged")]));
            feed.add(Kind::HTTP2_CLIENT_DATA, feed.client_len, &missed);
        }
        feed.client_len += missed.len();
        feed.add(Kind::HTTP2_ACKNOWLEDGED, feed.client_len, b"");
        feed.client(&[data(END_STREAM, 1, b""), headers(END, 5, &[POST, &[NEWEST]])]);
        assert_eq!(feed.requests(), [Err(CaptureError::Incomplete), Err(CaptureError::UnknownHeaders)]);
    }
}

#[test]
fn nothing_is_copied_that_the_pod_has_not_acknowledged() {
    let (mut feed, request) = (Feed::new(), headers(END, 1, &[POST]));
    feed.add(Kind::HTTP2_CLIENT_DATA, PREFACE.len(), &request);
    feed.add(Kind::HTTP2_ACKNOWLEDGED, PREFACE.len() + request.len() - 1, b"");
    assert_eq!(feed.requests(), []);
    // With the client's FIN.
    (0..2).for_each(|fin| feed.add(Kind::HTTP2_ACKNOWLEDGED, PREFACE.len() + request.len() + fin, b""));
    assert_eq!((feed.requests(), feed.unreadable()), (vec![copied("")], 0));
}

#[test]
fn every_stream_that_the_client_does_not_end_has_an_outcome() {
    let mut feed = Feed::new();
    feed.client(&[1, 3, 5].map(|stream| headers(END_HEADERS, stream, &[POST])));
    feed.client(&[reset(1)]);
    assert_eq!(feed.requests(), [Err(CaptureError::Cancelled)]);
    for second in (20..=300).step_by(20) {
        feed.wait(20);
        feed.client(&[data(0, 5, b"more")]);
        let expected = matches!(second, 40 | 300).then_some(Err(CaptureError::OpenStream));
        assert_eq!(feed.requests(), Vec::from_iter(expected), "{second}");
    }
    feed.client(&[headers(END_HEADERS, 7, &[POST])]);
    feed.add(Kind::HTTP2_CLOSED, 0, b"");
    feed.wait(1);
    assert_eq!((feed.requests(), feed.tracker.next_sweep()), (vec![Err(CaptureError::Cancelled)], None));
}

#[test]
fn a_calls_status_is_that_of_its_trailers() {
    const OK: &[u8] = b"\x88";
    let mut feed = Feed::comparing();
    feed.client(&[headers(END, 1, &[POST, &inserted("content-type", "application/grpc")])]);
    feed.client(&[3, 5, 7, 9, 11].map(|stream| headers(END, stream, &[POST, &[NEWEST]])));
    feed.pod(&[
        headers(END_HEADERS, 1, &[OK]),
        data(0, 1, b"reply"),
        headers(END, 1, &[&inserted("grpc-status", "5")]),
    ]);
    // A promise moves the entries too.
    feed.pod(&[frame(5, END_HEADERS, 3, &[&[0, 0, 0, 2], &inserted("grpc-status", "0")[..]].concat())]);
    feed.pod(&[headers(END, 3, &[OK, &[NEWEST + 1]]), headers(END, 5, &[b"\x8e"]), reset(7)]);
    feed.pod(&[headers(END, 9, &[OK, &[NEWEST + 2]]), headers(END_HEADERS, 11, &[OK])]);
    feed.wait(5);

    let exchanges = feed.exchanges();
    let [not_found, failed] = [Ok(ResponseStatus::Grpc(5)), Ok(ResponseStatus::Http(500))];
    let unknown = [BodyError::CutShort, BodyError::UnknownHeaders, BodyError::Stream].map(Err);
    assert_eq!(
        Vec::from_iter(exchanges.iter().map(|own| own.status)),
        [[not_found, not_found, failed], unknown].concat()
    );
    assert!(exchanges.iter().all(|exchange| exchange.request.is_ok()));
    assert!(matches!(&exchanges[0].response, Some(Ok(response)) if response.body == b"reply"));
}

#[test]
fn a_stream_number_from_before_the_frames_were_lost_hides_no_later_stream() {
    let mut feed = Feed::joining();
    feed.client(&[headers(END, 0x7fff_ffff, &[b"\x82"])]);
    feed.client(&[b"these bytes were a message after all".into()]);
    feed.client(&[headers(END, 5, &[POST])]);
    assert_eq!(feed.requests(), [Err(CaptureError::Malformed), copied("")]);
}
