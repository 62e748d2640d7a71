//! The streams of one connection: which are sampled, and what each frame does to them.

use std::collections::{BTreeMap, VecDeque, btree_map::Entry};

use nodepulse_common::{layout::Tuple, sample::Thresholds};

use super::{
    Limit,
    frames::Event,
    hpack::{BlockError, Decoder},
    stream::{self, Moment, Stream},
};
use crate::tap::{BodyError, CaptureError, Exchange, Header, exchange::Times, pending::Allowance};

/// Sampled streams that are unfinished, on one connection and on all.
const STREAMS_MAX: usize = 1024;
const ALL_STREAMS_MAX: usize = 8192;
/// Streams that are sampled from what one segment of the pod acknowledges.
const ENDED_MAX: usize = 4096;

/// What all connections have in common.
pub(super) struct Shared<C> {
    pub allowance: Allowance,
    pub random: fastrand::Rng,
    pub stream_count: usize,
    pub ended: VecDeque<(C, Exchange)>,
    pub limits_met: BTreeMap<Limit, u64>,
}

impl<C> Shared<C> {
    pub fn count(&mut self, limit: Limit) {
        *self.limits_met.entry(limit).or_default() += 1;
    }

    fn may_end_another(&mut self) -> bool {
        if self.ended.len() >= ENDED_MAX {
            self.count(Limit::Streams);
        }
        self.ended.len() < ENDED_MAX
    }

    /// Decodes a block, and counts the limits that it meets. A `block` of `None` was too large to be kept.
    fn decode(
        &mut self,
        table: &mut Decoder,
        block: Option<&[u8]>,
        is_wanted: bool,
    ) -> Result<Vec<Header>, BlockError> {
        let Some(block) = block else {
            self.count(Limit::HeaderBlock);
            table.forget();
            return Err(BlockError::TooLarge);
        };
        let headers = table.decode(block, is_wanted);
        if headers == Err(BlockError::TooLarge) {
            self.count(Limit::DecodedHeaders);
        }
        if table.take_is_capped() {
            self.count(Limit::HeaderTable);
        }
        headers
    }
}

/// Who wants the streams of a pod's port, and which of them.
pub(super) struct Wanted<'a, C> {
    pub context: &'a C,
    pub thresholds: Thresholds,
}

pub(super) struct Streams<C> {
    tuple: Tuple,
    sampled: BTreeMap<u32, Stream<C>>,
    /// The highest that the client has opened.
    last_id: u32,
}

impl<C: Clone> Streams<C> {
    pub fn new(tuple: Tuple) -> Self {
        Self { tuple, sampled: BTreeMap::new(), last_id: 0 }
    }

    pub fn take_from_client(
        &mut self,
        event: Event,
        table: &mut Decoder,
        wanted: &Wanted<C>,
        shared: &mut Shared<C>,
        at: Moment,
    ) {
        match event {
            Event::Headers { stream: Some(id), block, ends_stream } if id > self.last_id => {
                self.last_id = id;
                let draw = shared.random.u32(..);
                let is_sampled = u64::from(draw) < wanted.thresholds.request && shared.may_end_another();
                let headers = shared.decode(table, block, is_sampled);
                if is_sampled {
                    let request = headers.map_err(CaptureError::from).and_then(stream::request);
                    let exchange = Exchange::unanswered(self.tuple, draw, request, Times::began(at.seen_at));
                    let mut stream =
                        Stream::new(wanted.context.clone(), exchange, wanted.thresholds, &shared.allowance, at.now);
                    if ends_stream {
                        stream.end_request(at);
                    }
                    self.insert(id, stream, shared);
                }
            }
            Event::Headers { stream, block, ends_stream } => {
                let id = stream.filter(|id| self.sampled.contains_key(id));
                let trailers = shared.decode(table, block, id.is_some()).map_err(CaptureError::from);
                self.update(id, shared, |stream, allowance| {
                    stream.add_request_trailers(
                        if ends_stream { trailers } else { Err(CaptureError::Malformed) },
                        allowance,
                    );
                    stream.end_request(at);
                });
            }
            Event::Data { stream, bytes, ends_stream } => self.update(Some(stream), shared, |stream, allowance| {
                stream.add_request_data(bytes, allowance, at.now);
                if ends_stream {
                    stream.end_request(at);
                }
            }),
            Event::Reset { stream } => {
                self.update(Some(stream), shared, |stream, _| {
                    stream.abort(CaptureError::Cancelled, BodyError::CutShort);
                });
            }
            Event::Unreadable => {
                table.forget();
                // What was taken for a stream's number may have been a part of a message.
                self.last_id = self.sampled.last_key_value().map_or(0, |(id, _)| *id);
                self.update_all(shared, |stream| stream.fail_request(CaptureError::Incomplete));
            }
        }
    }

    pub fn take_from_pod(&mut self, event: Event, table: &mut Decoder, shared: &mut Shared<C>, at: Moment) {
        match event {
            Event::Headers { stream, block, ends_stream } => {
                let id = stream.filter(|id| self.sampled.get(id).is_some_and(Stream::wants_response));
                let headers = shared.decode(table, block, id.is_some());
                self.update(id, shared, |stream, _| {
                    match headers {
                        Ok(headers) => stream.add_response_headers(&headers, at),
                        Err(error) => stream.fail_response(error.into()),
                    }
                    if ends_stream {
                        stream.end_response(at.seen_at);
                    }
                });
            }
            Event::Data { stream, bytes, ends_stream } => self.update(Some(stream), shared, |stream, allowance| {
                stream.add_response_data(bytes, allowance);
                if ends_stream {
                    stream.end_response(at.seen_at);
                }
            }),
            Event::Reset { stream } => {
                self.update(Some(stream), shared, |stream, _| {
                    stream.abort(CaptureError::Cancelled, BodyError::CutShort);
                });
            }
            Event::Unreadable => {
                table.forget();
                self.update_all(shared, |stream| stream.fail_response(BodyError::LostSegment));
            }
        }
    }

    pub fn insert(&mut self, id: u32, mut stream: Stream<C>, shared: &mut Shared<C>) {
        if !stream.is_done() && (self.sampled.len() >= STREAMS_MAX || shared.stream_count >= ALL_STREAMS_MAX) {
            shared.count(Limit::Streams);
            stream.abort(CaptureError::MemoryFull, BodyError::MemoryFull);
        }
        if stream.is_done() {
            shared.ended.push_back(stream.into_exchange());
        } else if self.sampled.insert(id, stream).is_none() {
            shared.stream_count += 1;
        }
    }

    /// Applies a change to a stream if it is sampled, and ends it if it is then done.
    fn update(&mut self, id: Option<u32>, shared: &mut Shared<C>, change: impl FnOnce(&mut Stream<C>, &Allowance)) {
        let Some(Entry::Occupied(mut entry)) = id.map(|id| self.sampled.entry(id)) else { return };
        change(entry.get_mut(), &shared.allowance);
        if entry.get().is_done() {
            shared.stream_count -= 1;
            shared.ended.push_back(entry.remove().into_exchange());
        }
    }

    /// Applies a change to every stream, and ends those that are then done.
    pub fn update_all(&mut self, shared: &mut Shared<C>, change: impl Fn(&mut Stream<C>)) {
        let is_done = |_: &u32, stream: &mut Stream<C>| {
            change(stream);
            stream.is_done()
        };
        for (_, stream) in self.sampled.extract_if(.., is_done) {
            shared.stream_count -= 1;
            shared.ended.push_back(stream.into_exchange());
        }
    }
}
