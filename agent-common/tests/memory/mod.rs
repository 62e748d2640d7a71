//! The responder on the host, with its frame and its maps in ordinary memory. The fuzz target uses this too.

use std::{cell::RefCell, collections::HashMap};

use bytemuck::{Pod, Zeroable};
use nodepulse_common::{
    cookie::Mac,
    layout::*,
    outcome::{Fate, Outcome},
    respond::{Host, health_port, respond, scan},
    wire::{Frame, Segment, checksum::Sum, destination_port},
};

pub struct Bytes(pub Vec<u8>);

impl Bytes {
    fn span(&self, offset: u32, len: usize) -> Option<&[u8]> {
        self.0.get(offset as usize..)?.get(..len)
    }

    fn put(&mut self, offset: u32, bytes: &[u8]) -> Option<()> {
        self.0.get_mut(offset as usize..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(())
    }
}

impl Frame for Bytes {
    fn size(&self) -> u32 {
        self.0.len() as u32
    }

    fn is_for_us(&self) -> bool {
        true
    }

    fn start<const N: usize>(&self) -> Option<[u16; N]> {
        self.read(0)
    }

    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        self.span(offset, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn read_bytes<const N: usize>(&self, offset: u32, into: &mut [u8; N], len: u32) -> Option<()> {
        assert_ne!(len, 0);
        into[..len as usize].copy_from_slice(self.span(offset, len as usize)?);
        Some(())
    }

    fn resize(&mut self, len: u32) -> Option<()> {
        self.0 = vec![0xaa; len as usize];
        Some(())
    }

    fn write<T: Pod>(&mut self, offset: u32, value: &T) -> Option<()> {
        self.put(offset, bytemuck::bytes_of(value))
    }

    fn write_bytes<const N: usize>(&mut self, offset: u32, from: &[u8; N], len: u32) -> Option<()> {
        self.put(offset, &from[..len as usize])
    }

    fn write_checksum(&mut self, offset: u32, pseudo: Sum, segment: Sum) -> Option<()> {
        self.write(offset, &segment.word(pseudo.fold().into()).finish())
    }
}

/// A node on which every port and address is answered, with 64 zero bytes.
pub struct Memory {
    lease: Lease,
    flows: RefCell<HashMap<Tuple, Flow>>,
    /// What has gone up the ring.
    pub pieces: RefCell<Vec<(PieceHeader, Vec<u8>)>>,
    answer: Answer,
}

const SECRET: Secret = Secret([1, 2]);

impl Memory {
    pub fn new(port: Port) -> Self {
        let part = Part { len: 64, sum: 0 };
        let answer = Answer { port, head: part, whole: part, status: 200, ..Answer::zeroed() };
        Self {
            lease: Lease { deadline: u64::MAX, date: [0; 4] },
            flows: RefCell::default(),
            pieces: RefCell::default(),
            answer,
        }
    }

    /// Handles a frame, and checks what must hold for any frame at all.
    pub fn handle(&self, frame: &[u8]) -> Option<(Outcome, Vec<u8>)> {
        let mut bytes = Bytes(frame.into());
        let outcome = respond(&mut bytes, health_port(&Bytes(frame.into()), self)?, self, &mut Piece::zeroed());
        assert_ne!(outcome, Outcome::Failed);
        assert!(outcome.fate() != Fate::Pass || bytes.0 == frame, "a frame that passes is unchanged");
        Some((outcome, bytes.0))
    }

    /// The acknowledgement number that would prove this frame to be the first of a connection of ours.
    pub fn proof(frame: &[u8]) -> Option<u32> {
        let frame = Bytes(frame.into());
        let segment = Segment::parse(&frame, destination_port(&frame)?)?;
        Some(Mac::new(&SECRET, &segment.tuple, 0).cookie(segment.seq))
    }
}

impl Host for Memory {
    fn now(&self) -> u64 {
        0
    }

    fn lease(&self) -> Option<&Lease> {
        Some(&self.lease)
    }

    fn secret(&self) -> Option<&Secret> {
        Some(&SECRET)
    }

    fn is_health_port(&self, _: Port) -> bool {
        true
    }

    fn is_destination(&self, _: &Destination) -> bool {
        true
    }

    fn is_prober(&self, _: IpVersion, _: Address) -> bool {
        true
    }

    fn answer(&self, _: Port) -> Option<&Answer> {
        Some(&self.answer)
    }

    fn revision(&self, answer: &Answer) -> u64 {
        answer.revision
    }

    fn note_probe(&self, _: &Tuple, _: u64) {}

    fn recent_cookie(&self, _: u32) -> Option<u32> {
        None
    }

    fn note_cookie(&self, _: u32, _: u32) {}

    fn flow(&self, tuple: &Tuple) -> Option<Flow> {
        self.flows.borrow().get(tuple).copied()
    }

    fn remember(&self, tuple: &Tuple, flow: &Flow) {
        self.flows.borrow_mut().insert(*tuple, *flow);
    }

    fn forget(&self, tuple: &Tuple) {
        self.flows.borrow_mut().remove(tuple);
    }

    fn has_socket(&self, _: &Tuple) -> bool {
        false
    }

    fn scan(&self, piece: &Piece, len: u32, question: u32, tail: u32) -> Option<u32> {
        scan(piece, len, question, tail)
    }

    fn hand_off(&self, piece: &Piece, len: u32) -> Option<()> {
        self.pieces.borrow_mut().push((piece.header, piece.bytes[..len as usize].into()));
        Some(())
    }
}
