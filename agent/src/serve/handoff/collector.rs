//! Putting the pieces of requests together. A request that stalls costs a buffer, and no socket.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    time::Instant,
};

use nodepulse_common::layout::{Address, PieceHeader, Port, Tuple};

use crate::{http::Server, telemetry::Refusal};

/// Requests whose head has not ended yet.
const UNFINISHED: usize = 1024;

/// A connection as the kernel program left it.
#[derive(Debug)]
pub struct Request {
    pub port: Port,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The sequence number of our next byte.
    pub ours: u32,
    /// The sequence number of the peer's next byte.
    pub theirs: u32,
    /// The peer's receive window.
    pub window: u16,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Collector {
    /// By order of arrival, each with its deadline.
    unfinished: BTreeMap<u64, (Instant, Tuple, Request)>,
    ids: HashMap<Tuple, u64>,
    last_id: u64,
}

impl Collector {
    /// Adds a piece, and gives the request if that was its last.
    pub fn add(&mut self, piece: PieceHeader, bytes: &[u8], now: Instant) -> Result<Option<Request>, Refusal> {
        let PieceHeader { tuple, ours, seq, offset, window, last } = piece;
        let earlier = self.ids.remove(&tuple).and_then(|id| Some((id, self.unfinished.remove(&id)?)));
        let (id, deadline, mut request) = match earlier {
            _ if offset == 0 => {
                let address = |address: Address, port| SocketAddr::new(address.to_ip(tuple.port.version), port);
                let (local, peer) =
                    (address(tuple.local, tuple.port.number), address(tuple.peer, tuple.peer_port as u16));
                self.last_id += 1;
                let request = Request { port: tuple.port, local, peer, ours, theirs: seq, window, bytes: Vec::new() };
                (self.last_id, now + Server::PATIENCE, request)
            }
            Some((id, (deadline, _, request))) if (request.ours, request.theirs) == (ours, seq) => {
                (id, deadline, request)
            }
            _ => return Err(Refusal::HandoffOrphaned),
        };
        request.theirs = seq.wrapping_add(bytes.len() as u32);
        request.window = window;
        request.bytes.extend(bytes);
        if last != 0 {
            return Ok(Some(request));
        }
        self.ids.insert(tuple, id);
        self.unfinished.insert(id, (deadline, tuple, request));
        Ok(None)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.unfinished.first_key_value().map(|(_, (deadline, ..))| *deadline)
    }

    /// The oldest request, if it has taken too long or there are too many.
    pub fn give_up(&mut self, now: Instant) -> Option<(Request, Refusal)> {
        let refusal = match self.next_deadline()? {
            _ if self.unfinished.len() > UNFINISHED => Refusal::HandoffLimit,
            deadline if deadline <= now => Refusal::Stalled,
            _ => return None,
        };
        let (_, (_, tuple, request)) = self.unfinished.pop_first()?;
        self.ids.remove(&tuple);
        Some((request, refusal))
    }
}
