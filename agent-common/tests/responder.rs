//! The responder as time passes and as the node's state changes.

mod memory;
mod segments;

use std::collections::HashSet;

use etherparse::{Ethernet2Header, Ipv4Header, Ipv6Header, PacketBuilder, PacketHeaders, TcpHeader};
use memory::Memory;
use nodepulse_common::{
    layout::{Handback, IpVersion, Lease, Port, Tuple},
    outcome::Outcome,
    slot::{SLOTS, Slot},
    wire::flag,
};

const PORT: Port = Port { number: 30000, version: IpVersion::V4 };
const EPOCH_NS: u64 = 64_000_000_000;
/// The sequence number of the client's first byte. It wraps around within a request.
const FIRST: u32 = u32::MAX - 5;
const GET: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
const VERBOSE: &[u8] = b"GET /?verbose HTTP/1.1\r\n\r\n";

fn frame(tcp: TcpHeader, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([1; 4], [2; 4], 64);
    ip.tcp_header(tcp).write(&mut frame, payload).unwrap();
    frame
}

fn header(offset: i32) -> TcpHeader {
    header_from(40000, offset)
}

fn header_from(port: u16, offset: i32) -> TcpHeader {
    TcpHeader::new(port, PORT.number, FIRST.wrapping_add_signed(offset), 64000)
}

fn with_flags(tcp: TcpHeader, flags: u8) -> TcpHeader {
    let [syn, ack, rst, fin] = [flag::SYN, flag::ACK, flag::RST, flag::FIN].map(|bit| flags & bit != 0);
    TcpHeader { syn, ack, rst, fin, ..tcp }
}

fn syn() -> Vec<u8> {
    frame(TcpHeader { syn: true, ..header(-1) }, b"")
}

fn outcome(node: &Memory, frame: &[u8]) -> Outcome {
    let (outcome, _) = node.handle(frame).unwrap();
    outcome
}

/// The TCP header and payload of the reply to a frame, whose addresses, lengths and checksums are checked.
#[track_caller]
fn reply(node: &Memory, frame: &[u8], expected: Outcome) -> (TcpHeader, Vec<u8>) {
    let (outcome, reply) = node.handle(frame).unwrap();
    assert_eq!(outcome, expected);
    let (ethernet, packet) = Ethernet2Header::from_slice(&reply).unwrap();
    assert_eq!((ethernet.source, ethernet.destination), ([4; 6], [2; 6]));
    let (tcp, payload) = if let Ok((ip, segment)) = Ipv4Header::from_slice(packet) {
        let (tcp, payload) = TcpHeader::from_slice(segment).unwrap();
        assert_eq!((ip.source, ip.destination, usize::from(ip.total_len)), ([2; 4], [1; 4], packet.len()));
        assert_eq!(ip.header_checksum, ip.calc_header_checksum());
        assert_eq!(Ok(tcp.checksum), tcp.calc_checksum_ipv4(&ip, payload));
        (tcp, payload)
    } else {
        let (ip, segment) = Ipv6Header::from_slice(packet).unwrap();
        let (tcp, payload) = TcpHeader::from_slice(segment).unwrap();
        assert_eq!((ip.source, ip.destination, usize::from(ip.payload_length)), ([2; 16], [1; 16], segment.len()));
        assert_eq!(Ok(tcp.checksum), tcp.calc_checksum_ipv6(&ip, payload));
        (tcp, payload)
    };
    let asked = PacketHeaders::from_ethernet_slice(frame).unwrap().transport.unwrap().tcp().unwrap();
    assert_eq!((tcp.source_port, tcp.destination_port), (PORT.number, asked.source_port));
    (tcp, payload.into())
}

/// A load balancer's end of one connection.
struct Client {
    port: u16,
    ack: u32,
}

impl Client {
    #[track_caller]
    fn connect(node: &Memory) -> Self {
        Self::connect_with(node, &syn())
    }

    #[track_caller]
    fn connect_from(node: &Memory, port: u16) -> Self {
        Self::connect_with(node, &frame(with_flags(header_from(port, -1), flag::SYN), b""))
    }

    #[track_caller]
    fn connect_with(node: &Memory, syn: &[u8]) -> Self {
        let (tcp, _) = reply(node, syn, Outcome::SynAck);
        assert_eq!(tcp.acknowledgment_number, FIRST);
        Self { port: tcp.destination_port, ack: tcp.sequence_number.wrapping_add(1) }
    }

    /// The header of a segment that starts `offset` bytes into the stream, once `received` bytes have arrived.
    fn header(&self, offset: i32, received: u32, flags: u8) -> TcpHeader {
        let acknowledgment_number = self.ack.wrapping_add(received);
        with_flags(TcpHeader { acknowledgment_number, ..header_from(self.port, offset) }, flag::ACK | flags)
    }

    /// Sends bytes that start `offset` bytes into the stream.
    fn send(&self, node: &Memory, offset: i32, payload: &[u8]) -> Outcome {
        outcome(node, &frame(self.header(offset, 0, 0), payload))
    }

    /// Connects, and gets [`GET`] answered.
    #[track_caller]
    fn answered(node: &Memory, port: u16) -> Self {
        let client = Self::connect_from(node, port);
        assert_eq!(client.send(node, 0, GET), Outcome::Healthy);
        client
    }

    /// Sends the FIN that follows [`GET`], and acknowledges this many of the responder's sequence numbers.
    fn close(&self, node: &Memory, acknowledged: u32) -> Outcome {
        outcome(node, &frame(self.header(GET.len() as i32, acknowledged, flag::FIN), b""))
    }
}

/// The bytes of each piece that the agent has been sent.
fn handed_off(node: &Memory) -> Vec<Vec<u8>> {
    node.pieces.borrow().iter().map(|(_, bytes)| bytes.clone()).collect()
}

#[test]
fn a_cookie_is_valid_until_the_end_of_the_next_epoch() {
    for issued_at in [5 * EPOCH_NS, 6 * EPOCH_NS - 1] {
        for (used_at, expected) in [
            (6 * EPOCH_NS - 1, Outcome::Healthy),
            (6 * EPOCH_NS, Outcome::Healthy),
            (7 * EPOCH_NS - 1, Outcome::Healthy),
            (7 * EPOCH_NS, Outcome::NotOurs),
        ] {
            let mut node = Memory::new(PORT);
            node.now = issued_at;
            let client = Client::connect(&node);
            node.now = used_at;
            assert_eq!(client.send(&node, 0, GET), expected, "issued at {issued_at}, used at {used_at}");
        }
    }
}

#[test]
fn a_flow_outlives_its_cookie_and_ends_two_epochs_after_its_first_data() {
    let mut node = Memory::new(PORT);
    let client = Client::connect(&node);
    node.now = EPOCH_NS;
    assert_eq!(client.send(&node, 0, GET), Outcome::Healthy);
    node.now = 4 * EPOCH_NS - 1;
    assert_eq!(client.send(&node, 0, GET), Outcome::Healthy);
    node.now += 1;
    assert_eq!(client.send(&node, 0, GET), Outcome::NotOurs);
}

#[test]
fn new_connections_pass_shortly_before_the_lease_ends_and_all_segments_when_it_does() {
    let mut node = Memory::new(PORT);
    node.lease.deadline = 10_000_000_000;
    node.now = node.lease.deadline - Lease::WIND_DOWN_NS - 1;
    let client = Client::connect(&node);
    node.now += 1;
    assert_eq!(outcome(&node, &syn()), Outcome::LeaseEnded);
    node.now = node.lease.deadline - 1;
    assert_eq!(client.send(&node, 0, GET), Outcome::Healthy);
    node.now += 1;
    assert_eq!(client.send(&node, 0, GET), Outcome::LeaseEnded);
}

#[test]
fn a_port_on_the_short_lease_is_handed_back_when_that_ends() {
    let mut node = Memory::new(PORT);
    let (_, mask) = PORT.bit();
    node.handback.short_lease = mask;
    node.short_lease_deadline = 1000;
    node.now = 999;
    let client = Client::connect(&node);
    node.now = 1000;
    assert_eq!(outcome(&node, &syn()), Outcome::HandedBack);
    assert_eq!(client.send(&node, 0, GET), Outcome::Healthy, "a connection under way finishes");
    node.handback.short_lease = !mask;
    assert_eq!(outcome(&node, &syn()), Outcome::SynAck);
}

#[test]
fn a_closing_port_takes_no_new_connection() {
    let mut node = Memory::new(PORT);
    let (_, mask) = PORT.bit();
    node.handback.closing = !mask;
    let client = Client::connect(&node);
    node.handback.closing = mask;
    assert_eq!(outcome(&node, &syn()), Outcome::HandedBack);
    assert_eq!(client.send(&node, 0, GET), Outcome::Healthy);
}

#[test]
fn a_proxy_header_keeps_its_port_on_the_long_lease_for_a_time() {
    let mut node = Memory::new(PORT);
    node.now = 7;
    let request = [b"PROXY UNKNOWN\r\n", GET].concat();
    assert_eq!(Client::connect(&node).send(&node, 0, &request), Outcome::Healthy);
    node.handback.short_lease = u64::MAX;
    node.now += Handback::PROXY_HEADER_NS - 1;
    assert_eq!(outcome(&node, &syn()), Outcome::SynAck);
    node.now += 1;
    assert_eq!(outcome(&node, &syn()), Outcome::HandedBack);
}

#[test]
fn a_full_ring_does_not_stop_the_kernels_own_answers() {
    let mut node = Memory::new(PORT);
    node.is_ring_full = true;
    assert_eq!(Client::connect(&node).send(&node, 0, GET), Outcome::Healthy);
}

#[test]
fn a_piece_that_meets_a_full_ring_is_taken_when_it_is_sent_again() {
    let mut node = Memory::new(PORT);
    let client = Client::connect(&node);
    let (start, end) = VERBOSE.split_at(10);
    for (offset, piece, taken) in [(0, start, Outcome::Ack), (10, end, Outcome::HandoffSplit)] {
        node.is_ring_full = true;
        assert_eq!(client.send(&node, offset, piece), Outcome::RingFull);
        node.is_ring_full = false;
        assert_eq!(client.send(&node, offset, piece), taken);
    }
    assert_eq!(handed_off(&node), [start, end]);
}

#[test]
fn after_a_handoff_segments_are_dropped_until_the_socket_exists() {
    let mut node = Memory::new(PORT);
    let client = Client::connect(&node);
    assert_eq!(client.send(&node, 0, VERBOSE), Outcome::HandoffVerbose);
    let after = VERBOSE.len() as i32;
    assert_eq!(client.send(&node, after, GET), Outcome::AwaitingSocket);
    node.has_socket = true;
    assert_eq!(client.send(&node, after, GET), Outcome::StackOwned);
    assert_eq!(client.send(&node, 0, VERBOSE), Outcome::StackOwned);
    assert_eq!(handed_off(&node), [VERBOSE]);
}

#[test]
fn a_handoff_is_repeated_while_there_is_no_socket() {
    let node = Memory::new(PORT);
    let client = Client::connect(&node);
    assert_eq!(client.send(&node, 0, VERBOSE), Outcome::HandoffVerbose);
    assert_eq!(client.send(&node, 0, VERBOSE), Outcome::HandoffVerbose);
    assert_eq!(handed_off(&node), [VERBOSE, VERBOSE]);
}

#[test]
fn only_a_recent_cookie_claims_a_segment_that_is_not_plainly_a_requests_start() {
    for (what, offset, payload, with_recent_cookie) in [
        ("a segment that overtook the first", 10, &b"HTTP/1.1\r\n\r\n"[..], Outcome::Early),
        ("a keep-alive", -1, b"\0", Outcome::Ack),
        ("bytes that start no request", 0, b"\x16\x03\x01\n\n", Outcome::HandoffOther),
    ] {
        let node = Memory::new(PORT);
        assert_eq!(Client::connect(&node).send(&node, offset, payload), with_recent_cookie, "{what}");

        let node = Memory::new(PORT);
        let client = Client::connect(&node);
        node.recent_cookies.borrow_mut().clear();
        assert_eq!(client.send(&node, offset, payload), Outcome::NotOurs, "{what}");
    }
}

#[test]
fn a_request_is_served_without_a_recent_cookie() {
    for (request, expected) in [(GET, Outcome::Healthy), (VERBOSE, Outcome::HandoffVerbose)] {
        let node = Memory::new(PORT);
        let client = Client { port: 40000, ack: Memory::proof(&frame(header(0), b"")).unwrap() };
        assert_eq!(client.send(&node, 0, request), expected);
    }
}

/// The response's 64 bytes, and its FIN.
const WHOLE_RESPONSE: u32 = 65;

#[test]
fn a_connection_keeps_its_slot_until_it_is_closed_or_too_old_and_others_become_flows_meanwhile() {
    let mut node = Memory::new(PORT);
    let flows = |node: &Memory| node.flows.borrow().len();
    let first = Client::answered(&node, 1);
    assert_eq!(flows(&node), 0);
    let second = Client::answered(&node, 2);
    assert_eq!(flows(&node), 1);

    node.recent_cookies.borrow_mut().clear();
    assert_eq!(first.close(&node, 0), Outcome::Early, "a half-close that crossed the response");
    assert_eq!([&second, &first].map(|client| client.close(&node, WHOLE_RESPONSE)), [Outcome::Ack; 2]);
    Client::answered(&node, 3);
    node.now = 3 * EPOCH_NS;
    Client::answered(&node, 4);
    assert_eq!(flows(&node), 1);
}

#[test]
fn a_cpu_that_is_still_in_the_last_epoch_knows_a_connection_of_the_new_one() {
    let mut node = Memory::new(PORT);
    node.now = EPOCH_NS;
    let first = Client::answered(&node, 1);
    node.now = EPOCH_NS - 1;
    Client::answered(&node, 2);
    assert_eq!(node.flows.borrow().len(), 1, "the slot is in use");
    assert_eq!(first.close(&node, WHOLE_RESPONSE), Outcome::Ack);
}

#[test]
fn neighbouring_ports_of_a_peer_have_slots_of_their_own() {
    let index = |peer_port| Slot::index(&Tuple { peer_port, ..bytemuck::Zeroable::zeroed() });
    assert_eq!((40000..40000 + SLOTS).map(index).collect::<HashSet<_>>().len(), SLOTS as usize);
}

#[test]
fn with_no_agent_running_every_connection_becomes_a_flow() {
    let mut node = Memory::new(PORT);
    node.slots_deadline = 0;
    Client::answered(&node, 1);
    assert_eq!(node.flows.borrow().len(), 1);
}

#[test]
fn a_fin_that_is_sent_again_is_known_by_its_recent_cookie_or_for_eight_more_connections_in_its_slot() {
    for (later, is_flooded, expected) in
        [(8, true, Outcome::Ack), (9, false, Outcome::Ack), (9, true, Outcome::NotOurs)]
    {
        let node = Memory::new(PORT);
        let clients = (1..=1 + later).map(|port| Client::answered(&node, port));
        let closed: Vec<_> =
            clients.inspect(|client| assert_eq!(client.close(&node, WHOLE_RESPONSE), Outcome::Ack)).collect();
        if is_flooded {
            node.recent_cookies.borrow_mut().clear();
        }
        assert_eq!(closed[0].close(&node, WHOLE_RESPONSE), expected, "after {later}");
        assert_eq!(closed[0].close(&node, 514), Outcome::NotOurs, "no response is that long");
    }
}

#[test]
fn a_syn_that_is_left_to_the_stack_empties_its_slot() {
    let mut node = Memory::new(PORT);
    let client = Client::answered(&node, 40000);
    node.handback.closing = u64::MAX;
    assert_eq!(outcome(&node, &syn()), Outcome::HandedBack);
    node.recent_cookies.borrow_mut().clear();
    assert_eq!(client.close(&node, WHOLE_RESPONSE), Outcome::NotOurs);
}

#[test]
fn the_node_level_port_answers_its_two_paths_alone_and_a_repeated_request_alike() {
    for (line, expected) in [
        ("GET /healthz", Outcome::Healthy),
        ("HEAD /healthz?a", Outcome::Healthy),
        ("GET /livez", Outcome::Unhealthy),
        ("HEAD /livez", Outcome::Unhealthy),
        ("OPTIONS /livez?", Outcome::Unhealthy),
        ("GET /", Outcome::HandoffOther),
        ("GET /livez/", Outcome::HandoffOther),
        ("GET /healthy", Outcome::HandoffOther),
        ("OPTIONS *", Outcome::HandoffOther),
    ] {
        let mut node = Memory::new(PORT);
        node.is_node_port = true;
        let client = Client::connect(&node);
        let request = format!("{line} HTTP/1.1\r\n\r\n");
        assert_eq!([(); 2].map(|()| client.send(&node, 0, request.as_bytes())), [expected; 2], "{line}");
    }
}
