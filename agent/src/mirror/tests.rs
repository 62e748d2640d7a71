//! What a shadow is sent, and how much of its response is read.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use proptest::{prelude::*, test_runner::RngSeed};

use tokio::{net::TcpListener, sync::Semaphore, time::Instant};

use super::{Outcome, ShadowResponse, channels::ChannelPool, connections::Reading, http2, replay};
use crate::tap::{
    CapturedRequest,
    tests::{parse, requests},
};

fn copy(request: &CapturedRequest, strip: &[hyper::header::HeaderName]) -> Bytes {
    let mut copy = replay::copy(request, &"a/b".parse().unwrap(), "7", strip);
    copy.copy_to_bytes(copy.remaining())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_copy_is_the_request_byte_for_byte_and_the_marker(bytes in requests()) {
        let copy = copy(&parse(&bytes).unwrap(), &[]);
        let added = b"X-Nodepulse-Mirror: a/b\r\nX-Nodepulse-Mirror-Id: 7\r\n";
        let at = copy.windows(added.len()).position(|window| window == added).unwrap();
        prop_assert_eq!([&copy[..at], &copy[at + added.len()..]].concat(), &bytes[..]);
    }
}

#[test]
fn a_copy_loses_hop_by_hop_and_stripped_headers_and_never_its_framing() {
    let request = parse(
        "PROXY TCP4 1 2 3 4\r\nPUT /a HTTP/1.1\r\nhOsT: x\r\nConnection: X-Hop, Transfer-Encoding, Host\r\nx-hop: 1\r\n\
         Expect: 100-continue\r\nCookie: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\ncookie: b\r\nSum: 1\r\n\r\n",
    );
    assert_eq!(
        copy(&request.unwrap(), &[hyper::header::COOKIE]),
        "PUT /a HTTP/1.1\r\nhOsT: x\r\nTransfer-Encoding: chunked\r\nX-Nodepulse-Mirror: a/b\r\nX-Nodepulse-Mirror-Id: 7\r\n\r\n\
         1\r\nx\r\n0\r\nSum: 1\r\n\r\n"
    );
}

#[tokio::test]
async fn a_connection_is_used_again_only_at_the_exact_end_of_a_response() {
    for (is_head, text, outcome, reusable) in [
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
        let response = ShadowResponse::read_head(&mut rest, is_head).await.unwrap();
        let ended = response.discard_body(&mut rest).await.is_some() && rest == b"next";
        assert_eq!((response.outcome, ended && response.keeps_alive), (outcome, reusable), "{text}");
    }
}

/// Sends copies to a shadow that has these settings, and that answers each request's headers with this many bytes. Gives
/// their results, and the number of connections. No copy's body may be held afterwards.
async fn copy_over_http2(settings: h2::server::Builder, response_len: usize, count: usize) -> (Vec<Outcome>, usize) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (endpoint, connections) = (listener.local_addr().unwrap(), Arc::new(()));
    let counted = connections.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, counted) = (settings.handshake::<_, Bytes>(stream), counted.clone());
            tokio::spawn(async move {
                let (mut connection, mut open, _counted) = (handshake.await.unwrap(), Vec::new(), counted);
                while let Some(Ok((request, mut reply))) = connection.accept().await {
                    let mut body = reply.send_response(hyper::Response::new(()), false).unwrap();
                    body.send_data(vec![0; response_len].into(), true).unwrap();
                    open.push(request);
                }
            });
        }
    });

    let head = hyper::Request::post("http://shadow/").body(()).unwrap();
    let copy = replay::Http2Copy { head, body: vec![0; 100_000].into(), trailers: None, is_grpc: response_len > 0 };
    let (pool, turns, mut outcomes) = (ChannelPool::default(), Semaphore::new(1), Vec::new());
    for _ in 0..count {
        let patience = Duration::from_millis(if count == 1 { 60_000 } else { 20 });
        let turn = turns.acquire().await.unwrap();
        let sent = http2::send(&pool, endpoint, &copy, Reading::TimedHead, turn, Instant::now() + patience).await;
        outcomes.push(sent.map_or(Outcome::ShadowFailed, |(outcome, _)| outcome));
    }
    tokio::time::sleep(Duration::from_millis(10)).await;
    assert!(copy.body.is_unique(), "the body is still queued");
    (outcomes, Arc::strong_count(&connections) - 2)
}

#[tokio::test]
async fn a_shadow_that_takes_no_data_or_no_streams_makes_the_agent_hold_neither_bodies_nor_connections() {
    let settings = h2::server::Builder::new;
    assert_eq!(copy_over_http2(settings().initial_window_size(0).clone(), 0, 1).await, (vec![Outcome::Sent2xx], 1));
    assert!(copy_over_http2(settings().max_concurrent_streams(0).clone(), 0, 40).await.1 <= 8);
}

#[tokio::test]
async fn a_response_that_the_agent_cuts_off_is_not_held_against_the_shadow() {
    assert_eq!(copy_over_http2(h2::server::Builder::new(), 17 << 20, 1).await.0, [Outcome::SentOpen]);
}
