//! Putting the pieces of handed-off requests together. A request that stalls costs a buffer, and no socket.

use std::time::Instant;

use nodepulse_common::{
    layout::{PieceHeader, Tuple},
    wire::{mss, proxy},
};

use super::connection::Connection;
use crate::{
    deadlines::{DeadlineQueue, Eviction},
    http::Server,
    recent::Recent,
    telemetry::Refusal,
};

/// Requests whose head has not ended yet.
const UNFINISHED_MAX: usize = 1024;
/// Connections remembered after they were taken over or reset.
const TAKEN_OVER_MAX: usize = 4096;

/// What is to be done with a connection.
#[derive(Debug)]
pub enum Action {
    Serve(Connection),
    Reset(Connection, Refusal),
}

/// Collects each connection's pieces from the handoff ring, until its request's head is whole.
pub struct Collector {
    unfinished: DeadlineQueue<Tuple, Connection>,
    /// Connections that have had a socket, by tuple and our sequence number. A piece that is sent again is ignored.
    taken_over: Recent<(Tuple, u32), (), TAKEN_OVER_MAX>,
}

impl Default for Collector {
    fn default() -> Self {
        Self { unfinished: DeadlineQueue::new(Server::PATIENCE, UNFINISHED_MAX), taken_over: Recent::default() }
    }
}

impl Collector {
    pub fn add(&mut self, piece: PieceHeader, bytes: &[u8], now: Instant) -> Option<Action> {
        let PieceHeader { tuple, ours: send_seq, seq, offset, window, last } = piece;
        if self.taken_over.contains(&(tuple, send_seq)) {
            return None;
        }
        let mss = piece.small_mss().unwrap_or(mss::DEFAULT);
        let mut is_orphan = false;
        let connection = match self.unfinished.get_mut(&tuple) {
            Some(earlier) if earlier.send_seq == send_seq && earlier.receive_seq == seq => earlier,
            _ => {
                // Earlier pieces went to an agent that is gone, or were given up on.
                is_orphan = offset != 0;
                let connection = Connection { tuple, send_seq, receive_seq: seq, window, mss, received: Vec::new() };
                self.unfinished.insert(tuple, connection, now)
            }
        };
        connection.receive_seq = seq.wrapping_add(bytes.len() as u32);
        connection.window = window;
        connection.mss = mss;
        connection.received.extend(bytes);

        if is_orphan {
            Some(Action::Reset(self.unfinished.remove(&tuple)?, Refusal::HandoffOrphaned))
        } else if last != 0 || has_bad_request_line(&connection.received) {
            Some(Action::Serve(self.unfinished.remove(&tuple)?))
        } else {
            None
        }
    }

    /// Notes that a connection has had its socket.
    pub fn note_taken_over(&mut self, connection: &Connection) {
        self.taken_over.insert((connection.tuple, connection.send_seq), ());
    }

    /// When [`Collector::evict`] will next have something to give.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.unfinished.next_deadline()
    }

    /// Gives up on the oldest request, if it has taken too long or there are too many.
    pub fn evict(&mut self, now: Instant) -> Option<Action> {
        let (connection, eviction) = self.unfinished.evict(now)?;
        let refusal = match eviction {
            Eviction::OverCapacity => Refusal::HandoffLimit,
            Eviction::TimedOut => Refusal::Stalled,
        };
        Some(Action::Reset(connection, refusal))
    }
}

/// Whether there is no point in waiting for a blank line, as after HTTP/0.9's `GET /`.
fn has_bad_request_line(received: &[u8]) -> bool {
    let is_bad = |error| error != httparse::Error::TooManyHeaders;
    proxy::header(received) == proxy::Header::Absent
        && httparse::Request::new(&mut []).parse(received).is_err_and(is_bad)
}

#[cfg(test)]
mod tests {
    use std::{net::IpAddr, time::Duration};

    use nodepulse_common::layout::{IpVersion, Port};

    use super::*;

    /// Close to the end of the sequence numbers, so that a request wraps around.
    const FIRST_SEQ: u32 = u32::MAX - 1;

    fn piece(offset: u32, last: u16) -> PieceHeader {
        let tuple = Tuple {
            peer: IpAddr::from([192, 0, 2, 1]).into(),
            local: IpAddr::from([192, 0, 2, 2]).into(),
            port: Port { number: 30000, version: IpVersion::V4 },
            peer_port: 40000,
        };
        PieceHeader { tuple, ours: 7, seq: FIRST_SEQ.wrapping_add(offset), offset, window: 1000, last }
    }

    fn served(action: Option<Action>) -> Connection {
        let Some(Action::Serve(connection)) = action else { panic!("{action:?}") };
        connection
    }

    #[test]
    fn pieces_are_joined_and_the_last_gives_the_window_and_the_mss() {
        let now = Instant::now();
        let mut collector = Collector::default();
        assert!(collector.add(piece(0, 0), b"GET", now).is_none());
        let connection = served(collector.add(PieceHeader { window: 900, ..piece(3, 200) }, b" /", now));

        let tuple = piece(0, 0).tuple;
        let received = b"GET /".to_vec();
        assert_eq!(connection, Connection { tuple, send_seq: 7, receive_seq: 3, window: 900, mss: 200, received });
        assert_eq!(connection.peer().to_string(), "192.0.2.1:40000");
        assert_eq!(connection.local().to_string(), "192.0.2.2:30000");
        assert_eq!(collector.next_deadline(), None);
    }

    #[test]
    fn a_last_piece_that_comes_again_is_another_try_until_there_is_a_socket() {
        let now = Instant::now();
        let mut collector = Collector::default();
        served(collector.add(piece(0, 1), b"GET", now));
        let connection = served(collector.add(piece(0, 1), b"GET", now));
        assert_eq!(connection.mss, mss::DEFAULT);

        collector.note_taken_over(&connection);
        assert!(collector.add(piece(0, 1), b"GET", now).is_none());
        let next = served(collector.add(PieceHeader { ours: 8, ..piece(0, 1) }, b"PUT", now));
        assert_eq!(next.received, b"PUT");
    }

    #[test]
    fn a_piece_that_continues_nothing_resets_its_connection() {
        let now = Instant::now();
        for orphan in [piece(4, 0), piece(4, 1), PieceHeader { ours: 8, ..piece(3, 1) }] {
            let mut collector = Collector::default();
            collector.add(piece(0, 0), b"GET", now);
            let action = collector.add(orphan, b"x", now);
            let Some(Action::Reset(connection, Refusal::HandoffOrphaned)) = action else { panic!("{action:?}") };
            assert_eq!(connection.receive_seq, orphan.seq + 1, "the peer takes only a reset that fits");
            assert_eq!(collector.next_deadline(), None);
        }
    }

    #[test]
    fn a_new_connection_on_the_same_ports_starts_afresh() {
        let now = Instant::now();
        let mut collector = Collector::default();
        collector.add(piece(0, 0), b"GET", now);
        assert_eq!(served(collector.add(PieceHeader { ours: 8, ..piece(0, 1) }, b"PUT", now)).received, b"PUT");
        assert_eq!(collector.next_deadline(), None);
    }

    #[test]
    fn more_pieces_do_not_put_off_the_deadline() {
        let start = Instant::now();
        let deadline = start + Server::PATIENCE;
        let just_before = deadline - Duration::from_millis(1);
        let mut collector = Collector::default();
        collector.add(piece(0, 0), b"G", start);
        collector.add(piece(1, 0), b"E", just_before);
        assert!(collector.evict(just_before).is_none());
        assert!(matches!(collector.evict(deadline), Some(Action::Reset(_, Refusal::Stalled))));
    }

    #[test]
    fn the_oldest_request_makes_room_for_a_new_one() {
        let now = Instant::now();
        let mut collector = Collector::default();
        for peer_port in 0..=UNFINISHED_MAX as u32 {
            assert!(collector.evict(now).is_none());
            let first = piece(0, 0);
            collector.add(PieceHeader { tuple: Tuple { peer_port, ..first.tuple }, ..first }, b"G", now);
        }
        let Some(Action::Reset(oldest, Refusal::HandoffLimit)) = collector.evict(now) else { panic!("none left") };
        assert_eq!(oldest.peer().port(), 0);
        assert!(collector.evict(now).is_none());
    }
}
