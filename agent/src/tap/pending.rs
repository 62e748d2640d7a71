//! A sampled request while its bytes are collected.

use std::time::Duration;

use nodepulse_common::{layout::Tuple, sample::Record};

use super::{
    BodyError, CaptureError, CapturedRequest, CapturedResponse, Exchange, ResponseStatus,
    exchange::Times,
    http1,
    memory::{Budget, Reservation},
    segments::Segments,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RequestId {
    pub tuple: Tuple,
    /// The acknowledgement number that the request's segments carry.
    pub number: u32,
}

/// What all requests are collected within.
#[derive(Clone)]
pub(super) struct Allowance {
    pub body_max: usize,
    pub budget: Budget,
}

pub(super) struct Pending<C> {
    pub id: RequestId,
    context: C,
    draw: u32,
    pub status: Result<ResponseStatus, BodyError>,
    pub times: Times,
    pub segments: Segments,
    pub memory: Reservation,
}

impl<C> Pending<C> {
    pub fn new(id: RequestId, first: &Record, context: C) -> Self {
        Self {
            id,
            context,
            draw: first.sample.draw,
            status: Err(BodyError::LostSegment),
            times: Times::began(Duration::from_nanos(first.seen_at)),
            segments: Segments::new(first.sample.seq),
            memory: Reservation::default(),
        }
    }

    pub fn add_data(&mut self, record: &Record, data: &[u8], allowance: &Allowance) -> Result<(), CaptureError> {
        if self.times.response_began.is_none() {
            // Records from different CPUs may be out of order.
            let seen_at = Duration::from_nanos(record.seen_at);
            self.times.request_began = self.times.request_began.min(seen_at);
            let latest = if self.segments.is_empty() { Duration::ZERO } else { self.times.request_ended };
            self.times.request_ended = latest.max(seen_at);
        }

        let seq = record.sample.seq;
        if self.segments.reach(seq, data.len()) > http1::wire_len_max(allowance.body_max) {
            return Err(CaptureError::TooLarge);
        }
        let cost = self.segments.cost(seq, data.len());
        self.memory.merge(allowance.budget.reserve(cost).ok_or(CaptureError::MemoryFull)?);
        self.segments.add(seq, data);
        Ok(())
    }

    pub fn into_exchange(
        self,
        request: Result<CapturedRequest, CaptureError>,
        response: Option<Result<CapturedResponse, BodyError>>,
    ) -> (C, Exchange) {
        let Self { id, context, draw, status, times, memory, .. } = self;
        let memory = if request.is_ok() { memory } else { Reservation::default() };
        (context, Exchange { tuple: id.tuple, draw, request, status, response, times, memory })
    }
}
