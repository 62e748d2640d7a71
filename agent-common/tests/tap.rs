//! What the tap tells the agent of the segments at a pod's socket.

mod tap_memory;

use std::net::IpAddr;

use etherparse::{PacketBuilder, TcpOptionElement};
use nodepulse_common::{
    layout::{IpVersion, Port, Tuple},
    sample::{Kind, RING_BYTES},
    wire::flag,
};
use tap_memory::{EVERY_REQUEST, Entry, POD_PORT, SocketBuffer, TapMemory, from_pod, to_pod};

/// The sequence number of the client's first byte. It wraps around within a request.
const SEQ: u32 = u32::MAX - 3;
/// The sequence number of the pod's first byte, which names the request. It wraps around within a 1xx response.
const REQUEST: u32 = u32::MAX - 9;
/// What the pod's segments acknowledge.
const ACKED: u32 = 77;

const GET: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
const OK: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
const EARLY_HINTS: &[u8] = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n";
/// The least backlog at which data is refused.
const FULL_FOR_DATA: u64 = RING_BYTES as u64 - (1 << 20);

fn tap() -> TapMemory {
    TapMemory::new(EVERY_REQUEST)
}

fn receive(tap: &TapMemory, bytes: Vec<u8>) -> Vec<Entry> {
    tap.ingress(&SocketBuffer { bytes, next_expected: None })
}

/// The client sends a payload, having received `replied` bytes from the pod.
fn request(tap: &TapMemory, replied: usize, payload: &[u8]) -> Vec<Entry> {
    receive(tap, to_pod(SEQ, REQUEST.wrapping_add(replied as u32), payload))
}

/// The pod sends a payload, having sent `replied` bytes before.
fn reply(tap: &TapMemory, replied: usize, payload: &[u8]) -> Vec<Entry> {
    tap.egress(from_pod(REQUEST.wrapping_add(replied as u32), ACKED, payload))
}

#[track_caller]
fn only(entries: Vec<Entry>) -> Entry {
    let [entry] = entries.try_into().expect("one entry");
    entry
}

#[track_caller]
fn assert_response(entries: Vec<Entry>, status: &[u8; 3]) {
    let record = only(entries).record;
    assert_eq!(record.sample.kind, Kind::RESPONSE);
    assert_eq!(record.sample.request, REQUEST);
    assert_eq!(record.sample.seq, ACKED);
    assert_eq!(&record.status, status);
}

fn tuple(client: IpAddr, pod: IpAddr) -> Tuple {
    let port = Port { number: POD_PORT, version: IpVersion::of(pod) };
    Tuple { peer: client.into(), local: pod.into(), port, peer_port: 40000 }
}

/// [`GET`] over IPv6, behind a TCP option.
fn ipv6_request() -> Vec<u8> {
    let mut bytes = Vec::new();
    let tcp = PacketBuilder::ipv6([1; 16], [2; 16], 64).tcp(40000, POD_PORT, SEQ, 64000).ack(REQUEST);
    tcp.options(&[TcpOptionElement::Timestamp(1, 2)]).unwrap().write(&mut bytes, GET).unwrap();
    bytes
}

#[test]
fn a_request_and_its_response_share_a_tuple_a_number_and_a_draw() {
    let mut tap = tap();
    tap.now = 1000;
    let Entry { record: asked, data } = only(request(&tap, 0, GET));
    assert_eq!(data, GET);
    assert_eq!(asked.sample.tuple, tuple([10, 0, 0, 1].into(), [10, 0, 0, 2].into()));
    assert_eq!((asked.sample.request, asked.sample.seq, asked.seen_at), (REQUEST, SEQ, 1000));

    tap.now = 2000;
    let answered = only(reply(&tap, 0, OK)).record;
    assert_eq!(answered.sample.tuple, asked.sample.tuple);
    assert_eq!((answered.sample.request, answered.sample.draw, answered.seen_at), (REQUEST, asked.sample.draw, 2000));
}

#[test]
fn ipv4_options_are_skipped() {
    let mut bytes = to_pod(SEQ, REQUEST, GET);
    bytes[0] = 0x47;
    bytes.splice(20..20, [1; 8]);
    assert_eq!(only(receive(&tap(), bytes)).data, GET);
}

#[test]
fn ipv6_is_read_with_or_without_a_hop_by_hop_header() {
    let with_header = |extra_words: u8| {
        let mut bytes = ipv6_request();
        let mut header = vec![0; 8 * (usize::from(extra_words) + 1)];
        header[..2].copy_from_slice(&[bytes[6], extra_words]);
        bytes[6] = 0;
        bytes.splice(40..40, header);
        bytes
    };
    for bytes in [ipv6_request(), with_header(0), with_header(2)] {
        let Entry { record, data } = only(receive(&tap(), bytes));
        assert_eq!(data, GET);
        assert_eq!(record.sample.tuple, tuple([1; 16].into(), [2; 16].into()));
        assert_eq!((record.sample.request, record.sample.seq), (REQUEST, SEQ));
    }
}

#[test]
fn only_tcp_data_on_an_open_connection_to_a_tapped_port_is_sampled() {
    const FLAGS_AT: usize = 33;
    let with = |mut bytes: Vec<u8>, at: usize, byte: u8| {
        bytes[at] = byte;
        bytes
    };
    let ipv4 = || to_pod(SEQ, REQUEST, GET);
    for (what, bytes) in [
        ("UDP", with(ipv4(), 9, 17)),
        ("UDP over IPv6", with(ipv6_request(), 6, 17)),
        ("another port", with(ipv4(), 22, 0)),
        ("a SYN with an ACK", with(ipv4(), FLAGS_AT, flag::SYN | flag::ACK)),
        ("an RST", with(ipv4(), FLAGS_AT, flag::RST | flag::ACK)),
        ("no ACK", with(ipv4(), FLAGS_AT, flag::PSH)),
        ("no data", to_pod(SEQ, REQUEST, b"")),
        ("a header longer than the packet", with(ipv4(), 32, 0xf0)),
        ("half a header", ipv4()[..30].into()),
        ("the pod's own segment", from_pod(SEQ, REQUEST, GET)),
    ] {
        assert!(receive(&tap(), bytes).is_empty(), "{what}");
    }
    assert_eq!(only(receive(&tap(), with(ipv4(), FLAGS_AT, flag::FIN | flag::PSH | flag::ACK))).data, GET);
}

#[test]
fn a_request_is_sampled_in_both_directions_if_its_draw_is_below_the_threshold() {
    let draw = u64::from(only(request(&tap(), 0, GET)).record.sample.draw);
    for (threshold, entries) in [(0, 0), (draw, 0), (draw + 1, 1)] {
        let tap = TapMemory::new(threshold);
        assert_eq!(request(&tap, 0, GET).len(), entries);
        assert_eq!(reply(&tap, 0, OK).len(), entries);
    }
}

#[test]
fn a_threshold_samples_its_share_of_one_connections_requests() {
    let tap = TapMemory::new(EVERY_REQUEST / 4);
    let sampled: usize = (0..4000).map(|nth| request(&tap, nth * OK.len(), GET).len()).sum();
    assert!((900..1100).contains(&sampled), "{sampled}");
}

#[test]
fn a_keep_alives_byte_is_not_data() {
    let packet = SocketBuffer { bytes: to_pod(SEQ - 1, REQUEST, b"\0"), next_expected: Some(SEQ) };
    let tap = tap();
    assert!(tap.ingress(&packet).is_empty());
    assert_eq!(tap.losses.get(), 0);
}

#[test]
fn only_bytes_that_the_pod_has_received_are_trimmed() {
    let arrive = |expected: i32| {
        let next_expected = Some(SEQ.wrapping_add_signed(expected));
        tap().ingress(&SocketBuffer { bytes: to_pod(SEQ, REQUEST, GET), next_expected })
    };
    for (expected, trimmed) in [(-100, 0), (0, 0), (6, 6), (17, 17)] {
        let Entry { record, data } = only(arrive(expected));
        assert_eq!(data, GET[trimmed..]);
        assert_eq!(record.sample.seq, SEQ.wrapping_add(trimmed as u32));
    }
    assert!(arrive(18).is_empty());
    assert!(arrive(100).is_empty());
}

#[test]
fn a_payload_of_any_size_arrives_whole_in_consecutive_pieces() {
    for len in [1, 512, 513, 2048, 2049, 8192, 8193, 70_000, 512 * 1024] {
        let payload: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
        let entries = request(&tap(), 0, &payload);
        assert_eq!(entries.len(), payload.len().div_ceil(8192));
        let mut joined = Vec::new();
        for Entry { record, data } in entries {
            assert_eq!(record.sample.seq, SEQ.wrapping_add(joined.len() as u32));
            joined.extend(data);
        }
        assert!(joined == payload, "{len} bytes");
    }
}

#[test]
fn a_payload_larger_than_any_packet_counts_as_lost() {
    let tap = tap();
    request(&tap, 0, &vec![0; 512 * 1024 + 1]);
    assert_eq!(tap.losses.get(), 1);
    assert_eq!(only(reply(&tap, 0, OK)).record.sample.kind, Kind::REPLY_AFTER_LOSS);
}

#[test]
fn a_final_response_gives_its_status() {
    assert_response(reply(&tap(), 0, OK), b"200");
    assert_response(reply(&tap(), 0, b"HTTP/1.0 503"), b"503");
}

#[test]
fn switching_protocols_is_a_final_response() {
    assert_response(reply(&tap(), 0, b"HTTP/1.1 101 Switching Protocols\r\n\r\n"), b"101");
}

#[test]
fn a_reply_that_starts_no_response_is_reported_as_such() {
    for payload in [&b"\x16\x03\x03 a TLS record"[..], b"HTTP/2.0 200 OK\r\n\r\n", b"HTTP/1.1 20"] {
        assert_eq!(only(reply(&tap(), 0, payload)).record.sample.kind, Kind::OTHER_REPLY);
    }
}

#[test]
fn a_request_keeps_its_number_across_1xx_responses_however_they_are_split() {
    let together = [CONTINUE, CONTINUE].concat();
    let cases: [&[&[u8]]; 5] =
        [&[CONTINUE], &[&CONTINUE[..23], &CONTINUE[23..]], &[EARLY_HINTS], &[CONTINUE, EARLY_HINTS], &[&together]];
    for segments in cases {
        let tap = tap();
        let mut replied = 0;
        for segment in segments {
            assert!(reply(&tap, replied, segment).is_empty());
            replied += segment.len();
            assert_eq!(only(request(&tap, replied, b"body")).record.sample.request, REQUEST);
        }
        assert_response(reply(&tap, replied, OK), b"200");

        replied += OK.len();
        assert_eq!(only(request(&tap, replied, GET)).record.sample.request, REQUEST.wrapping_add(replied as u32));
    }
}

#[test]
fn a_retransmitted_1xx_response_does_not_undo_a_later_one() {
    let tap = tap();
    reply(&tap, 0, CONTINUE);
    reply(&tap, CONTINUE.len(), EARLY_HINTS);
    reply(&tap, 0, CONTINUE);
    assert_response(reply(&tap, CONTINUE.len() + EARLY_HINTS.len(), OK), b"200");
}

#[test]
fn a_1xx_response_is_remembered_even_if_its_request_is_not_sampled() {
    let mut tap = TapMemory::new(0);
    assert!(reply(&tap, 0, CONTINUE).is_empty());
    tap.threshold = EVERY_REQUEST;
    assert_eq!(only(request(&tap, CONTINUE.len(), b"body")).record.sample.request, REQUEST);
}

#[test]
fn a_final_response_in_the_segment_of_a_100_continue_gives_its_status() {
    assert_response(reply(&tap(), 0, &[CONTINUE, b"HTTP/1.1 204 No Content\r\n\r\n"].concat()), b"204");
    assert_response(reply(&tap(), 0, &[CONTINUE, b"HTTP/1.1 417 No\r\n\r\nbody"].concat()), b"417");
}

#[test]
fn a_final_response_is_found_behind_any_1xx_responses_of_up_to_4_kib() {
    let hints = |len| format!("HTTP/1.1 103 X\r\nLink: HTTP/1.1 500{}\r\n\r\n", "a".repeat(len)).into_bytes();
    for before in (0..4).chain([4000]).map(hints).chain([CONTINUE.repeat(2)]) {
        assert_response(reply(&tap(), 0, &[&before, OK, b"body"].concat()), b"200");
        assert_response(reply(&tap(), 0, &[&before, OK, b"0\r\n\r\n"].concat()), b"200");
        assert_response(reply(&tap(), 0, &[&before[..], b"HTTP/1.1 204\r\n\r\n"].concat()), b"204");
        let tap = tap();
        assert!(reply(&tap, 0, &before[..20]).is_empty());
        assert_response(reply(&tap, 20, &[&before[20..], OK].concat()), b"200");
    }
    assert_response(reply(&tap(), 0, &[&hints(5000), OK, b"body"].concat()), &[0; 3]);
}

fn kinds(entries: Vec<Entry>) -> Vec<Kind> {
    entries.iter().map(|entry| entry.record.sample.kind).collect()
}

#[test]
fn a_responses_bytes_are_sent_only_where_asked_for_and_end_with_the_next_response() {
    let mut tap = tap();
    tap.response_threshold = EVERY_REQUEST;
    request(&tap, 0, GET);
    assert_eq!(kinds(reply(&tap, 0, OK)), [Kind::RESPONSE, Kind::RESPONSE_DATA]);
    tap.threshold = 1;
    assert_eq!(only(reply(&tap, OK.len(), OK)).data, OK, "a body may look like a response");
    assert!(reply(&tap, 2 << 20, b"beyond the limit").is_empty());
    assert!(tap.egress(from_pod(REQUEST.wrapping_add(99), ACKED + 1, OK)).is_empty());
    assert!(reply(&tap, 120, b"of the next response").is_empty());
}

#[test]
fn after_a_response_to_a_post_the_clients_next_bytes_and_their_acknowledgement_are_sent() {
    for (start, expected) in [(&b"POST /"[..], &[Kind::LATE_DATA, Kind::ACKNOWLEDGED][..]), (GET, &[])] {
        let mut tap = tap();
        request(&tap, 0, start);
        reply(&tap, 0, OK);
        tap.threshold = 1;
        let mut entries = receive(&tap, to_pod(ACKED, REQUEST.wrapping_add(OK.len() as u32), b"body"));
        entries.extend(tap.egress(from_pod(REQUEST.wrapping_add(OK.len() as u32), ACKED + 4, b"")));
        assert_eq!(kinds(entries), expected);
    }
}

#[test]
fn the_end_of_a_connection_is_reported_only_if_it_has_a_sampled_request() {
    let flagged = |mut bytes: Vec<u8>, flags| {
        bytes[33] = flags;
        bytes
    };
    let tap = tap();
    let reset = || receive(&tap, flagged(to_pod(SEQ, 0, b""), flag::RST));
    assert!(reset().is_empty());
    request(&tap, 0, GET);
    assert_eq!(kinds(tap.egress(flagged(from_pod(REQUEST, ACKED, b""), flag::FIN | flag::ACK))), [Kind::POD_CLOSED]);
    let sample = only(reset()).record.sample;
    assert_eq!((sample.kind, sample.request), (Kind::RESET, REQUEST));
    assert!(reset().is_empty());
}

#[test]
fn the_end_of_the_ring_is_kept_for_responses() {
    let mut tap = tap();
    tap.backlog = FULL_FOR_DATA - 1;
    assert_eq!(request(&tap, 0, GET).len(), 1);
    assert_eq!(reply(&tap, 500, b"the rest of a body").len(), 1);

    tap.backlog = FULL_FOR_DATA;
    assert!(reply(&tap, 500, b"the rest of a body").is_empty());
    assert_response(reply(&tap, 0, OK), b"200");
    assert_eq!(tap.losses.get(), 0);
    assert!(request(&tap, OK.len(), GET).is_empty());
    assert_eq!(tap.losses.get(), 1);
}

#[test]
fn after_a_loss_the_rest_of_the_request_is_dropped_and_the_reply_says_so() {
    let mut tap = tap();
    tap.backlog = FULL_FOR_DATA;
    assert!(request(&tap, 0, GET).is_empty());
    for payload in [OK, b"not HTTP at all"] {
        let sample = only(reply(&tap, 0, payload)).record.sample;
        assert_eq!((sample.kind, sample.request), (Kind::REPLY_AFTER_LOSS, REQUEST));
    }

    tap.backlog = 0;
    assert!(request(&tap, 0, b"body").is_empty());
    assert_eq!(tap.losses.get(), 2);
    assert_eq!(only(request(&tap, OK.len(), GET)).data, GET, "the next request is whole");
}

#[test]
fn a_loss_and_a_1xx_response_are_both_remembered_in_either_order() {
    for loss_comes_first in [true, false] {
        let mut tap = tap();
        tap.backlog = FULL_FOR_DATA;
        if loss_comes_first {
            request(&tap, 0, GET);
        }
        assert!(reply(&tap, 0, CONTINUE).is_empty());
        if !loss_comes_first {
            request(&tap, CONTINUE.len(), b"body");
        }
        let sample = only(reply(&tap, CONTINUE.len(), OK)).record.sample;
        assert_eq!((sample.kind, sample.request), (Kind::REPLY_AFTER_LOSS, REQUEST));
    }
}

#[test]
fn a_response_that_meets_a_full_ring_counts_as_lost() {
    let mut tap = tap();
    tap.backlog = RING_BYTES.into();
    assert!(reply(&tap, 0, OK).is_empty());
    assert_eq!(tap.losses.get(), 1);
}

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// A frame with a response's headers, on stream 1.
const HEADERS: &[u8] = b"\0\0\x03\x01\x04\0\0\0\x01\x88\xbe\xbf";

/// A tap that is all but sure to sample no HTTP/1 request.
fn rare_tap() -> TapMemory {
    TapMemory::new(1)
}

#[test]
fn all_that_a_client_sends_from_its_preface_on_is_sent_with_each_new_acknowledgement() {
    let v2 = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\x03abc";
    for header in [&b""[..], b"PROXY UNKNOWN\r\n", v2] {
        let (tap, first) = (rare_tap(), [header, PREFACE].concat());
        assert_eq!(only(request(&tap, 0, &first)).data, first);
        assert_eq!(kinds(request(&tap, 9, b"more")), [Kind::HTTP2_CLIENT_DATA]);
        assert_eq!([0, 1].map(|_| kinds(reply(&tap, 0, HEADERS))), [vec![Kind::HTTP2_ACKNOWLEDGED], vec![]]);
    }
    assert_eq!(kinds(request(&rare_tap(), 0, &[b"PROXY UNKNOWN\r\n", GET].concat())), []);
}

#[test]
fn a_connection_is_of_http2_from_the_pods_sign_of_that_until_its_sign_of_http1() {
    let switching =
        |protocol: &str| format!("HTTP/1.1 101 Switching Protocols\r\nUpgrade: {protocol}\r\n\r\n").into_bytes();
    for (sign, is_http2) in [(HEADERS.into(), true), (switching("h2c"), true), (switching("websocket"), false)] {
        let mut tap = rare_tap();
        tap.response_threshold = 1;
        let when_http2 = |kinds: &[Kind]| if is_http2 { kinds.to_vec() } else { Vec::new() };
        assert_eq!(kinds(reply(&tap, 0, &sign)), when_http2(&[Kind::HTTP2_ACKNOWLEDGED, Kind::HTTP2_POD_DATA]));
        assert_eq!(kinds(request(&tap, 0, b"bytes")), when_http2(&[Kind::HTTP2_CLIENT_DATA]));
        assert_eq!(kinds(reply(&tap, 0, OK)), when_http2(&[Kind::HTTP2_CLOSED]));
        assert_eq!(kinds(request(&tap, 0, b"bytes")), []);
    }
}

#[test]
fn a_reset_a_new_syn_and_the_pods_fin_end_an_http2_connection() {
    const FLAGS_AT: usize = 33;
    for (is_from_pod, flags) in
        [(false, flag::RST), (false, flag::SYN), (true, flag::RST), (true, flag::FIN | flag::ACK)]
    {
        let tap = rare_tap();
        request(&tap, 0, PREFACE);
        let mut bytes = if is_from_pod { from_pod(REQUEST, SEQ, b"") } else { to_pod(SEQ, REQUEST, b"") };
        bytes[FLAGS_AT] = flags;
        assert_eq!(kinds(if is_from_pod { tap.egress(bytes) } else { receive(&tap, bytes) }), [Kind::HTTP2_CLOSED]);
        assert_eq!(kinds(request(&tap, 0, b"bytes")), []);
    }
}
