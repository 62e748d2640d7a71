//! Putting the pieces of requests together. A request that stalls costs a buffer, and no socket.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    time::Instant,
};

use nodepulse_common::{
    layout::{Address, PieceHeader, Port, Tuple},
    wire::mss,
};

use crate::{http::Server, recent::Recent, telemetry::Refusal};

/// Requests whose head has not ended yet.
const UNFINISHED: usize = 1024;
/// Connections remembered after they were taken over or reset, so that a piece sent again does nothing.
const SETTLED: usize = 4096;

/// A connection as the kernel program left it.
#[derive(Debug)]
pub struct Request {
    tuple: Tuple,
    /// The sequence number of our next byte.
    pub ours: u32,
    /// The sequence number of the peer's next byte.
    pub theirs: u32,
    /// The peer's receive window.
    pub window: u16,
    /// The most data that a segment to the peer may hold.
    pub mss: u16,
    pub bytes: Vec<u8>,
}

impl Request {
    pub fn port(&self) -> Port {
        self.tuple.port
    }

    pub fn local(&self) -> SocketAddr {
        self.address(self.tuple.local, self.tuple.port.number)
    }

    pub fn peer(&self) -> SocketAddr {
        self.address(self.tuple.peer, self.tuple.peer_port as u16)
    }

    fn address(&self, address: Address, port: u16) -> SocketAddr {
        SocketAddr::new(address.to_ip(self.tuple.port.version), port)
    }
}

/// What is to be done with a connection.
pub enum Due {
    Answer(Request),
    Reset(Request, Refusal),
}

#[derive(Default)]
pub struct Collector {
    /// By order of arrival, each with its deadline.
    unfinished: BTreeMap<u64, (Instant, Request)>,
    ids: HashMap<Tuple, u64>,
    last_id: u64,
    settled: Recent<(Tuple, u32), (), SETTLED>,
}

impl Collector {
    pub fn add(&mut self, piece: PieceHeader, bytes: &[u8], now: Instant) -> Option<Due> {
        let PieceHeader { tuple, ours, seq, offset, window, last } = piece;
        if self.settled.contains(&(tuple, ours)) {
            return None;
        }
        let earlier = self.ids.remove(&tuple).and_then(|id| Some((id, self.unfinished.remove(&id)?)));
        let earlier = earlier.filter(|(_, (_, request))| (request.ours, request.theirs) == (ours, seq));
        let mss = piece.small_mss().unwrap_or(mss::DEFAULT);
        let orphaned = earlier.is_none() && offset != 0;
        let (id, (deadline, mut request)) = earlier.unwrap_or_else(|| {
            self.last_id += 1;
            let request = Request { tuple, ours, theirs: seq, window, mss, bytes: Vec::new() };
            (self.last_id, (now + Server::PATIENCE, request))
        });
        request.theirs = seq.wrapping_add(bytes.len() as u32);
        (request.window, request.mss) = (window, mss);
        request.bytes.extend(bytes);

        if orphaned {
            return Some(Due::Reset(request, Refusal::HandoffOrphaned));
        }
        if last != 0 {
            return Some(Due::Answer(request));
        }
        self.ids.insert(tuple, id);
        self.unfinished.insert(id, (deadline, request));
        None
    }

    /// Notes that a connection has had its socket.
    pub fn settle(&mut self, request: &Request) {
        self.settled.insert((request.tuple, request.ours), ());
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.unfinished.first_key_value().map(|(_, (deadline, _))| *deadline)
    }

    /// The oldest request, if it has taken too long or there are too many.
    pub fn give_up(&mut self, now: Instant) -> Option<Due> {
        let refusal = match self.next_deadline()? {
            _ if self.unfinished.len() > UNFINISHED => Refusal::HandoffLimit,
            deadline if deadline <= now => Refusal::Stalled,
            _ => return None,
        };
        let (_, (_, request)) = self.unfinished.pop_first()?;
        self.ids.remove(&request.tuple);
        Some(Due::Reset(request, refusal))
    }
}
