//! Following each sampled request from its first segment to the pod's response.
//!
//! No request comes out before the pod has begun its response. That proves the connection real, and the response's
//! acknowledgement number says where the request ends.

use std::time::{Duration, Instant};

use hyper::StatusCode;
use nodepulse_common::{
    layout::Tuple,
    sample::{Kind, Record},
};

use super::{
    CaptureError, CaptureLimits, CapturedRequest, Exchange,
    exchange::Times,
    http1::{self, Leftover},
    memory::{Budget, Reservation},
    protocol,
    segments::Segments,
};
use crate::{
    deadlines::{DeadlineQueue, Eviction},
    recent::Recent,
};

/// How long a pod has to begin its response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// Requests that wait for a response.
const PENDING_MAX: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RequestId {
    tuple: Tuple,
    /// The acknowledgement number that the request's segments carry.
    number: u32,
}

/// Turns the records in the tap's ring into [`Exchange`]s. Each comes out with the context, of type `C`, that its
/// first record was given.
pub struct ExchangeTracker<C> {
    body_max: usize,
    budget: Budget,
    pending: DeadlineQueue<RequestId, Pending<C>>,
    /// Requests that have come out. Their late segments must not look like new requests.
    finished: Recent<RequestId, (), 16384>,
    /// Connections whose pod has responded in the middle of a request.
    leftovers: Recent<Tuple, Leftover, 4096>,
}

/// A request that waits for its response.
struct Pending<C> {
    id: RequestId,
    context: C,
    draw: u32,
    status: Option<StatusCode>,
    times: Times,
    segments: Segments,
    memory: Reservation,
}

impl<C> ExchangeTracker<C> {
    pub fn new(limits: CaptureLimits) -> Self {
        Self {
            body_max: limits.body,
            budget: Budget::new(limits.memory),
            pending: DeadlineQueue::new(RESPONSE_TIMEOUT, PENDING_MAX),
            finished: Recent::default(),
            leftovers: Recent::default(),
        }
    }

    /// Takes a record and its data, and gives the exchange that it completes, if any. A record that would start a
    /// request is ignored unless there is a `context` for it.
    pub fn add(
        &mut self,
        record: &Record,
        data: &[u8],
        now: Instant,
        context: impl FnOnce() -> Option<C>,
    ) -> Option<(C, Exchange)> {
        let sample = &record.sample;
        let id = RequestId { tuple: sample.tuple, number: sample.request };
        let pending = match self.pending.get_mut(&id) {
            Some(pending) => pending,
            None => {
                if matches!(sample.kind, Kind::RESPONSE | Kind::OTHER_REPLY) {
                    return None;
                }
                if self.finished.contains(&id) {
                    // Inserting it again keeps a long upload among the recent requests for as long as it goes on.
                    self.finished.insert(id, ());
                    return None;
                }
                self.pending.insert(id, Pending::new(id, record, context()?), now)
            }
        };
        let request = match sample.kind {
            Kind::DATA => match pending.add_data(record, data, self.body_max, &self.budget) {
                Ok(()) => return None,
                Err(error) => Err(error),
            },
            Kind::RESPONSE => {
                let earlier = self.leftovers.remove(&id.tuple);
                let (request, leftover) = pending.add_response(record, earlier, self.body_max);
                if let Some(leftover) = leftover {
                    self.leftovers.insert(id.tuple, leftover);
                }
                request
            }
            Kind::OTHER_REPLY => Err(protocol::unsupported(pending.segments.first_bytes())),
            // `Kind::REPLY_AFTER_LOSS`.
            _ => Err(CaptureError::RingFull),
        };
        let pending = self.pending.remove(&id)?;
        Some(self.finish(pending, request))
    }

    /// When [`ExchangeTracker::evict`] will next have something to give.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.pending.next_deadline()
    }

    /// Gives up on the oldest request, if it has waited too long or there are too many.
    pub fn evict(&mut self, now: Instant) -> Option<(C, Exchange)> {
        let (pending, eviction) = self.pending.evict(now)?;
        let error = match eviction {
            Eviction::OverCapacity => CaptureError::MemoryFull,
            Eviction::TimedOut => CaptureError::Unanswered,
        };
        Some(self.finish(pending, Err(error)))
    }

    fn finish(&mut self, pending: Pending<C>, request: Result<CapturedRequest, CaptureError>) -> (C, Exchange) {
        let Pending { id, context, draw, status, times, memory, .. } = pending;
        self.finished.insert(id, ());
        let memory = if request.is_ok() { memory } else { Reservation::default() };
        (context, Exchange { tuple: id.tuple, draw, request, status, times, memory })
    }
}

impl<C> Pending<C> {
    fn new(id: RequestId, first: &Record, context: C) -> Self {
        let seen_at = Duration::from_nanos(first.seen_at);
        Self {
            id,
            context,
            draw: first.sample.draw,
            status: None,
            times: Times { request_began: seen_at, request_ended: seen_at, response_began: None },
            segments: Segments::new(first.sample.seq),
            memory: Reservation::default(),
        }
    }

    fn add_data(&mut self, record: &Record, data: &[u8], body_max: usize, budget: &Budget) -> Result<(), CaptureError> {
        // Records from different CPUs may be out of order.
        let seen_at = Duration::from_nanos(record.seen_at);
        self.times.request_began = self.times.request_began.min(seen_at);
        self.times.request_ended = self.times.request_ended.max(seen_at);

        let seq = record.sample.seq;
        if self.segments.reach(seq, data.len()) > http1::wire_len_max(body_max) {
            return Err(CaptureError::TooLarge);
        }
        let reservation = budget.reserve(self.segments.cost(seq, data.len())).ok_or(CaptureError::MemoryFull)?;
        self.memory.merge(reservation);
        self.segments.add(seq, data);
        Ok(())
    }

    /// Reads the request that a response acknowledges. Takes and gives leftovers as [`http1::read`] does.
    fn add_response(
        &mut self,
        record: &Record,
        earlier: Option<Leftover>,
        body_max: usize,
    ) -> (Result<CapturedRequest, CaptureError>, Option<Leftover>) {
        self.status = StatusCode::from_bytes(&record.status).ok();
        self.times.response_began = Some(Duration::from_nanos(record.seen_at));
        match self.segments.take_acknowledged(record.sample.seq) {
            Some((seq, bytes)) => http1::read(&bytes, seq, earlier, body_max),
            None => (Err(CaptureError::Incomplete), earlier),
        }
    }
}
