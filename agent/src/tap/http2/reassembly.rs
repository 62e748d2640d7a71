//! One direction of a long connection, put in order as its receiver acknowledges it.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

/// What a piece is taken to cost in memory, besides its bytes.
const PIECE_OVERHEAD: usize = 128;

/// Bytes that were in one segment.
pub(super) struct Piece {
    pub bytes: Bytes,
    pub seen_at: Duration,
}

pub(super) enum Next {
    Piece(Piece),
    /// The receiver has taken bytes that are not known: the tap has missed them, or has seen two versions.
    Gap,
}

#[derive(Default)]
pub(super) struct Reassembly {
    /// The sequence number at position 0. `None` before the first segment.
    origin: Option<u32>,
    /// The position of the next byte to be taken. Unlike a sequence number, it never wraps around.
    next: i64,
    /// By position. They never overlap.
    held: BTreeMap<i64, Piece>,
    memory: usize,
    has_conflict: bool,
}

impl Reassembly {
    pub fn add(&mut self, seq: u32, bytes: &[u8], seen_at: Duration) {
        let start = self.position(seq);
        let end = start + bytes.len() as i64;
        let part = |from: i64, to: i64| &bytes[(from - start) as usize..(to - start) as usize];
        let mut at = start.max(self.next);
        while at < end {
            let covering = self.held.range(..=at).next_back().filter(|(from, piece)| at < end_of(**from, piece));
            if let Some((&from, piece)) = covering {
                let to = end.min(end_of(from, piece));
                self.has_conflict |= piece.bytes[(at - from) as usize..(to - from) as usize] != *part(at, to);
                at = to;
            } else {
                let to = self.held.range(at..end).next().map_or(end, |(from, _)| *from);
                self.hold(at, Piece { bytes: Bytes::copy_from_slice(part(at, to)), seen_at });
                at = to;
            }
        }
    }

    /// Takes what comes next, if that is before the sequence number `ack`.
    pub fn take_acknowledged(&mut self, ack: u32) -> Option<Next> {
        self.origin?;
        let ack = self.position(ack);
        if ack <= self.next {
            return None;
        }
        if self.has_conflict {
            let end = self.held.last_key_value().map_or(ack, |(from, piece)| end_of(*from, piece));
            *self = Self { origin: self.origin, next: end, ..Self::default() };
            return Some(Next::Gap);
        }
        let first = self.held.first_key_value().map(|(from, _)| *from);
        if first != Some(self.next) {
            // A FIN takes a sequence number too.
            if first.is_none() && ack == self.next + 1 {
                return None;
            }
            self.next = first.map_or(ack, |first| first.min(ack));
            return Some(Next::Gap);
        }

        let (from, mut piece) = self.held.pop_first()?;
        self.memory -= piece.bytes.len() + PIECE_OVERHEAD;
        self.next = ack.min(end_of(from, &piece));
        let rest = piece.bytes.split_off((self.next - from) as usize);
        if !rest.is_empty() {
            self.hold(self.next, Piece { bytes: rest, seen_at: piece.seen_at });
        }
        Some(Next::Piece(piece))
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    fn hold(&mut self, at: i64, piece: Piece) {
        self.memory += piece.bytes.len() + PIECE_OVERHEAD;
        self.held.insert(at, piece);
    }

    /// The position nearest to the next byte's that has this sequence number.
    fn position(&mut self, seq: u32) -> i64 {
        let next_seq = self.origin.get_or_insert(seq).wrapping_add(self.next as u32);
        self.next + i64::from(seq.wrapping_sub(next_seq) as i32)
    }
}

fn end_of(from: i64, piece: &Piece) -> i64 {
    from + piece.bytes.len() as i64
}
