//! One connection: its two directions, and the streams on it that are sampled.

use std::time::{Duration, Instant};

use nodepulse_common::{
    layout::Tuple,
    sample::{Kind, Record},
};

use super::{
    frames::{Event, FrameReader},
    hpack::Decoder,
    reassembly::{Next, Reassembly},
    stream::Moment,
    streams::{Shared, Streams, Wanted},
};

pub(super) struct Connection<C> {
    pub active_at: Instant,
    client: Direction,
    pod: Direction,
    pub streams: Streams<C>,
}

#[derive(Default)]
struct Direction {
    bytes: Reassembly,
    frames: FrameReader,
    table: Decoder,
}

impl<C: Clone> Connection<C> {
    pub fn new(tuple: Tuple, now: Instant) -> Self {
        Self { active_at: now, client: Direction::default(), pod: Direction::default(), streams: Streams::new(tuple) }
    }

    /// The client's bytes count once the pod has acknowledged them, since anyone can send it bytes that it drops.
    pub fn add(&mut self, record: &Record, data: &[u8], wanted: &Wanted<C>, shared: &mut Shared<C>, now: Instant) {
        self.active_at = now;
        let (seq, seen_at) = (record.sample.seq, Duration::from_nanos(record.seen_at));
        let streams = &mut self.streams;
        match record.sample.kind {
            Kind::HTTP2_CLIENT_DATA => self.client.bytes.add(seq, data, seen_at),
            Kind::HTTP2_ACKNOWLEDGED => self.client.read_up_to(seq, |event, table, seen_at| {
                streams.take_from_client(event, table, wanted, shared, Moment { now, seen_at });
            }),
            Kind::HTTP2_POD_DATA => {
                self.pod.bytes.add(seq, data, seen_at);
                self.pod.read_up_to(seq.wrapping_add(data.len() as u32), |event, table, seen_at| {
                    streams.take_from_pod(event, table, shared, Moment { now, seen_at });
                });
            }
            _ => {}
        }
        if wanted.thresholds.status == 0 {
            // The kernel has stopped sending the pod's bytes, if it ever did.
            self.pod = Direction::default();
        }
    }

    pub fn is_unreadable(&self) -> bool {
        self.client.table.is_behind() || self.pod.table.is_behind()
    }

    /// What it holds besides its streams.
    pub fn memory(&self) -> usize {
        [&self.client, &self.pod].map(|own| own.bytes.memory() + own.frames.memory() + own.table.memory()).iter().sum()
    }
}

impl Direction {
    fn read_up_to(&mut self, seq: u32, mut take: impl FnMut(Event, &mut Decoder, Duration)) {
        while let Some(next) = self.bytes.take_acknowledged(seq) {
            match next {
                Next::Piece(piece) => {
                    let mut input = &piece.bytes[..];
                    while let Some(event) = self.frames.read(&mut input) {
                        take(event, &mut self.table, piece.seen_at);
                    }
                }
                Next::Gap => {
                    self.frames = FrameReader::default();
                    take(Event::Unreadable, &mut self.table, Duration::ZERO);
                }
            }
        }
    }
}
