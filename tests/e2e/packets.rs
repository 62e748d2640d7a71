//! The loaded programs, one packet at a time, at both hooks and in both families.

use std::time::Duration;

use etherparse::PacketBuilder;
use nodepulse::verdict::response;
use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Reply,
    client::{CLOUD, GET, HEAD, OPTIONS, POST, PROXY_V1, VERBOSE, proxy_v2},
    rig::{Effect, Rig, Segment},
};

/// Checks that a request gets its acknowledgement, the whole response and a FIN in one segment.
#[track_caller]
fn answered(rig: &mut Rig, request: &Segment) -> Reply {
    let reply = rig.reply(request);
    assert_eq!((reply.from, reply.to), (request.to, request.from));
    assert_eq!((reply.flags.as_str(), reply.seq, reply.ack), ("FPA", request.ack, request.end()));
    Reply::parse(&reply.payload, request.payload.starts_with(b"HEAD")).unwrap()
}

#[test]
fn a_health_check_is_four_segments_in_and_three_out() {
    Rig::each(|rig| {
        let syn = rig.syn();
        let syn_ack = rig.reply(&syn);
        assert_eq!((syn_ack.flags.as_str(), syn_ack.ack), ("SA", syn.seq + 1));
        assert_eq!(syn_ack.options, [2, 4, 4, 196], "the MSS is the only option");

        let ack = rig.connect();
        rig.expect(&ack, Outcome::Absorbed);
        let request = ack.then("PA", GET);
        assert_eq!(answered(rig, &request).summary(), (200, 2));

        let fin = Segment { ack: rig.reply(&request).end(), ..request.then("FA", b"") };
        let last = rig.reply(&fin);
        assert_eq!((last.flags.as_str(), last.seq, last.ack), ("A", fin.ack, fin.end()));
        rig.expect(&Segment { flags: "RA".into(), ..fin }, Outcome::Absorbed);
    });
}

#[test]
fn responses_of_every_length_are_whole_with_right_checksums() {
    let longest = format!("{0}/{0}", "x".repeat(63));
    Rig::each(|rig| {
        for (service, count) in [("a/b", 0), ("a/bc", 0), ("a/b", 1), ("a/bc", 1), (&longest, 0), (&longest, u32::MAX)]
        {
            let answer = rig.answer_with(service, count);
            for request in [GET, CLOUD, OPTIONS, HEAD, b"GET /?a=b HTTP/1.0\n\n"] {
                let request = rig.connect().then("PA", request);
                let reply = answered(rig, &request);
                let body = response::body(&answer);
                assert_eq!(reply.summary(), (answer.status(), answer.weight));
                assert_eq!(reply.header("content-length"), Some(body.len().to_string().as_str()));
                assert_eq!(reply.body, if request.payload == HEAD { "" } else { &body });
            }
        }
    });
}

#[test]
fn ethernet_padding_is_not_data() {
    Rig::each(|rig| {
        let ack = rig.connect();
        assert_eq!(rig.run(&[ack.frame(), vec![b'\n'; 6]].concat()), Effect::Dropped);
        assert_eq!(answered(rig, &ack.then("PA", GET)).status, 200);
    });
}

#[test]
fn a_wrong_cookie_never_gets_a_body() {
    Rig::each(|rig| {
        let request = rig.connect().then("PA", GET);
        let mut random = fastrand::Rng::with_seed(1);
        for error in (0..32).map(|bit| 1 << bit).chain((0..500).map(|_| random.u32(1..))) {
            rig.expect(&Segment { ack: request.ack ^ error, ..request.clone() }, Outcome::NotOurs);
        }
        let mut stranger = request.clone();
        stranger.from.set_port(1);
        rig.expect(&stranger, Outcome::NotOurs);
        assert_eq!(answered(rig, &request).status, 200);
    });
}

/// In a long download `ack - seq` takes every value, also those that an early segment of ours would have.
#[test]
fn a_foreign_stream_that_drifts_near_the_cookie_passes() {
    Rig::each(|rig| {
        let ours = rig.connect().then("PA", b"data");
        let shift = 0x4000_0000;
        for distance in [1, 100, 1448, 60000] {
            let seq = ours.seq.wrapping_add(shift).wrapping_add(distance);
            rig.expect(&Segment { seq, ack: ours.ack.wrapping_add(shift), ..ours.clone() }, Outcome::NotOurs);
        }
        let by_chance = Segment { seq: ours.seq.wrapping_add(shift), ack: ours.ack.wrapping_add(shift), ..ours };
        rig.expect(&by_chance, Outcome::NotOurs);
    });
}

#[test]
fn a_keep_alive_is_acknowledged() {
    Rig::each(|rig| {
        let idle = rig.connect();
        let header = rig.connect().then("PA", PROXY_V1);
        rig.reply(&header);
        for next in [idle, header.then("A", b"")] {
            for garbage in [b"".as_slice(), b"\0"] {
                let reply = rig.reply(&Segment { seq: next.seq.wrapping_sub(1), ..next.then("A", garbage) });
                assert_eq!((reply.flags.as_str(), reply.ack), ("A", next.seq));
            }
            assert_eq!(answered(rig, &next.then("PA", GET)).status, 200);
        }
    });
}

#[test]
fn what_is_not_a_health_check_passes_byte_for_byte() {
    Rig::each(|rig| {
        let syn = rig.syn();
        let elsewhere = |change: fn(&mut Segment)| {
            let mut segment = syn.clone();
            change(&mut segment);
            segment
        };
        assert_eq!(rig.send(&elsewhere(|syn| syn.to.set_port(30001))), Effect::Passed);
        let to_pod =
            elsewhere(|syn| syn.to.set_ip(if syn.to.is_ipv4() { "198.19.1.1" } else { "fd19:1::1" }.parse().unwrap()));
        rig.expect(&to_pod, Outcome::OtherAddress);
        for flags in ["SA", "SF", "SR", "R", "F", "A", "FA", "RA", ""] {
            rig.expect(&Segment { flags: flags.into(), ..syn.clone() }, Outcome::NotOurs);
        }

        let frame = syn.frame();
        let edited = |at: usize, bytes: &[u8]| [&frame[..at], bytes, &frame[at + bytes.len()..]].concat();
        let tcp_at = if syn.to.is_ipv4() { 34 } else { 54 };
        let mut odd = vec![
            ("a multicast frame", edited(0, &[1])),
            ("ARP", edited(12, &[8, 6])),
            ("a VLAN tag", [&frame[..12], &[0x81, 0, 0, 5], &frame[12..]].concat()),
            ("a TCP header that is too short", edited(tcp_at + 12, &[0x40])),
            ("a TCP header that is too long", edited(tcp_at + 12, &[0xf0])),
            ("the wrong IP version", edited(14, &[0x55])),
        ];
        if syn.to.is_ipv4() {
            let mut udp = Vec::new();
            let builder = PacketBuilder::ethernet2([2; 6], [0; 6]).ipv4([198, 18, 1, 1], [198, 18, 1, 2], 64);
            builder.udp(40000, 30000).write(&mut udp, GET).unwrap();
            // The option holds the health port's number where a plain header would have the port.
            let with_options =
                [&frame[..14], &[0x46, 0, 0, 64], &frame[18..34], &[7, 4, 0x75, 0x30], &frame[34..]].concat();
            odd.extend([
                ("UDP", udp),
                ("IP options", with_options),
                ("a first fragment", edited(20, &[0x20, 0])),
                ("a later fragment", edited(20, &[0, 1])),
                ("a length of zero", edited(16, &[0, 0])),
            ]);
        } else {
            let fragment =
                [&frame[..18], &[0, 48, 44], &frame[21..54], &[6, 0, 0x75, 0x30, 0, 0, 0, 1], &frame[54..]].concat();
            odd.extend([
                ("UDP", edited(20, &[17])),
                ("a fragment", fragment),
                ("hop-by-hop options", edited(20, &[0])),
            ]);
        }
        // At TC the kernel itself refuses to run a frame without a whole IP header.
        let shortest = if rig.hook == Hook::Tc { tcp_at } else { 14 };
        let request = rig.connect().then("PA", GET).frame();
        odd.extend(
            [&frame, &request]
                .into_iter()
                .flat_map(|whole| (shortest..whole.len()).map(|len| ("truncated", whole[..len].to_vec()))),
        );
        for (what, frame) in odd {
            assert_eq!(rig.run(&frame), Effect::Passed, "{what}, {} bytes", frame.len());
        }
    });
}

#[test]
fn a_request_is_acknowledged_only_with_its_response() {
    Rig::each(|rig| {
        let request = rig.connect().then("PA", GET);
        answered(rig, &request);
        // The response is lost, and the client half-closes.
        rig.expect(&request.then("FA", b""), Outcome::Early);
        rig.answer_with("default/web", 0);
        assert_eq!(answered(rig, &Segment { flags: "FPA".into(), ..request }).summary(), (503, 0));
    });
}

#[test]
fn a_tcp_only_check_is_closed_in_good_order() {
    Rig::each(|rig| {
        let fin = rig.connect().then("FA", b"");
        let reply = rig.reply(&fin);
        assert_eq!((reply.flags.as_str(), reply.seq, reply.ack), ("FA", fin.ack, fin.end()));
        rig.expect(&Segment { seq: reply.ack, ack: reply.end(), flags: "A".into(), ..fin }, Outcome::Absorbed);
    });
}

#[test]
fn a_proxy_header_may_come_with_the_request_before_it_or_after_it() {
    Rig::each(|rig| {
        for header in [PROXY_V1.to_vec(), proxy_v2()] {
            let together = rig.connect().then("PA", &[&header, GET].concat());
            assert_eq!(answered(rig, &together).status, 200);

            let first = rig.connect().then("PA", &header);
            let second = first.then("PA", GET);
            rig.expect(&second, Outcome::Early);
            for _ in 0..2 {
                let ack = rig.reply(&first);
                assert_eq!((ack.flags.as_str(), ack.ack), ("A", second.seq));
            }
            assert_eq!(answered(rig, &second).status, 200);
            // Both acknowledgements were lost, and the client sends the two as one.
            assert_eq!(answered(rig, &Segment { payload: [&header, GET].concat(), ..first }).status, 200);
        }
    });
}

#[test]
fn what_the_kernel_does_not_answer_is_handed_off_with_a_reason() {
    let long_line = format!("GET /{} HTTP/1.1\r\n\r\n", "x".repeat(300));
    Rig::each(|rig| {
        let odd = [POST, b"GET / HTTP/2.0\r\n\r\n", b"get / HTTP/1.1\r\n\r\n", long_line.as_bytes(), &[b'x'; 2500]];
        for (request, outcome) in
            odd.map(|odd| (odd, Outcome::HandoffOther)).into_iter().chain([(VERBOSE, Outcome::HandoffVerbose)])
        {
            let request = rig.connect().then("PA", request);
            rig.expect(&request, outcome);
            rig.expect(&request.then("PA", b"more"), Outcome::AwaitingSocket);
        }
        for at in 1..GET.len() {
            let first = rig.connect().then("PA", &GET[..at]);
            assert_eq!(rig.reply(&first).ack, first.end(), "a client that waits for it can send the rest");
            rig.expect(&first.then("PA", &GET[at..]), Outcome::HandoffSplit);
        }
    });
}

#[test]
fn a_full_ring_acknowledges_nothing() {
    let mut rigs = 0;
    Rig::each(|rig| {
        let piece = [b'x'; 2000];
        let mut accepted = || {
            let request = rig.connect().then("PA", &piece);
            rig.send(&request) != Effect::Dropped
        };
        assert!((0..300).any(|_| !accepted()), "the ring holds 512 KiB");
        let request = rig.connect().then("PA", &piece);
        rig.expect(&request, Outcome::RingFull);
        let ordinary = rig.connect().then("PA", GET);
        assert_eq!(answered(rig, &ordinary).status, 200);
        rigs += 1;
    });
    assert_eq!(rigs, 4);
}

#[test]
fn a_port_that_is_reused_at_once_starts_a_new_connection() {
    Rig::each(|rig| {
        let old = rig.connect().then("PA", GET);
        answered(rig, &old);
        let syn_ack = rig.reply(&Segment { seq: old.seq.wrapping_add(500), ..old.then("S", b"") });
        let new = Segment { seq: syn_ack.ack, ack: syn_ack.seq.wrapping_add(1), ..old };
        assert_eq!(answered(rig, &new).status, 200);
    });
}

#[test]
fn the_lease_ends_for_new_connections_first_and_then_for_all() {
    Rig::each(|rig| {
        let syn = rig.syn();
        let request = rig.connect().then("PA", GET);
        // Until a run fits in the wind-down, which a slow machine may miss.
        nodepulse_lab::eventually("a connection under way is finished", true, || {
            rig.tables.set_lease(Duration::from_millis(499)).unwrap();
            assert_eq!(rig.send(&syn), Effect::Passed);
            matches!(rig.send(&request), Effect::Replied(_))
        });
        rig.tables.set_lease(Duration::ZERO).unwrap();
        rig.expect(&syn, Outcome::LeaseEnded);
        rig.expect(&request, Outcome::LeaseEnded);
    });
}

#[test]
fn only_listed_sources_are_answered() {
    Rig::each(|rig| {
        let (own, other_family) =
            if rig.server.is_ipv4() { ("198.18.1.0/25", "::/0") } else { ("fd18:1::/64", "0.0.0.0/0") };
        let syn = rig.syn();
        rig.tables
            .set_sources(&["198.18.1.128/25", "fd18:2::/64", other_family].map(|range| range.parse().unwrap()))
            .unwrap();
        rig.expect(&syn, Outcome::OtherSource);
        rig.tables.set_sources(&[own.parse().unwrap()]).unwrap();
        assert_eq!(rig.reply(&syn).flags, "SA");
    });
}

#[test]
fn the_verifier_needs_under_half_of_its_budget() {
    let mut counts = [0; 2];
    Rig::each(|rig| {
        let infos = [rig.programs.xdp().unwrap().info(), rig.programs.tc().unwrap().info()];
        counts = infos.map(|info| info.unwrap().verified_instruction_count().unwrap());
    });
    nodepulse_lab::rig::record_verifier(&[("xdp", counts[0]), ("tc", counts[1])]);
}
