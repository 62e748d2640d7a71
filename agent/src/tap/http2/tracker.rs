//! All HTTP/2 connections, within the limits on their number and their memory.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    net::SocketAddr,
    time::{Duration, Instant},
};

use nodepulse_common::{
    layout::Tuple,
    sample::{Kind, Record, Thresholds},
};

use super::{
    ConnectionCounts, Limit, Statistics,
    connection::Connection,
    stream::Stream,
    streams::{Shared, Wanted},
};
use crate::{
    recent::Recent,
    tap::{BodyError, CaptureError, Exchange, ExchangeTracker, exchange::pod_of},
};

const CONNECTIONS_MAX: usize = 4096;
/// What all connections may hold, besides their sampled streams.
const MEMORY_MAX: usize = 64 << 20;
/// A connection that is forgotten cannot be read again, so an idle one is kept unless there is no room for a new one.
const IDLE_WHEN_FULL: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Turns the records of HTTP/2 connections into [`Exchange`]s. Each comes out with the context, of type `C`, that was
/// given with its headers.
pub struct StreamTracker<C> {
    connections: HashMap<Tuple, Box<Connection<C>>>,
    /// Those that there has been no room for, so that each is counted once.
    refused: Recent<Tuple, (), CONNECTIONS_MAX>,
    memory: usize,
    shared: Shared<C>,
    next_sweep: Option<Instant>,
}

impl<C: Clone> StreamTracker<C> {
    /// Its streams draw on the same memory as the requests of `http1`.
    pub fn beside(http1: &ExchangeTracker<C>, random: fastrand::Rng) -> Self {
        let allowance = http1.allowance().clone();
        Self {
            connections: HashMap::new(),
            refused: Recent::default(),
            memory: 0,
            shared: Shared { allowance, random, stream_count: 0, ended: VecDeque::new(), limits_met: BTreeMap::new() },
            next_sweep: None,
        }
    }

    /// Takes a record and its data. `context` and `thresholds` are those of its pod's port.
    pub fn add(&mut self, record: &Record, data: &[u8], context: &C, thresholds: Thresholds, now: Instant) {
        let tuple = record.sample.tuple;
        if record.sample.kind == Kind::HTTP2_CLOSED {
            return self.remove(&tuple, CaptureError::Cancelled, BodyError::CutShort);
        }
        self.admit(tuple, now);
        let Some(connection) = self.connections.get_mut(&tuple) else { return };
        self.memory -= connection.memory();
        connection.add(record, data, &Wanted { context, thresholds }, &mut self.shared, now);
        self.memory += connection.memory();
        if self.memory > MEMORY_MAX {
            self.make_room();
        }
    }

    /// Takes an HTTP/1 exchange that has upgraded its connection. Its response follows on stream 1.
    pub(crate) fn adopt(&mut self, exchange: Exchange, context: C, thresholds: Thresholds, now: Instant) {
        let tuple = exchange.tuple;
        let mut stream = Stream::upgraded(context, exchange, thresholds, &self.shared.allowance, now);
        self.admit(tuple, now);
        if let Some(connection) = self.connections.get_mut(&tuple) {
            connection.streams.insert(1, stream, &mut self.shared);
        } else {
            stream.fail_response(BodyError::MemoryFull);
            self.shared.ended.push_back(stream.into_exchange());
        }
    }

    /// Gives an exchange that has ended.
    pub fn take_ended(&mut self) -> Option<(C, Exchange)> {
        self.shared.ended.pop_front()
    }

    /// When [`StreamTracker::sweep`] is due.
    pub(crate) fn next_sweep(&self) -> Option<Instant> {
        self.next_sweep
    }

    /// Whether it knows of no connection.
    pub(crate) fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// Ends the streams that have waited too long, and makes room for new connections if there is none.
    pub fn sweep(&mut self, now: Instant) {
        for connection in self.connections.values_mut() {
            connection.streams.update_all(&mut self.shared, |stream| stream.expire(now));
        }
        if self.connections.len() >= CONNECTIONS_MAX {
            self.remove_where(|_, connection| connection.active_at + IDLE_WHEN_FULL <= now);
        }
        self.next_sweep = (!self.connections.is_empty()).then(|| now + SWEEP_INTERVAL);
    }

    /// Forgets the connections to ports that are no longer tapped. The kernel will not say when they end.
    pub(crate) fn retain_ports(&mut self, is_tapped: impl Fn(&SocketAddr) -> bool) {
        self.remove_where(|tuple, _| !is_tapped(&pod_of(tuple)));
    }

    /// The connections as they are, and the limits that have been met since the last call.
    pub(crate) fn take_statistics(&mut self) -> Statistics {
        let mut connections = HashMap::<_, ConnectionCounts>::new();
        for (tuple, connection) in &self.connections {
            let counts = connections.entry(pod_of(tuple)).or_default();
            counts.all += 1;
            counts.unreadable += usize::from(connection.is_unreadable());
        }
        Statistics { connections, limits: std::mem::take(&mut self.shared.limits_met) }
    }

    /// Follows a connection from now on, unless there is no room. Those that are being read are worth more than a new one.
    fn admit(&mut self, tuple: Tuple, now: Instant) {
        if self.connections.contains_key(&tuple) {
            return;
        }
        if self.connections.len() < CONNECTIONS_MAX {
            self.connections.insert(tuple, Connection::new(tuple, now).into());
            self.next_sweep.get_or_insert(now + SWEEP_INTERVAL);
        } else if !self.refused.contains(&tuple) {
            self.refused.insert(tuple, ());
            self.shared.count(Limit::Connections);
        }
    }

    /// Forgets the connections that hold the most. It frees an eighth of the memory, so that it is seldom needed.
    fn make_room(&mut self) {
        let mut by_size: Vec<_> = self.connections.iter().map(|(tuple, own)| (own.memory(), *tuple)).collect();
        by_size.sort_by_key(|(memory, _)| *memory);
        while self.memory > MEMORY_MAX / 8 * 7
            && let Some((_, largest)) = by_size.pop()
        {
            self.shared.count(Limit::Memory);
            self.remove(&largest, CaptureError::MemoryFull, BodyError::MemoryFull);
        }
    }

    fn remove_where(&mut self, is_unwanted: impl Fn(&Tuple, &Connection<C>) -> bool) {
        let unwanted = self.connections.iter().filter(|(tuple, connection)| is_unwanted(tuple, connection));
        for tuple in unwanted.map(|(tuple, _)| *tuple).collect::<Vec<_>>() {
            self.remove(&tuple, CaptureError::Incomplete, BodyError::LostSegment);
        }
    }

    /// `request` and `response` are what is said of those that are unfinished.
    fn remove(&mut self, tuple: &Tuple, request: CaptureError, response: BodyError) {
        if let Some(mut connection) = self.connections.remove(tuple) {
            self.memory -= connection.memory();
            connection.streams.update_all(&mut self.shared, |stream| stream.abort(request, response));
        }
    }
}
