//! Putting a request's segments together.
//!
//! Nothing comes out before the pod has begun its response. That proves the connection real, and its
//! acknowledgement number says where the request ends.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use nodepulse_common::{
    layout::Tuple,
    sample::{Kind, Sample},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Outcome, Request,
    request::{self, Flaw, HEAD_MAX},
};
use crate::recent::Recent;

/// How long a pod has to begin its response.
const PATIENCE: Duration = Duration::from_secs(30);
/// Requests that wait for one.
const PENDING_MAX: usize = 8192;
/// What a run of bytes is taken to cost besides them.
const OVERHEAD: usize = 256;

/// A connection, and the number of a request on it.
type Id = (Tuple, u32);

/// A sampled request that is whole, or never will be.
pub struct Ended<C> {
    /// What came with its first sample.
    pub context: C,
    pub tuple: Tuple,
    pub draw: u32,
    /// With its share of the memory, which is free again when that is dropped.
    pub result: Result<(Request, OwnedSemaphorePermit), Outcome>,
}

pub struct Reassembler<C> {
    body_max: usize,
    memory: Arc<Semaphore>,
    /// By order of arrival.
    pending: BTreeMap<u64, Pending<C>>,
    places: HashMap<Id, u64>,
    arrivals: u64,
    /// What still comes for these must not look like a new request.
    ended: Recent<Id, (), 16384>,
    /// Connections whose pod has responded in the middle of a request.
    unfinished: Recent<Tuple, Rest, 4096>,
}

struct Pending<C> {
    first: Sample,
    context: C,
    deadline: Instant,
    /// Runs of bytes as they came, each with its distance from the first sample.
    runs: Vec<(i64, Vec<u8>)>,
    memory: Option<OwnedSemaphorePermit>,
}

impl<C> Reassembler<C> {
    pub fn new(body_max: usize, memory: usize) -> Self {
        let (pending, places, arrivals, ended, unfinished) = Default::default();
        Self { body_max, memory: Arc::new(Semaphore::new(memory)), pending, places, arrivals, ended, unfinished }
    }

    /// Takes a sample. One that would start a request is ignored unless there is a `context` for it.
    pub fn add(
        &mut self,
        sample: Sample,
        bytes: &[u8],
        now: Instant,
        context: impl FnOnce() -> Option<C>,
    ) -> Option<Ended<C>> {
        let id = (sample.tuple, sample.request);
        let place = match self.places.get(&id) {
            Some(place) => *place,
            None if matches!(sample.kind, Kind::RESPONSE | Kind::OTHER_REPLY) => return None,
            // A long upload stays in memory for as long as it goes on.
            None if self.ended.contains(&id) => {
                self.ended.insert(id, ());
                return None;
            }
            None => {
                let pending = Pending {
                    first: sample,
                    context: context()?,
                    deadline: now + PATIENCE,
                    runs: Vec::new(),
                    memory: None,
                };
                self.arrivals += 1;
                self.places.insert(id, self.arrivals);
                self.pending.insert(self.arrivals, pending);
                self.arrivals
            }
        };
        let pending = self.pending.get_mut(&place)?;
        let result = match sample.kind {
            Kind::DATA => Err(pending.store(sample.seq, bytes, self.body_max, &self.memory).err()?),
            Kind::RESPONSE => {
                let (result, rest) = pending.finish(sample.seq, self.unfinished.remove(&sample.tuple), self.body_max);
                rest.into_iter().for_each(|rest| self.unfinished.insert(sample.tuple, rest));
                result
            }
            Kind::OTHER_REPLY => Err(request::foreign(pending.runs.iter().min().map_or(&[], |(_, bytes)| bytes))),
            _ => Err(Outcome::RingFull),
        };
        self.end(place, result)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pending.first_key_value().map(|(_, pending)| pending.deadline)
    }

    /// The oldest request, if it has waited too long or there are too many.
    pub fn give_up(&mut self, now: Instant) -> Option<Ended<C>> {
        let (&place, oldest) = self.pending.first_key_value()?;
        match oldest.deadline {
            _ if self.pending.len() > PENDING_MAX => self.end(place, Err(Outcome::MemoryFull)),
            deadline if deadline <= now => self.end(place, Err(Outcome::Unanswered)),
            _ => None,
        }
    }

    fn end(&mut self, place: u64, result: Result<Request, Outcome>) -> Option<Ended<C>> {
        let Pending { first: Sample { tuple, request, draw, .. }, context, memory, .. } =
            self.pending.remove(&place)?;
        self.places.remove(&(tuple, request));
        self.ended.insert((tuple, request), ());
        let result = result.and_then(|request| Ok((request, memory.ok_or(Outcome::Incomplete)?)));
        Some(Ended { context, tuple, draw, result })
    }
}

/// The part of a request that had not come when the pod responded. It arrives as if it began the next one.
#[derive(Clone, Copy)]
enum Rest {
    /// It ends at this sequence number.
    Until(u32),
    Unknown,
}

impl<C> Pending<C> {
    fn distance(&self, seq: u32) -> i64 {
        (seq.wrapping_sub(self.first.seq) as i32).into()
    }

    fn store(&mut self, seq: u32, bytes: &[u8], body_max: usize, memory: &Arc<Semaphore>) -> Result<(), Outcome> {
        let at = self.distance(seq);
        // Chunks' framing gets as much room as the head.
        if at.unsigned_abs() as usize + bytes.len() > body_max + 2 * HEAD_MAX {
            return Err(Outcome::TooLarge);
        }
        let run = self.runs.last_mut().filter(|(start, run)| start + run.len() as i64 == at);
        let cost = bytes.len() + if run.is_some() { 0 } else { OVERHEAD };
        let share = memory.clone().try_acquire_many_owned(cost as u32).or(Err(Outcome::MemoryFull))?;
        match &mut self.memory {
            Some(held) => held.merge(share),
            None => self.memory = Some(share),
        }
        match run {
            Some((_, run)) => run.extend(bytes),
            None => self.runs.push((at, bytes.into())),
        }
        Ok(())
    }

    /// Reads what the pod has acknowledged, past the rest of an `earlier` request. Also says what rest is to come.
    fn finish(
        &mut self,
        acknowledged: u32,
        earlier: Option<Rest>,
        body_max: usize,
    ) -> (Result<Request, Outcome>, Option<Rest>) {
        let Some((start, bytes)) = self.acknowledged(acknowledged) else { return (Err(Outcome::Incomplete), earlier) };
        let skip = match earlier {
            Some(Rest::Until(end)) => usize::try_from(self.distance(end) - start).unwrap_or(0).min(bytes.len()),
            _ => 0,
        };
        match (Request::parse(&bytes.slice(skip..), body_max), earlier) {
            // It looks like a request, which is enough to trust the next one, and not enough to send this one.
            (Ok(_), Some(Rest::Unknown)) => (Err(Outcome::AnsweredEarly), None),
            (Err(_), Some(Rest::Unknown)) => (Err(Outcome::AnsweredEarly), earlier),
            (Ok(request), _) => (Ok(request), None),
            (Err(Flaw::Refused(Outcome::Pipelined)), _) => (Err(Outcome::Pipelined), Some(Rest::Unknown)),
            (Err(Flaw::Refused(outcome)), _) => (Err(outcome), None),
            (Err(Flaw::Unfinished(len)), _) => {
                let end = len.and_then(|len| i32::try_from(len).ok()).map(|len| start + skip as i64 + i64::from(len));
                let rest = end.map_or(Rest::Unknown, |end| Rest::Until(self.first.seq.wrapping_add(end as u32)));
                (Err(Outcome::AnsweredEarly), Some(rest))
            }
        }
    }

    /// The bytes before a sequence number, if none is missing, and where they start.
    fn acknowledged(&mut self, seq: u32) -> Option<(i64, Bytes)> {
        let (start, mut bytes) = self.join()?;
        // A FIN takes a sequence number too.
        bytes.truncate(usize::try_from(self.distance(seq) - start).ok().filter(|len| *len <= bytes.len() + 1)?);
        bytes.shrink_to_fit();
        Some((start, bytes.into()))
    }

    /// The bytes up to the first gap, and where they start. `None` if two segments disagree, since we cannot tell
    /// which one the pod took.
    fn join(&mut self) -> Option<(i64, Vec<u8>)> {
        self.runs.sort_by_key(|(at, _)| *at);
        let mut runs = self.runs.drain(..);
        let (start, mut bytes) = runs.next()?;
        for (at, run) in runs {
            let Some(held) = bytes.get((at - start) as usize..) else { break };
            let overlap = held.len().min(run.len());
            (held[..overlap] == run[..overlap]).then_some(())?;
            bytes.extend(&run[overlap..]);
        }
        Some((start, bytes))
    }
}
