//! Seeded property tests of the parsers, against independent ones where those exist.

mod memory;

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice, checksum::Sum16BitWords};
use memory::{Bytes, Memory};
use nodepulse_common::{
    cookie::Mac,
    layout::*,
    outcome::Outcome,
    sample,
    wire::{
        Segment,
        checksum::Sum,
        destination_port, mss,
        proxy::{self, Header},
        request::{self, Line},
    },
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const PORT: Port = Port { number: 30000, version: IpVersion::V4 };

fn frame(v6: bool, seq: u32, ack: u32, payload: &[u8]) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ip = if v6 { ethernet.ipv6([1; 16], [2; 16], 64) } else { ethernet.ipv4([1; 4], [2; 4], 64) };
    let mut frame = Vec::new();
    ip.tcp(40000, PORT.number, seq, 64000).ack(ack).write(&mut frame, payload).unwrap();
    frame
}

fn proxy_header() -> impl Strategy<Value = Vec<u8>> {
    let v2 = |tail: Vec<u8>| {
        [b"\r\n\r\n\0\r\nQUIT\n\x21\x11".as_slice(), &(tail.len() as u16).to_be_bytes(), &tail].concat()
    };
    prop_oneof!["PROXY [ -~]{0,99}\r\n".prop_map(String::into_bytes), vec(any::<u8>(), 0..300).prop_map(v2)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_checksum_is_the_internet_checksum(bytes in vec(prop_oneof![any::<u8>(), Just(0xff)], 0..600)) {
        prop_assert_eq!(Sum::of(&bytes).finish(), Sum16BitWords::new().add_slice(&bytes).ones_complement());
    }

    #[test]
    fn a_fold_keeps_the_sum_modulo_65535(words: [u32; 16]) {
        let sum: u64 = words.into_iter().map(u64::from).sum();
        prop_assert_eq!(u64::from(Sum::default().words(words).fold()) % 65535, sum % 65535);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_read_as_another_parser_reads_it(
        v6: bool, payload in vec(any::<u8>(), 0..40), damage in vec((0..80_usize, any::<u8>()), 0..4), len in 0..200_usize,
    ) {
        let mut bytes = frame(v6, 1, 2, &payload);
        damage.into_iter().for_each(|(at, byte)| bytes.get_mut(at).into_iter().for_each(|slot| *slot = byte));
        bytes.truncate(len);
        let ours = Bytes(bytes.clone());
        if let Some(segment) = destination_port(&ours).and_then(|port| Segment::parse(&ours, port)) {
            let Some(TransportSlice::Tcp(tcp)) = SlicedPacket::from_ethernet(&bytes).unwrap().transport else { panic!("not TCP") };
            prop_assert_eq!((segment.tuple.port.number, segment.seq), (tcp.destination_port(), tcp.sequence_number()));
            prop_assert_eq!(&bytes[segment.payload_at as usize..][..segment.len as usize], tcp.payload());
        }
    }

    #[test]
    fn a_request_line_is_read_as_hyper_reads_it(
        method in "GET|HEAD|OPTIONS|POST|GETS", target in "/[a-z/?=&]{0,30}(verbose)?[a-z]{0,3}", version in "[0-2]\\.[0-2]", end in "\r?\n",
    ) {
        let text = format!("{method} {target} HTTP/{version}{end}{end}");
        let valid = httparse::Request::new(&mut []).parse(text.as_bytes()).is_ok();
        let expected = match method.as_str() {
            "POST" | "GETS" => Line::Other,
            _ if target.contains("verbose") => Line::Verbose,
            _ if !valid => Line::Other,
            "HEAD" => Line::Head,
            _ => Line::Whole,
        };
        prop_assert_eq!(request::line(text.as_bytes()), expected);
    }

    #[test]
    fn the_mss_is_found_behind_any_other_options(others in vec((3..=255_u8, vec(any::<u8>(), 0..8), 0..3_usize), 0..4), size in 1..=u16::MAX) {
        let option = |(kind, data, padding): (u8, Vec<u8>, usize)| [vec![kind, data.len() as u8 + 2], data, vec![1; padding]].concat();
        let others: Vec<_> = others.into_iter().flat_map(option).collect();
        let own = [[2, 4], size.to_be_bytes()].concat();
        prop_assert_eq!(mss::in_options(&others), None);
        prop_assert_eq!(mss::in_options(&[&others[..], &own].concat()), Some(size));
        prop_assert_eq!(mss::in_options(&[&[0], &own[..]].concat()), None);
    }

    #[test]
    fn a_proxy_header_is_partial_until_it_is_whole(header in proxy_header(), rest in vec(any::<u8>(), 0..20)) {
        prop_assert!((0..header.len()).all(|len| proxy::header(&header[..len]) == Header::Partial));
        prop_assert_eq!(proxy::header(&[&header[..], &rest].concat()), Header::Whole(header.len()));
    }

    #[test]
    fn a_cookie_gives_the_offset_and_depends_on_all_its_inputs(words: [u64; 5], isn: u32, sent: u32, bit in 0..320_usize) {
        let secret = Secret([3, 4]);
        let tuple = bytemuck::cast(words);
        let mac = Mac::new(&secret, &tuple, 9);
        prop_assert_eq!(mac.offset(isn.wrapping_add(sent), mac.cookie(isn)), sent);
        let mut other = words;
        other[bit / 64] ^= 1 << (bit % 64);
        let others = [Mac::new(&secret, &bytemuck::cast(other), 9), Mac::new(&secret, &tuple, 10), Mac::new(&Secret([3, 5]), &tuple, 9)];
        prop_assert!(!others.contains(&mac));
    }

    #[test]
    fn a_draw_depends_on_all_its_inputs(words: [u64; 5], keys: [u64; 2], request: u32, bit in 0..320_usize) {
        let mut other = words;
        other[bit / 64] ^= 1 << (bit % 64);
        let draw = |keys, words: [u64; 5], request| sample::draw(&Secret(keys), &bytemuck::cast(words), request);
        let flip = 1 << (bit % 64);
        let others = [draw(keys, other, request), draw(keys, words, request ^ 1 << (bit % 32)), draw([keys[0] ^ flip, keys[1]], words, request), draw([keys[0], keys[1] ^ flip], words, request)];
        prop_assert!(!others.contains(&draw(keys, words, request)));
    }

    #[test]
    fn a_request_in_any_pieces_with_any_overlap_reaches_the_agent_once_and_whole(
        isn: u32, request in "(GET|PUT) /\\?verbose HTTP/1.1(\r?\n[a-z]{1,9}: [a-z]{0,9}){0,3}\r?\n\r?\n", steps in vec((1..30_usize, 0..9_usize), 120),
    ) {
        let host = Memory::new(PORT);
        let request = request.as_bytes();
        let ack = Memory::proof(&frame(false, isn, 0, b"")).unwrap();
        let mut sent = 0_usize;
        let mut last = None;
        for (len, again) in steps {
            let (from, to) = (sent.saturating_sub(again), (sent + len).min(request.len()));
            if sent < to {
                last = host.handle(&frame(false, isn.wrapping_add(from as u32), ack, &request[from..to]));
                sent = to;
            }
        }
        prop_assert!(last.is_some_and(|(outcome, _): (Outcome, _)| outcome.is_handoff()));
        let pieces = host.pieces.into_inner();
        prop_assert_eq!(pieces.iter().position(|(header, _)| header.last != 0), Some(pieces.len() - 1));
        prop_assert_eq!(pieces.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(), request);
    }
}

/// On one connection the acknowledgement number rises by a response's length, which may always be the same.
#[test]
fn draws_are_even_and_independent_for_requests_at_any_stride() {
    const REQUESTS: u32 = 200_000;
    const SHARE: f64 = 1.0 / 16.0;
    let tuple = bytemuck::cast([1, 0, 2, 0, 40000_u64 << 32 | 8080]);
    for stride in [1, 2, 43, 256, 4096, 1 << 14] {
        let is_sampled = |n: u32| sample::draw(&Secret([7, 9]), &tuple, n.wrapping_mul(stride)) >> 28 == 0;
        let singles = (0..REQUESTS).filter(|n| is_sampled(*n)).count();
        let pairs = (0..REQUESTS).filter(|n| is_sampled(*n) && is_sampled(n + 1)).count();
        for (count, share) in [(singles, SHARE), (pairs, SHARE * SHARE)] {
            let mean = f64::from(REQUESTS) * share;
            assert!((count as f64 - mean).abs() < 4.0 * mean.sqrt(), "{count} against {mean}, at a stride of {stride}");
        }
    }
}
