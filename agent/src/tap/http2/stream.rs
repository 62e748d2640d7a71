//! A sampled stream, from its headers until its exchange is whole.

use std::time::{Duration, Instant};

use bytes::Bytes;
use nodepulse_common::sample::Thresholds;

use super::ResponseParts;
use crate::tap::{BodyError, CaptureError, CapturedRequest, Exchange, Header, pending::Allowance};

/// How long a client may send nothing on a stream that it has not ended, and how long it may take in all.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a response is waited for once the request is whole, and how long it may then go on.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// What a stream and a header are taken to cost in memory, besides their bytes.
const STREAM_OVERHEAD: usize = 512;
const HEADER_OVERHEAD: usize = 64;

/// When something is read, and when its segment passed the pod's socket.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub now: Instant,
    pub seen_at: Duration,
}

pub(super) struct Stream<C> {
    context: C,
    /// Its request has no body until the client has ended the stream.
    exchange: Exchange,
    /// `None` once the client has ended the stream.
    body: Option<Vec<u8>>,
    /// `None` if nobody needs it.
    response: Option<ResponseParts>,
    began: Instant,
    deadline: Instant,
}

impl<C> Stream<C> {
    /// `exchange` has a request without a body, or why there is none.
    pub fn new(context: C, exchange: Exchange, thresholds: Thresholds, allowance: &Allowance, now: Instant) -> Self {
        let draw = u64::from(exchange.draw);
        let is_grpc = exchange.request.as_ref().is_ok_and(CapturedRequest::is_grpc);
        let response = (draw < thresholds.status).then(|| ResponseParts::new(is_grpc, draw < thresholds.response));
        let head_cost = exchange.request.as_ref().map_or(0, |request| cost(&request.headers) + request.target.len());
        let mut stream =
            Self { context, exchange, body: Some(Vec::new()), response, began: now, deadline: now + IDLE_TIMEOUT };
        stream.reserve(STREAM_OVERHEAD + head_cost, allowance);
        stream
    }

    /// Stream 1 of a connection that has been upgraded. Its request was HTTP/1, and is whole.
    pub fn upgraded(
        context: C,
        exchange: Exchange,
        thresholds: Thresholds,
        allowance: &Allowance,
        now: Instant,
    ) -> Self {
        let mut stream = Self::new(context, exchange, thresholds, allowance, now);
        stream.exchange.times.response_began = None;
        Self { body: None, deadline: now + RESPONSE_TIMEOUT, ..stream }
    }

    pub fn add_request_data(&mut self, bytes: &[u8], allowance: &Allowance, now: Instant) {
        let Some(body) = &mut self.body else { return };
        if body.len() + bytes.len() > allowance.body_max {
            return self.fail_request(CaptureError::TooLarge);
        }
        body.extend(bytes);
        self.deadline = (now + IDLE_TIMEOUT).min(self.began + REQUEST_TIMEOUT);
        self.reserve(bytes.len(), allowance);
    }

    pub fn add_request_trailers(&mut self, trailers: Result<Vec<Header>, CaptureError>, allowance: &Allowance) {
        match trailers {
            Err(error) => self.fail_request(error),
            Ok(trailers) => {
                self.reserve(cost(&trailers), allowance);
                if let (Ok(request), Some(_)) = (&mut self.exchange.request, &self.body) {
                    request.trailers = Some(trailers);
                }
            }
        }
    }

    pub fn end_request(&mut self, Moment { now, seen_at }: Moment) {
        if let (Ok(request), Some(mut body)) = (&mut self.exchange.request, self.body.take()) {
            body.shrink_to_fit();
            request.body = body.into();
            self.exchange.times.request_ended = seen_at;
            self.deadline = now + RESPONSE_TIMEOUT;
        }
    }

    /// A request that is whole stays so.
    pub fn fail_request(&mut self, error: CaptureError) {
        if self.body.is_some() && self.exchange.request.is_ok() {
            self.exchange.request = Err(error);
        }
    }

    pub fn wants_response(&self) -> bool {
        self.response.as_ref().is_some_and(|response| !response.is_settled())
    }

    /// Takes a 1xx response, the final one's head, or its trailers.
    pub fn add_response_headers(&mut self, headers: &[Header], Moment { now, seen_at }: Moment) {
        let Some(response) = &mut self.response else { return };
        let value = |name: &str| headers.iter().find(|(own, _)| own == name).map(|(_, value)| &value[..]);
        if response.has_head() {
            return response.add_trailers(value);
        }
        match value(":status").and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()) {
            Some(100..200) => {}
            Some(status @ 200..600) => {
                response.add_head(status, value);
                self.exchange.times.response_began = Some(seen_at);
                self.deadline = self.deadline.max(now + RESPONSE_TIMEOUT);
            }
            _ => response.end(Err(BodyError::Malformed)),
        }
    }

    pub fn add_response_data(&mut self, bytes: &[u8], allowance: &Allowance) {
        let Some(response) = self.response.as_mut().filter(|response| response.keeps_body()) else { return };
        match allowance.budget.reserve(bytes.len()) {
            Some(memory) => {
                self.exchange.memory.merge(memory);
                response.add_data(bytes);
            }
            None => response.drop_body(BodyError::MemoryFull),
        }
    }

    pub fn end_response(&mut self, seen_at: Duration) {
        self.exchange.times.response_ended = Some(seen_at);
        self.response.iter_mut().for_each(|response| response.end(Ok(())));
    }

    pub fn fail_response(&mut self, error: BodyError) {
        self.response.iter_mut().for_each(|response| response.end(Err(error)));
    }

    /// Gives up on whatever has not come.
    pub fn abort(&mut self, request: CaptureError, response: BodyError) {
        self.fail_request(request);
        self.fail_response(response);
    }

    pub fn expire(&mut self, now: Instant) {
        if self.deadline <= now {
            self.abort(CaptureError::OpenStream, BodyError::Stream);
        }
    }

    pub fn is_done(&self) -> bool {
        self.exchange.request.is_err() || (self.body.is_none() && !self.wants_response())
    }

    pub fn into_exchange(self) -> (C, Exchange) {
        let mut exchange = self.exchange;
        if exchange.request.is_err() {
            exchange.memory = Default::default();
        } else if let Some(response) = self.response {
            (exchange.status, exchange.response) = response.finish();
        }
        (self.context, exchange)
    }

    fn reserve(&mut self, bytes: usize, allowance: &Allowance) {
        match allowance.budget.reserve(bytes) {
            Some(memory) => self.exchange.memory.merge(memory),
            None => self.fail_request(CaptureError::MemoryFull),
        }
    }
}

fn cost(headers: &[Header]) -> usize {
    headers.iter().map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD).sum()
}

/// The request that a stream's first headers make, without its body.
pub(super) fn request(mut headers: Vec<Header>) -> Result<CapturedRequest, CaptureError> {
    let mut take = |name: &str| {
        let values: Vec<_> = headers.extract_if(.., |(own, _)| own == name).map(|(_, value)| value).collect();
        <[Bytes; 1]>::try_from(values).map(|[value]| value).or(Err(CaptureError::Malformed))
    };
    let method = take(":method")?;
    if method == "CONNECT" {
        return Err(CaptureError::Upgrade);
    }
    let raw_target = take(":path")?;
    Ok(CapturedRequest {
        method: String::from_utf8_lossy(&method).into(),
        target: String::from_utf8_lossy(&raw_target).into(),
        raw_target,
        version: CapturedRequest::HTTP2,
        headers,
        body: Bytes::new(),
        trailers: None,
    })
}
