//! What the meter counts of a connection, segment by segment.

mod meter_memory;
#[expect(dead_code, reason = "only its segments are used here")]
mod tap_memory;

use meter_memory::{MeterMemory, with_flags};
use nodepulse_common::meter::{Counts, Protocol};
use tap_memory::{from_pod, to_pod};

const SYN: u8 = 0x02;
const FIN_ACK: u8 = 0x11;
const GET: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
const OK: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

struct Connection {
    meter: MeterMemory,
    client_seq: u32,
    pod_seq: u32,
}

impl Connection {
    /// One whose start the meter has missed. Its sequence numbers and the meter's clock soon wrap around.
    fn older() -> Self {
        let mut meter = MeterMemory::default();
        meter.now = 1000 * u64::from(u32::MAX - 5000);
        Self { meter, client_seq: u32::MAX - 5, pod_seq: u32::MAX - 5 }
    }

    fn new() -> Self {
        let connection = Self::older();
        connection.meter.ingress(with_flags(to_pod(connection.client_seq - 1, 0, b""), SYN));
        connection
    }

    fn client(&mut self, after_ms: u64, data: &[u8]) -> &mut Self {
        self.meter.now += after_ms * 1_000_000;
        self.meter.ingress(to_pod(self.client_seq, self.pod_seq, data));
        self.client_seq = self.client_seq.wrapping_add(data.len() as u32);
        self
    }

    fn pod(&mut self, after_ms: u64, data: &[u8]) -> &mut Self {
        self.meter.now += after_ms * 1_000_000;
        self.meter.egress(from_pod(self.pod_seq, self.client_seq, data));
        self.pod_seq = self.pod_seq.wrapping_add(data.len() as u32);
        self
    }

    fn client_closes(&mut self, after_ms: u64) -> &mut Self {
        self.meter.now += after_ms * 1_000_000;
        self.meter.ingress(with_flags(to_pod(self.client_seq, self.pod_seq, b""), FIN_ACK));
        self
    }

    /// Checks what has been counted since the last call: the exchanges, and their median wait.
    #[track_caller]
    fn has(&mut self, exchanges: &[Protocol], wait_ms: Option<f64>) -> Counts {
        let counts = self.meter.counts.take();
        let expected = Protocol::ALL.map(|protocol| exchanges.iter().filter(|one| **one == protocol).count() as u32);
        assert_eq!(counts.exchanges, expected);
        let measured = counts.median_wait().map(|seconds| 1e3 * seconds);
        let is_close = |(measured, wait): (f64, f64)| (measured / wait - 1.0).abs() <= 0.125;
        assert!(measured.zip(wait_ms).map_or(measured == wait_ms, is_close), "{measured:?}");
        counts
    }
}

fn tls(record_type: u8, len: usize) -> Vec<u8> {
    [vec![record_type, 3, 3], vec![7; len - 3]].concat()
}

fn frame(frame_type: u8, len: u8) -> Vec<u8> {
    [vec![0, 0, len, frame_type], vec![0; 5 + usize::from(len)]].concat()
}

#[test]
fn only_5xx_fails_and_only_a_success_is_timed() {
    for (status, failures, wait) in [(200, 0, Some(40.0)), (304, 0, Some(40.0)), (404, 0, None), (503, 1, None)] {
        let response = format!("HTTP/1.1 {status} \r\n\r\n");
        let counts = Connection::new().client(900, GET).pod(40, response.as_bytes()).has(&[Protocol::Http1], wait);
        assert_eq!((counts.connections, counts.failures), (1, failures));
    }
}

#[test]
fn an_upload_a_stream_and_an_idle_connection_add_no_time() {
    let mut connection = Connection::new();
    connection.client(0, b"POST / HTTP/1.1\r\n\r\n").pod(1, b"HTTP/1.1 100 Continue\r\n\r\n");
    connection.client(2000, &[b'x'; 900]).client(2000, b"end").pod(10, OK);
    connection.pod(3000, b"HTTP/1.1 500 is only a line of the body").has(&[Protocol::Http1], Some(10.0));
    connection.client(60_000, GET).pod(20, OK).has(&[Protocol::Http1], Some(20.0));
}

#[test]
fn a_very_long_wait_is_counted_and_not_timed() {
    assert_eq!(Connection::new().client(0, GET).pod(30_000, OK).has(&[Protocol::Http1], None).long_waits, 1);
}

#[test]
fn a_retransmitted_response_does_not_answer_the_next_request() {
    let mut connection = Connection::new();
    let first = connection.pod_seq;
    connection.client(0, GET).pod(5, OK).has(&[Protocol::Http1], Some(5.0));
    connection.client(0, GET).meter.egress(from_pod(first, 0, OK));
    connection.pod(300, OK).has(&[Protocol::Http1], Some(300.0));
}

#[test]
fn a_client_that_gives_up_has_waited_and_one_that_closes_its_half_has_not() {
    Connection::new().client(0, GET).client_closes(2000).pod(500, OK).has(&[], Some(2000.0));
    Connection::new().client(0, GET).client_closes(0).pod(30, OK).has(&[Protocol::Http1], Some(30.0));
}

#[test]
fn what_comes_from_the_node_itself_is_left_out() {
    let mut connection = Connection::older();
    connection.meter.is_client_the_node = true;
    assert_eq!(connection.client(0, GET).pod(5, b"HTTP/1.1 500 \r\n\r\n").has(&[], None), Counts::default());
}

#[test]
fn on_an_older_connection_only_a_known_protocol_counts() {
    Connection::older().client(0, GET).pod(8, OK).has(&[Protocol::Http1], Some(8.0));
    Connection::older().client(0, b"a message on a WebSocket").pod(5000, b"another, unrelated").has(&[], None);
    Connection::new().client(0, b"PING\r\n").pod(3, b"+PONG\r\n").has(&[Protocol::Other], Some(3.0));
}

#[test]
fn a_tls_handshake_and_its_session_tickets_are_no_reply() {
    let mut connection = Connection::new();
    connection.client(0, &tls(22, 517)).pod(0, &tls(22, 1500)).client(50, &tls(20, 80)).client(0, &tls(23, 120));
    connection.pod(1, &tls(23, 287)).pod(0, &tls(23, 287)).pod(99, &tls(23, 200)).has(&[], None);
    connection.client(1, &tls(23, 24)).has(&[Protocol::Tls], Some(100.0));
}

#[test]
fn http2s_housekeeping_is_no_reply() {
    let (headers, ping, window_update) = (frame(1, 40), frame(6, 8), frame(8, 4));
    let mut connection = Connection::older();
    connection.client(0, &ping).pod(0, &ping).has(&[], None);
    connection.client(0, &headers).pod(0, &window_update).pod(70, &headers).has(&[Protocol::Http2], Some(70.0));
}

#[test]
fn under_tls_a_request_that_is_shorter_than_a_ping_counts() {
    let mut connection = Connection::older();
    connection.client(0, &tls(23, 39)).pod(0, &tls(23, 39)).has(&[], None);
    connection.client(0, &tls(23, 37)).pod(0, &tls(23, 35)).pod(70, &tls(23, 44)).has(&[Protocol::Tls], Some(70.0));
}

#[test]
fn a_proxy_header_is_no_request() {
    Connection::new().client(0, b"PROXY UNKNOWN\r\n").client_closes(5000).has(&[], None);
    Connection::new().client(0, b"PROXY UNKNOWN\r\n").client(900, GET).pod(9, OK).has(&[Protocol::Http1], Some(9.0));
}
