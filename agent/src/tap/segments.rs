//! Putting TCP segments in order, whatever protocol they carry.

use bytes::Bytes;

/// What a run of bytes is taken to cost in memory, besides the bytes.
const RUN_OVERHEAD: usize = 256;

/// Segments of one direction of a connection, in any order and with any overlap.
#[derive(Clone)]
pub(super) struct Segments {
    /// The sequence number that offsets count from.
    origin: u32,
    /// In order of arrival.
    runs: Vec<Run>,
}

/// Segments that each began where the one before ended.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    offset: i64,
    bytes: Vec<u8>,
}

impl Run {
    fn end(&self) -> i64 {
        self.offset + self.bytes.len() as i64
    }
}

impl Segments {
    /// An empty set, for segments near the sequence number `origin`.
    pub fn new(origin: u32) -> Self {
        Self { origin, runs: Vec::new() }
    }

    /// How far from the origin a segment reaches, in either direction.
    pub fn reach(&self, seq: u32, len: usize) -> usize {
        self.offset(seq).unsigned_abs() as usize + len
    }

    /// The memory that adding a segment takes.
    pub fn cost(&self, seq: u32, len: usize) -> usize {
        let continues_run = self.runs.last().is_some_and(|run| run.end() == self.offset(seq));
        if continues_run { len } else { len + RUN_OVERHEAD }
    }

    pub fn add(&mut self, seq: u32, bytes: &[u8]) {
        let offset = self.offset(seq);
        match self.runs.last_mut() {
            Some(run) if run.end() == offset => run.bytes.extend(bytes),
            _ => self.runs.push(Run { offset, bytes: bytes.into() }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn clear(&mut self) {
        self.runs.clear();
    }

    /// Whether no byte is at this sequence number or after it.
    pub fn end_by(&self, seq: u32) -> bool {
        self.runs.iter().all(|run| run.end() <= self.offset(seq))
    }

    /// Like [`Segments::take_acknowledged`], but it copies the bytes.
    pub fn acknowledged(&self, ack: u32) -> Option<(u32, Bytes)> {
        self.clone().take_acknowledged(ack)
    }

    /// Some of the first bytes, enough to tell a protocol by.
    pub fn first_bytes(&self) -> &[u8] {
        self.runs.iter().min().map_or(&[], |run| &run.bytes)
    }

    /// Takes out the bytes before the sequence number `ack`, and gives the sequence number of the first one.
    /// `None` if any is missing, or if two segments disagree: there is no telling which of them the pod took.
    pub fn take_acknowledged(&mut self, ack: u32) -> Option<(u32, Bytes)> {
        let Run { offset, mut bytes } = self.join()?;
        let len = usize::try_from(self.offset(ack) - offset).ok()?;
        // A FIN takes a sequence number too.
        if len > bytes.len() + 1 {
            return None;
        }
        bytes.truncate(len);
        bytes.shrink_to_fit();
        Some((self.origin.wrapping_add(offset as u32), bytes.into()))
    }

    /// Joins the runs up to the first gap. `None` if there are none, or if two disagree.
    fn join(&mut self) -> Option<Run> {
        self.runs.sort_by_key(|run| run.offset);
        let mut runs = self.runs.drain(..);
        let mut joined = runs.next()?;
        for run in runs {
            let Some(held) = joined.bytes.get((run.offset - joined.offset) as usize..) else { break };
            let overlap = held.len().min(run.bytes.len());
            if held[..overlap] != run.bytes[..overlap] {
                return None;
            }
            joined.bytes.extend(&run.bytes[overlap..]);
        }
        Some(joined)
    }

    fn offset(&self, seq: u32) -> i64 {
        (seq.wrapping_sub(self.origin) as i32).into()
    }
}
