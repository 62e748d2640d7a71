//! Seeded property tests against what the `h2` crate's client writes.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use bytes::Bytes;
use fastrand::Rng;
use hyper::{HeaderMap, Request, header::HeaderName};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::*;
use crate::tap::{CapturedRequest, Header};

/// A server that says nothing but its settings, and keeps what it is sent.
struct Recorder {
    settings: Vec<u8>,
    written: Arc<Mutex<Vec<u8>>>,
}

impl AsyncRead for Recorder {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.settings.is_empty() {
            return Poll::Pending;
        }
        buffer.put_slice(&std::mem::take(&mut self.settings));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.written.lock().unwrap().extend(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// What a client has written on one connection.
struct Conversation {
    bytes: Vec<u8>,
    /// Where each of its writes began.
    starts: Vec<usize>,
    /// By their targets. Those that it has reset are left out.
    requests: std::collections::BTreeMap<String, CapturedRequest>,
    resets: usize,
}

/// Few names and values, so that entries are used again, and some of any bytes and any length.
fn random_headers(random: &mut Rng) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for _ in 0..random.usize(1..6) {
        let name = random.choice(["x-a", "x-b", "user-agent", "authorization", "grpc-timeout"]).unwrap();
        let len = if random.u8(..60) == 0 { 10_000 } else { random.usize(..60) };
        let value = match random.u8(..3) {
            0 if !headers.contains_key(name) => (0..len).map(|_| random.u8(32..)).filter(|byte| *byte != 127).collect(),
            _ => vec![random.u8(b'a'..b'd'); 9],
        };
        headers.append(HeaderName::from_static(name), value.try_into().unwrap());
    }
    if headers.values().map(|value| value.len()).sum::<usize>() > 15_000 { random_headers(random) } else { headers }
}

fn listed(headers: &HeaderMap) -> Vec<Header> {
    headers.iter().map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes()))).collect()
}

/// Forty interleaved requests, with a table of a random size.
async fn converse(random: &mut Rng) -> Conversation {
    let table_size = random.choice([0_u32, 100, 400, 4096, 4096, 20_000]).unwrap();
    let window = 0x4000_0000_u32.to_be_bytes();
    let settings = [&[0, 1][..], &table_size.to_be_bytes(), &[0, 4], &window].concat();
    let written = Arc::<Mutex<Vec<u8>>>::default();
    let settings = [frame(4, 0, 0, &settings), frame(8, 0, 0, &window)].concat();
    let (mut sender, connection) =
        h2::client::handshake(Recorder { settings, written: written.clone() }).await.unwrap();
    let connection = tokio::spawn(connection);

    let mut conversation = Conversation { bytes: Vec::new(), starts: Vec::new(), requests: [].into(), resets: 0 };
    let (mut open, mut responses) = (Vec::new(), Vec::new());
    while responses.len() < 40 || !open.is_empty() {
        for _ in 0..4 {
            tokio::task::yield_now().await;
        }
        conversation.starts.push(written.lock().unwrap().len());
        if responses.len() < 40 && (open.is_empty() || random.bool()) {
            let target = format!("/call/{}", responses.len());
            let mut head = Request::post(format!("http://shop{target}")).body(()).unwrap();
            *head.headers_mut() = random_headers(random);
            let pseudo = [(":scheme".into(), "http".into()), (":authority".into(), "shop".into())];
            let headers = [&pseudo[..], &listed(head.headers())].concat();
            let (method, raw_target) = ("POST".into(), target.clone().into());
            let request =
                CapturedRequest { method, target, raw_target, version: 2, headers, body: Bytes::new(), trailers: None };
            sender = sender.ready().await.unwrap();
            let (response, stream) = sender.send_request(head, false).unwrap();
            responses.push(response);
            open.push((stream, request));
            continue;
        }

        let (mut stream, mut request) = open.swap_remove(random.usize(..open.len()));
        let mut bytes = vec![0; if random.u8(..20) == 0 { 20_000 } else { random.usize(..200) }];
        random.fill(&mut bytes);
        match random.u8(..8) {
            0 => {
                stream.send_reset(h2::Reason::CANCEL);
                conversation.resets += 1;
                continue;
            }
            1 => {
                let trailers = random_headers(random);
                request.trailers = Some(listed(&trailers));
                stream.send_trailers(trailers).unwrap();
            }
            choice => {
                request.body = [&request.body[..], &bytes].concat().into();
                stream.send_data(bytes.into(), choice > 4).unwrap();
                if choice <= 4 {
                    open.push((stream, request));
                    continue;
                }
            }
        }
        conversation.requests.insert(request.target.clone(), request);
    }
    for _ in 0..4 {
        tokio::task::yield_now().await;
    }
    connection.abort();
    conversation.bytes = written.lock().unwrap().clone();
    conversation
}

/// Feeds the bytes from an offset on. Segments overlap, and those between two acknowledgements come in any order.
fn replay(conversation: &Conversation, from: usize, random: &mut Rng) -> Vec<Result<CapturedRequest, CaptureError>> {
    let Conversation { bytes, starts, .. } = conversation;
    let mut feed = Feed::joining();
    let mut at = from;
    while at < bytes.len() {
        let mut segments = Vec::new();
        for _ in 0..if at == from { 1 } else { random.usize(1..5) } {
            let write_end = starts.iter().copied().find(|start| *start > at).unwrap_or(bytes.len());
            let end = write_end.min(at + random.usize(24..1500));
            let repeated = if random.u8(..4) == 0 { random.usize(..=(at - from).min(99)) } else { 0 };
            segments.push(at - repeated..end);
            at = end;
        }
        random.shuffle(&mut segments);
        segments.into_iter().for_each(|segment| feed.add(Kind::HTTP2_CLIENT_DATA, segment.start, &bytes[segment]));
        feed.add(Kind::HTTP2_ACKNOWLEDGED, at - random.usize(..2), b"");
    }
    feed.add(Kind::HTTP2_ACKNOWLEDGED, at, b"");
    feed.exchanges().into_iter().map(|exchange| exchange.request).collect()
}

#[tokio::test]
async fn from_a_connections_start_every_request_comes_out_as_it_went_in() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let conversation = converse(&mut random).await;
        let (whole, failed): (Vec<_>, Vec<_>) =
            replay(&conversation, 0, &mut random).into_iter().partition(Result::is_ok);
        assert_eq!(
            failed,
            Vec::from_iter((0..conversation.resets).map(|_| Err(CaptureError::Cancelled))),
            "seed {seed}"
        );
        let by_target = whole.into_iter().flatten().map(|request| (request.target.clone(), request));
        assert!(conversation.requests == by_target.collect(), "seed {seed}");
    }
}

#[tokio::test]
async fn joined_at_a_random_point_no_request_comes_out_wrong() {
    let (mut copied, mut unknown) = (0, 0);
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let conversation = converse(&mut random).await;
        for _ in 0..5 {
            let from = random.usize(1..conversation.bytes.len());
            for request in replay(&conversation, from, &mut random) {
                unknown += usize::from(request == Err(CaptureError::UnknownHeaders));
                let Ok(request) = request else { continue };
                assert!(conversation.requests.get(&request.target) == Some(&request), "seed {seed}, from {from}");
                copied += 1;
            }
        }
    }
    assert!(copied > 1000 && unknown > 1000, "{copied} copied, and {unknown} with unknown headers");
}
