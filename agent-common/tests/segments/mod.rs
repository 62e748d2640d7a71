//! What the responder makes of each kind of segment, and what its replies hold.

use std::net::IpAddr;

use etherparse::TcpOptionElement;
use nodepulse_common::{
    layout::{DATE_LEN, Destination, Part},
    route::ReplyRoute,
    wire::{Segment, checksum::Sum, destination_port, mss},
};

use super::{memory::Bytes, *};

const HEAD: &[u8] = b"HEAD / HTTP/1.1\r\n\r\n";
const DATE: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

fn syn_with_mss(mss: u16) -> Vec<u8> {
    let mut tcp = with_flags(header(-1), flag::SYN);
    tcp.set_options(&[TcpOptionElement::MaximumSegmentSize(mss)]).unwrap();
    frame(tcp, b"")
}

/// A node whose answer is `before_date`, the date, a blank line and the body `{}`.
fn answering(status: u16, before_date: &str) -> Memory {
    let mut node = Memory::new(PORT);
    let text = format!("{before_date}{}\r\n\r\n{{}}", "\0".repeat(DATE_LEN));
    let part = |len: usize| Part { len: len as u16, sum: Sum::of(&text.as_bytes()[..len]).fold() };
    node.answer.bytes[..text.len()].copy_from_slice(text.as_bytes());
    (node.answer.head, node.answer.whole) = (part(text.len() - 2), part(text.len()));
    (node.answer.status, node.answer.date_at) = (status, before_date.len().try_into().unwrap());
    bytemuck::bytes_of_mut(&mut node.lease.date)[..DATE_LEN].copy_from_slice(DATE.as_bytes());
    node
}

#[test]
fn one_segment_acknowledges_the_request_carries_the_response_and_closes() {
    // The date starts at an even offset and at an odd one.
    for (status, before_date, expected) in [(200, "Date: ", Outcome::Healthy), (503, "Date:", Outcome::Unhealthy)] {
        for (request, body) in [(GET, "{}"), (HEAD, "")] {
            let node = answering(status, before_date);
            let client = Client::connect(&node);
            let (tcp, payload) = reply(&node, &frame(client.header(0, 0, 0), request), expected);
            assert_eq!(String::from_utf8(payload).unwrap(), format!("{before_date}{DATE}\r\n\r\n{body}"));
            assert_eq!((tcp.ack, tcp.psh, tcp.fin, tcp.syn, tcp.rst), (true, true, true, false, false));
            assert_eq!(tcp.sequence_number, client.ack);
            assert_eq!(tcp.acknowledgment_number, FIRST.wrapping_add(request.len() as u32));
        }
    }
}

#[test]
fn a_syn_ack_announces_the_routes_mss_in_either_family() {
    let mut over_ipv6 = Vec::new();
    let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 64);
    ip.tcp_header(with_flags(header(-1), flag::SYN)).write(&mut over_ipv6, b"").unwrap();
    for syn in [syn(), over_ipv6] {
        let mut node = Memory::new(PORT);
        node.reply_route = ReplyRoute::Usable { mss: 1000 };
        let (tcp, _) = reply(&node, &syn, Outcome::SynAck);
        assert_eq!((tcp.syn, tcp.ack, tcp.fin, tcp.rst), (true, true, false, false));
        assert_eq!(tcp.options_iterator().collect::<Vec<_>>(), [Ok(TcpOptionElement::MaximumSegmentSize(1000))]);
    }
}

#[test]
fn only_a_bare_syn_opens_a_connection() {
    for other in [flag::ACK, flag::RST, flag::FIN] {
        let syn = frame(with_flags(header(-1), flag::SYN | other), b"");
        assert_eq!(outcome(&Memory::new(PORT), &syn), Outcome::NotOurs, "with flag {other}");
    }
}

#[test]
fn a_request_without_the_ack_flag_passes() {
    let node = Memory::new(PORT);
    let client = Client::connect(&node);
    assert_eq!(outcome(&node, &frame(TcpHeader { ack: false, ..client.header(0, 0, 0) }, GET)), Outcome::NotOurs);
}

#[test]
fn an_address_is_answered_on_every_port_or_on_one() {
    for (address, number, expected) in [
        ([2; 4], 0, Outcome::SynAck),
        ([2; 4], PORT.number, Outcome::SynAck),
        ([2; 4], PORT.number + 1, Outcome::OtherAddress),
        ([3; 4], 0, Outcome::OtherAddress),
    ] {
        let mut node = Memory::new(PORT);
        node.destination = Some(Destination { address: IpAddr::from(address).into(), port: Port { number, ..PORT } });
        assert_eq!(outcome(&node, &syn()), expected, "{address:?}, port {number}");
    }
}

#[test]
fn a_syn_passes_if_this_hook_cannot_reply() {
    for (route, expected) in [(ReplyRoute::NeedsTc, Outcome::OtherNextHop), (ReplyRoute::Unreachable, Outcome::NoRoute)]
    {
        let mut node = Memory::new(PORT);
        node.reply_route = route;
        assert_eq!(outcome(&node, &syn()), expected);
    }
}

#[test]
fn a_small_mss_gets_a_handoff_and_a_tiny_one_passes() {
    assert_eq!(outcome(&Memory::new(PORT), &syn_with_mss(mss::MIN - 1)), Outcome::TinyMss);
    for (mss, expected) in
        [(mss::MIN, Outcome::HandoffSmallMss), (511, Outcome::HandoffSmallMss), (512, Outcome::Healthy)]
    {
        let node = Memory::new(PORT);
        assert_eq!(Client::connect_with(&node, &syn_with_mss(mss)).send(&node, 0, GET), expected, "MSS {mss}");
    }
}

#[test]
fn a_window_without_room_for_any_response_gets_a_handoff() {
    for (window_size, expected) in [(512, Outcome::HandoffOther), (513, Outcome::Healthy)] {
        let node = Memory::new(PORT);
        let tcp = TcpHeader { window_size, ..Client::connect(&node).header(0, 0, 0) };
        assert_eq!(outcome(&node, &frame(tcp, GET)), expected);
    }
}

#[test]
fn a_fin_is_acknowledged_and_gets_ours_unless_the_response_had_it() {
    let node = Memory::new(PORT);
    let client = Client::connect(&node);
    let (tcp, _) = reply(&node, &frame(client.header(0, 0, flag::FIN), b""), Outcome::FinAck);
    assert_eq!((tcp.ack, tcp.fin, tcp.acknowledgment_number), (true, true, FIRST + 1));

    let node = Memory::new(PORT);
    let client = Client::connect(&node);
    assert_eq!(client.send(&node, 0, GET), Outcome::Healthy);
    let (tcp, _) = reply(&node, &frame(client.header(GET.len() as i32, 65, flag::FIN), b""), Outcome::Ack);
    assert_eq!((tcp.ack, tcp.fin), (true, false));
    assert_eq!(tcp.acknowledgment_number, FIRST.wrapping_add(GET.len() as u32 + 1));
}

#[test]
fn a_reset_gets_no_reply_even_where_a_keep_alive_would() {
    for offset in [0, -1] {
        let node = Memory::new(PORT);
        let client = Client::connect(&node);
        assert_eq!(outcome(&node, &frame(client.header(offset, 0, flag::RST), b"")), Outcome::Absorbed);
    }
}

#[test]
fn an_answer_that_changes_or_is_another_ports_is_not_sent() {
    let mut node = Memory::new(PORT);
    node.is_answer_changing = true;
    assert_eq!(Client::connect(&node).send(&node, 0, GET), Outcome::AnswerChanged);

    let node = Memory::new(Port { number: PORT.number + 1, ..PORT });
    assert_eq!(Client::connect(&node).send(&node, 0, GET), Outcome::AnswerChanged);
}

#[test]
fn a_frame_is_from_one_mac_only() {
    let bytes = Bytes(syn());
    let segment = Segment::parse(&bytes, destination_port(&bytes).unwrap()).unwrap();
    assert!(segment.is_from([0x0202; 3]));
    for differing in 1..8 {
        let other = [1, 2, 4].map(|word| if differing & word == 0 { 0x0202 } else { 0x0303 });
        assert!(!segment.is_from(other), "{other:x?}");
    }
}

#[test]
fn every_port_of_both_families_has_a_bit_of_its_own() {
    let mut bitmap = vec![0_u64; Port::BITMAP_WORDS as usize];
    for version in [IpVersion::V4, IpVersion::V6] {
        for number in 0..=u16::MAX {
            let (word, mask) = Port { number, version }.bit();
            bitmap[word as usize] ^= mask;
        }
    }
    assert!(bitmap.iter().all(|word| *word == u64::MAX));
}
