//! What a shadow is sent, and how much of its response is read.

use bytes::{Buf, Bytes};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{Outcome, ShadowResponse, replay};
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
