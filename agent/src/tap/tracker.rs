//! Following each sampled HTTP/1 request from its first segment to the pod's response.
//!
//! No request comes out before the pod has begun its response. That proves the connection real, and the response's
//! acknowledgement number says where the request ends.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use hyper::StatusCode;
use nodepulse_common::{
    layout::Tuple,
    sample::{Kind, LATE_DATA_MAX, Record},
};

use super::{
    BodyError, CaptureError, CaptureLimits, CapturedRequest, Exchange, ResponseStatus,
    answered::{Answered, Request},
    http1::{self, Leftover},
    memory::Budget,
    pending::{Allowance, Pending, RequestId},
    protocol::{self, ForeignConnections},
};
use crate::{
    deadlines::{DeadlineQueue, Eviction},
    recent::Recent,
};

/// How long a pod has to begin its response, from the request's last byte.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an exchange may go on once the response has begun.
const ANSWERED_TIMEOUT: Duration = Duration::from_secs(5);
/// Requests that wait for a response. As many again may wait for the rest of one.
const PENDING_MAX: usize = 8192;

/// Turns the records in the tap's ring into [`Exchange`]s. Each comes out with the context, of type `C`, that its
/// first record was given.
pub struct ExchangeTracker<C> {
    allowance: Allowance,
    pending: DeadlineQueue<RequestId, Pending<C>>,
    answered: DeadlineQueue<Tuple, Answered<C>>,
    /// One record may end several exchanges.
    ended: VecDeque<(C, Exchange)>,
    /// Requests that are no longer pending. Their late segments must not look like new requests.
    finished: Recent<RequestId, (), 16384>,
    /// Connections whose pod has responded in the middle of a request.
    leftovers: Recent<Tuple, Leftover, 4096>,
    /// What SYNs have carried, until it is known whether their requests are sampled.
    syn_data: Recent<Tuple, (Record, Box<[u8]>), 1024>,
    foreign: ForeignConnections,
}

impl<C> ExchangeTracker<C> {
    pub fn new(limits: CaptureLimits) -> Self {
        Self {
            allowance: Allowance { body_max: limits.body, budget: Budget::new(limits.memory) },
            pending: DeadlineQueue::new(RESPONSE_TIMEOUT, PENDING_MAX),
            answered: DeadlineQueue::new(ANSWERED_TIMEOUT, PENDING_MAX),
            ended: VecDeque::new(),
            finished: Recent::default(),
            leftovers: Recent::default(),
            syn_data: Recent::default(),
            foreign: ForeignConnections::default(),
        }
    }

    /// Takes a record and its data, and gives an exchange that has ended, if any. A record that would start a request is
    /// ignored unless there is a `context` for it.
    pub fn add(
        &mut self,
        record: &Record,
        data: &[u8],
        now: Instant,
        context: impl FnOnce() -> Option<C>,
    ) -> Option<(C, Exchange)> {
        let id = RequestId { tuple: record.sample.tuple, number: record.sample.request };
        self.continue_answered(record, data);
        match record.sample.kind {
            Kind::SYN_DATA => self.syn_data.insert(id.tuple, (*record, data.into())),
            Kind::DATA | Kind::RESPONSE | Kind::OTHER_REPLY | Kind::REPLY_AFTER_LOSS => {
                self.continue_request(id, record, data, now, context);
            }
            Kind::POD_CLOSED | Kind::RESET => {
                if let Some(pending) = self.pending.remove(&id) {
                    self.abandon(pending);
                }
            }
            _ => {}
        }
        self.ended.pop_front()
    }

    pub(super) fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    /// When [`ExchangeTracker::evict`] will next have something to give, once it has given all that it has.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.pending.next_deadline().into_iter().chain(self.answered.next_deadline()).min()
    }

    /// Gives an exchange that has ended, or that has waited too long, or is one too many.
    pub fn evict(&mut self, now: Instant) -> Option<(C, Exchange)> {
        while self.ended.is_empty() {
            if let Some((pending, eviction)) = self.pending.evict(now) {
                match eviction {
                    Eviction::OverCapacity => self.fail(pending, CaptureError::MemoryFull),
                    Eviction::TimedOut => self.abandon(pending),
                }
            } else {
                let (answered, eviction) = self.answered.evict(now)?;
                return Some(answered.into_exchange(match eviction {
                    Eviction::OverCapacity => BodyError::MemoryFull,
                    Eviction::TimedOut => BodyError::Stream,
                }));
            }
        }
        self.ended.pop_front()
    }

    /// Gives a record to the exchange on its connection whose response has begun, if there is one.
    fn continue_answered(&mut self, record: &Record, data: &[u8]) {
        let tuple = record.sample.tuple;
        let Some(answered) = self.answered.get_mut(&tuple) else { return };
        if let Some(end) = answered.add(record, data, &self.allowance) {
            self.leftovers.insert(tuple, Leftover::Until(end));
        }
        if answered.is_done() || record.sample.kind == Kind::RESET {
            self.end_answered(&tuple, BodyError::CutShort);
        }
    }

    fn end_answered(&mut self, tuple: &Tuple, otherwise: BodyError) {
        self.ended.extend(self.answered.remove(tuple).map(|answered| answered.into_exchange(otherwise)));
    }

    fn continue_request(
        &mut self,
        id: RequestId,
        record: &Record,
        data: &[u8],
        now: Instant,
        context: impl FnOnce() -> Option<C>,
    ) {
        let Some(mut pending) = self.pending.remove(&id).or_else(|| self.begin(id, record, context)) else { return };
        match record.sample.kind {
            Kind::DATA => match pending.add_data(record, data, &self.allowance) {
                Ok(()) => drop(self.pending.insert(id, pending, now)),
                Err(error) => self.fail(pending, error),
            },
            Kind::RESPONSE => self.answer(pending, record, now),
            // The pod goes on with a response that it began early.
            Kind::OTHER_REPLY if self.leftovers.contains(&id.tuple) => {}
            // An HTTP/2 server speaks first.
            Kind::OTHER_REPLY if protocol::is_only_proxy_header(pending.segments.first_bytes()) => {}
            Kind::OTHER_REPLY => {
                let error = protocol::recognise(pending.segments.first_bytes()).unwrap_or(CaptureError::Malformed);
                self.fail_connection(pending, error);
            }
            _ => self.fail(pending, CaptureError::RingFull),
        }
    }

    /// `None` if a record starts no request.
    fn begin(&mut self, id: RequestId, record: &Record, context: impl FnOnce() -> Option<C>) -> Option<Pending<C>> {
        // The SYN's bytes may be those of an earlier request, which was not sampled and which the pod has answered.
        let is_ours = |(syn, data): &(Record, Box<[u8]>)| match record.sample.kind {
            Kind::OTHER_REPLY => protocol::recognise(data).is_some(),
            _ => http1::may_go_on_to(data, syn.sample.seq, record),
        };
        let syn = self.syn_data.remove(&id.tuple).filter(is_ours);
        if syn.is_none() && matches!(record.sample.kind, Kind::RESPONSE | Kind::OTHER_REPLY) {
            return None;
        }
        if self.finished.contains(&id) {
            // Inserting it again keeps a long upload among the recent requests for as long as it goes on.
            self.finished.insert(id, ());
            return None;
        }
        let mut pending = Pending::new(id, record, context()?);
        if let Some((syn, data)) = syn
            && let Err(error) = pending.add_data(&syn, &data, &self.allowance)
        {
            self.fail(pending, error);
            return None;
        }
        Some(pending)
    }

    /// Reads the request that a response acknowledges.
    fn answer(&mut self, mut pending: Pending<C>, record: &Record, now: Instant) {
        let tuple = pending.id.tuple;
        self.end_answered(&tuple, BodyError::LostSegment);
        let status = StatusCode::from_bytes(&record.status).or(Err(BodyError::LostSegment));
        pending.status = status.map(|status| ResponseStatus::Http(status.as_u16()));
        pending.times.response_began = Some(Duration::from_nanos(record.seen_at));
        if status == Ok(StatusCode::SWITCHING_PROTOCOLS) {
            return self.upgrade(pending, record.sample.seq);
        }

        self.foreign.remove(&tuple);
        let earlier = self.leftovers.remove(&tuple);
        let is_small = pending.memory.bytes() <= 2 * LATE_DATA_MAX as usize;
        let may_finish_late = is_small && record.sequel & Record::SENDS_LATE != 0;
        let ack = record.sample.seq;
        let acknowledged =
            if may_finish_late { pending.segments.acknowledged(ack) } else { pending.segments.take_acknowledged(ack) };
        let (request, leftover) = match acknowledged {
            Some((seq, bytes)) => http1::read(&bytes, seq, earlier, self.allowance.body_max),
            None => (Err(CaptureError::Incomplete), earlier),
        };
        if let Some(leftover) = leftover {
            self.leftovers.insert(tuple, leftover);
        }
        let can_end_in_time = match (earlier, leftover) {
            (Some(Leftover::Unknown), _) | (_, None) => false,
            (_, Some(Leftover::Until(end))) => end.wrapping_sub(ack) <= LATE_DATA_MAX,
            (_, Some(Leftover::Unknown)) => true,
        };
        let request = if request == Err(CaptureError::AnsweredEarly) && may_finish_late && can_end_in_time {
            Request::Unfinished { earlier, acknowledgements: 0 }
        } else {
            pending.segments.clear();
            Request::Read(request)
        };

        self.finished.insert(pending.id, ());
        let answered = Answered::new(pending, request, record);
        if answered.is_done() {
            self.ended.push_back(answered.into_exchange(BodyError::CutShort));
        } else {
            self.answered.insert(tuple, answered, now);
        }
    }

    /// Ends a request that has switched its connection to another protocol. It is whole only if that is HTTP/2.
    fn upgrade(&mut self, mut pending: Pending<C>, ack: u32) {
        let earlier = self.leftovers.remove(&pending.id.tuple);
        let read = |(seq, bytes)| http1::read(&bytes, seq, earlier, self.allowance.body_max).0.ok();
        match pending.segments.take_acknowledged(ack).and_then(read).filter(CapturedRequest::offers_h2c) {
            Some(request) => {
                self.finished.insert(pending.id, ());
                self.ended.push_back(pending.into_exchange(Ok(request), None));
            }
            None => self.fail_connection(pending, CaptureError::Upgrade),
        }
    }

    /// Ends a request to which no response will come.
    fn abandon(&mut self, pending: Pending<C>) {
        let leftover = self.leftovers.get(&pending.id.tuple);
        let is_leftover = matches!(leftover, Some(Leftover::Until(end)) if pending.segments.end_by(*end));
        if is_leftover || protocol::is_only_proxy_header(pending.segments.first_bytes()) {
            return;
        }
        match protocol::recognise(pending.segments.first_bytes()) {
            Some(error) => self.fail_connection(pending, error),
            None => self.fail(pending, CaptureError::Unanswered),
        }
    }

    /// Ends a request on a connection that does not speak HTTP/1. Only the first of those comes out.
    fn fail_connection(&mut self, pending: Pending<C>, error: CaptureError) {
        let id = pending.id;
        self.fail(pending, error);
        self.foreign.add(id);
    }

    fn fail(&mut self, pending: Pending<C>, error: CaptureError) {
        self.finished.insert(pending.id, ());
        if !self.foreign.continues(pending.id) {
            self.ended.push_back(pending.into_exchange(Err(error), None));
        }
    }
}
