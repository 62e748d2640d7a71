//! The responder on the host, with its frame and its maps in ordinary memory. The fuzz target uses this too.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use bytemuck::{Pod, Zeroable};
use nodepulse_common::{
    cookie::{self, Mac},
    layout::*,
    outcome::{Fate, Outcome},
    respond::{Host, health_port, respond, scan},
    route::ReplyRoute,
    slot::Slot,
    wire::{Frame, Segment, checksum::Sum, destination_port, mss},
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

/// A node on which every port and address is answered, with 64 zero bytes. A test sets the public fields.
pub struct Memory {
    /// Nanoseconds since boot.
    pub now: u64,
    pub lease: Lease,
    pub short_lease_deadline: u64,
    /// The one record that every port has its bits in.
    pub handback: Handback,
    pub is_ring_full: bool,
    /// Whether the stack has a socket for every connection, or for none.
    pub has_socket: bool,
    /// The only entry in the table of destinations. Without one, every address is answered.
    pub destination: Option<Destination>,
    pub reply_route: ReplyRoute,
    pub answer: Answer,
    /// Whether the answer has a new revision each time that it is read.
    pub is_answer_changing: bool,
    /// By slot.
    pub recent_cookies: RefCell<HashMap<u32, u32>>,
    /// What has been sent through the handoff ring.
    pub pieces: RefCell<Vec<(PieceHeader, Vec<u8>)>>,
    pub flows: RefCell<HashMap<Tuple, Flow>>,
    pub slots_deadline: u64,
    pub is_node_port: bool,
    /// The one slot that every connection has.
    slot: RefCell<Slot>,
    proxy_header_at: Cell<Option<u64>>,
    /// By our first sequence number.
    small_mss: RefCell<HashMap<u32, u16>>,
    revision: Cell<u64>,
    livez_answer: Answer,
}

const SECRET: Secret = Secret([1, 2]);

impl Memory {
    /// A node that has just booted, and whose lease never ends.
    pub fn new(port: Port) -> Self {
        let part = Part { len: 64, sum: 0 };
        Self {
            now: 0,
            lease: Lease { deadline: u64::MAX, date: [0; 4] },
            short_lease_deadline: 0,
            handback: Handback::zeroed(),
            is_ring_full: false,
            has_socket: false,
            destination: None,
            reply_route: ReplyRoute::Usable { mss: mss::OURS },
            answer: Answer { port, head: part, whole: part, status: 200, ..Answer::zeroed() },
            is_answer_changing: false,
            recent_cookies: RefCell::default(),
            pieces: RefCell::default(),
            flows: RefCell::default(),
            slots_deadline: u64::MAX,
            is_node_port: false,
            slot: Slot::zeroed().into(),
            proxy_header_at: Cell::default(),
            small_mss: RefCell::default(),
            revision: Cell::default(),
            livez_answer: Answer { port, head: part, whole: part, status: 503, ..Answer::zeroed() },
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

    /// The acknowledgement number that would prove this frame to be the first of a connection accepted at time 0.
    /// Unlike a handshake, this leaves no recent cookie.
    pub fn proof(frame: &[u8]) -> Option<u32> {
        let frame = Bytes(frame.into());
        let segment = Segment::parse(&frame, destination_port(&frame)?)?;
        Some(Mac::new(&SECRET, &segment.tuple, cookie::epoch(0)).cookie(segment.seq))
    }
}

impl Host for Memory {
    fn now(&self) -> u64 {
        self.now
    }

    fn lease(&self) -> Option<&Lease> {
        Some(&self.lease)
    }

    fn secret(&self) -> Option<&Secret> {
        Some(&SECRET)
    }

    fn handback(&self, _: Port) -> Option<&Handback> {
        Some(&self.handback)
    }

    fn short_lease_deadline(&self) -> u64 {
        self.short_lease_deadline
    }

    fn proxy_header_at(&self, _: Port) -> Option<u64> {
        self.proxy_header_at.get()
    }

    fn note_proxy_header(&self, _: Port, now: u64) {
        self.proxy_header_at.set(Some(now));
    }

    fn is_health_port(&self, _: Port) -> bool {
        true
    }

    fn is_destination(&self, destination: &Destination) -> bool {
        self.destination.is_none_or(|only| only == *destination)
    }

    fn is_prober(&self, _: IpVersion, _: Address) -> bool {
        true
    }

    fn answer(&self, _: Port) -> Option<&Answer> {
        Some(&self.answer)
    }

    fn revision(&self, _: &Answer) -> u64 {
        self.revision.replace(self.revision.get() + u64::from(self.is_answer_changing))
    }

    fn reply_route(&self, _: &Segment, _: u64) -> ReplyRoute {
        self.reply_route
    }

    fn small_mss(&self, ours: u32) -> Option<u16> {
        self.small_mss.borrow().get(&ours).copied()
    }

    fn note_small_mss(&self, ours: u32, mss: u16) {
        self.small_mss.borrow_mut().insert(ours, mss);
    }

    fn is_node_port(&self, _: Port) -> bool {
        self.is_node_port
    }

    /// Its status tells it from the other answer.
    fn livez_answer(&self, _: Port) -> Option<&Answer> {
        Some(&self.livez_answer)
    }

    fn note_probe(&self, _: &Tuple, _: u64) {}

    fn recent_cookie(&self, slot: u32) -> Option<u32> {
        self.recent_cookies.borrow().get(&slot).copied()
    }

    fn note_cookie(&self, slot: u32, cookie: u32) {
        self.recent_cookies.borrow_mut().insert(slot, cookie);
    }

    fn with_slot<T>(&self, _: &Tuple, work: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        Some(work(&mut self.slot.borrow_mut()))
    }

    fn slots_deadline(&self) -> u64 {
        self.slots_deadline
    }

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
        self.has_socket
    }

    fn scan(&self, piece: &Piece, len: u32, question: u32, tail: u32) -> Option<u32> {
        scan(piece, len, question, tail)
    }

    fn hand_off(&self, piece: &Piece, len: u32) -> Option<()> {
        if self.is_ring_full {
            return None;
        }
        self.pieces.borrow_mut().push((piece.header, piece.bytes[..len as usize].into()));
        Some(())
    }
}
