//! The tap on the host, with its packet and its maps in ordinary memory. The fuzz target uses this too.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use bytemuck::Pod;
use nodepulse_common::{
    layout::{Destination, Secret, Tuple},
    sample::{Kind, RING_BYTES, Record, RequestState, Thresholds},
    tap::{self, Followed, Host, Packet, Payload},
};

/// The only port that is tapped, at any address.
pub const POD_PORT: u16 = 8080;
/// The threshold that samples every request.
pub const EVERY_REQUEST: u64 = 1 << 32;

pub struct SocketBuffer {
    pub bytes: Vec<u8>,
    pub next_expected: Option<u32>,
}

impl SocketBuffer {
    fn span(&self, offset: u32, len: usize) -> Option<&[u8]> {
        self.bytes.get(offset as usize..)?.get(..len)
    }
}

impl Packet for SocketBuffer {
    fn size(&self) -> u32 {
        self.bytes.len() as u32
    }

    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        self.span(offset, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn next_expected(&self) -> Option<u32> {
        self.next_expected
    }
}

/// What the agent reads from the ring.
#[derive(Debug)]
pub struct Entry {
    pub record: Record,
    pub data: Vec<u8>,
}

/// A node with a tapped pod. A test sets the public fields.
#[derive(Default)]
pub struct TapMemory {
    pub now: u64,
    pub threshold: u64,
    /// For statuses too.
    pub response_threshold: u64,
    /// Bytes in the ring besides the entries of the packet that is being handled.
    pub backlog: u64,
    pub losses: Cell<u64>,
    entries: RefCell<Vec<Entry>>,
    entries_len: Cell<u64>,
    clock_was_read: Cell<bool>,
    states: RefCell<HashMap<Tuple, RequestState>>,
    followed: RefCell<HashMap<u32, Followed>>,
    http2_acks: RefCell<HashMap<u64, u32>>,
}

impl TapMemory {
    pub fn new(threshold: u64) -> Self {
        Self { threshold, ..Self::default() }
    }

    /// The entries that a packet to the pod adds to the ring.
    pub fn ingress(&self, packet: &SocketBuffer) -> Vec<Entry> {
        self.entries_of(|| tap::ingress(packet, self))
    }

    /// The entries that a packet from the pod adds to the ring.
    pub fn egress(&self, bytes: Vec<u8>) -> Vec<Entry> {
        self.entries_of(|| tap::egress(&SocketBuffer { bytes, next_expected: None }, self))
    }

    /// Runs a hook, and checks what must hold for any packet at all.
    fn entries_of(&self, hook: impl FnOnce()) -> Vec<Entry> {
        let losses = self.losses.get();
        hook();
        let entries = self.entries.take();
        self.entries_len.set(0);
        let was_sampled = !entries.is_empty() || self.losses.get() != losses;
        assert!(!self.clock_was_read.take() || was_sampled, "only a sampled segment reads the clock");
        for Entry { record, data } in &entries {
            assert!(u64::from(record.sample.draw) < self.threshold);
            assert_eq!(usize::from(record.sample.len), data.len());
            let kind = record.sample.kind;
            let is_from_client =
                matches!(kind, Kind::DATA | Kind::SYN_DATA | Kind::LATE_DATA | Kind::HTTP2_CLIENT_DATA);
            let is_from_pod = matches!(kind, Kind::RESPONSE_DATA | Kind::HTTP2_POD_DATA);
            assert_eq!(is_from_client || is_from_pod, !data.is_empty());
            assert!(!is_from_pod || self.response_threshold > 0, "no response is read unasked");
            assert!(kind == Kind::RESPONSE || (record.status, record.sequel) == ([0; 3], 0));
            assert_eq!(record.seen_at, self.now);
        }
        entries
    }

    fn push(&self, entry: Entry, room_for_data: usize) -> Option<()> {
        let len = (size_of::<Record>() + room_for_data) as u64;
        if self.ring_backlog() + len > u64::from(RING_BYTES) {
            return None;
        }
        self.entries_len.set(self.entries_len.get() + len);
        self.entries.borrow_mut().push(entry);
        Some(())
    }
}

impl Host for TapMemory {
    type Packet = SocketBuffer;

    fn now(&self) -> u64 {
        self.clock_was_read.set(true);
        self.now
    }

    fn secret(&self) -> Secret {
        Secret([1, 2])
    }

    /// As if another pod were tapped in full.
    fn highest_threshold(&self, _: u16) -> Option<u64> {
        Some(1 << 32)
    }

    fn thresholds(&self, pod: &Destination) -> Option<Thresholds> {
        let response = self.response_threshold;
        (pod.port.number == POD_PORT).then_some(Thresholds { request: self.threshold, response, status: response })
    }

    fn followed(&self, slot: u32) -> Option<Followed> {
        self.followed.borrow().get(&slot).copied()
    }

    fn store_followed(&self, slot: u32, followed: Followed) {
        self.followed.borrow_mut().insert(slot, followed);
    }

    fn request_state(&self, tuple: &Tuple) -> Option<RequestState> {
        self.states.borrow().get(tuple).copied()
    }

    fn store_request_state(&self, tuple: &Tuple, state: RequestState) {
        self.states.borrow_mut().insert(*tuple, state);
    }

    fn http2_ack(&self, connection: u64) -> Option<u32> {
        self.http2_acks.borrow().get(&connection).copied()
    }

    fn store_http2_ack(&self, connection: u64, ack: u32) {
        self.http2_acks.borrow_mut().insert(connection, ack);
    }

    fn forget_http2(&self, connection: u64) {
        self.http2_acks.borrow_mut().remove(&connection);
    }

    fn send_request_bytes(&self, packet: &SocketBuffer, payload: Payload) -> Option<()> {
        tap::send_request_bytes(packet, self, payload)
    }

    fn send_response_bytes(&self, packet: &SocketBuffer, kind: Kind, request: u32) -> Option<()> {
        tap::send_response_bytes(packet, self, kind, request)
    }

    fn find_final_response(&self, packet: &SocketBuffer, payload_at: u32) -> Option<u32> {
        tap::find_final_response(packet, payload_at)
    }

    fn find(&self, packet: &SocketBuffer, from: u32, wanted: [u8; 4]) -> Option<u32> {
        tap::find(packet, from, wanted)
    }

    fn ring_backlog(&self) -> u64 {
        self.backlog + self.entries_len.get()
    }

    fn send(&self, record: &Record) -> Option<()> {
        self.push(Entry { record: *record, data: Vec::new() }, 0)
    }

    fn send_with_data<const N: usize>(
        &self,
        record: Record,
        packet: &SocketBuffer,
        offset: u32,
        len: u32,
    ) -> Option<()> {
        assert!(N.is_power_of_two() && (1..=N).contains(&(len as usize)));
        let data = packet.span(offset, len as usize).expect("the data lies inside the packet").into();
        self.push(Entry { record, data }, N)
    }

    fn count_loss(&self) {
        self.losses.set(self.losses.get() + 1);
    }
}

/// A client's segment with the flag ACK. Like every packet of over 64 KiB, it has no length in its IPv4 header.
pub fn to_pod(seq: u32, ack: u32, payload: &[u8]) -> Vec<u8> {
    segment([CLIENT, POD], seq, ack, payload)
}

/// The pod's segment on the connection of [`to_pod`].
pub fn from_pod(seq: u32, ack: u32, payload: &[u8]) -> Vec<u8> {
    segment([POD, CLIENT], seq, ack, payload)
}

struct End {
    address: [u8; 4],
    port: u16,
}

const CLIENT: End = End { address: [10, 0, 0, 1], port: 40000 };
const POD: End = End { address: [10, 0, 0, 2], port: POD_PORT };

fn segment([from, to]: [End; 2], seq: u32, ack: u32, payload: &[u8]) -> Vec<u8> {
    [
        &[0x45, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0][..],
        &from.address,
        &to.address,
        &from.port.to_be_bytes(),
        &to.port.to_be_bytes(),
        &seq.to_be_bytes(),
        &ack.to_be_bytes(),
        &[0x50, 0x10, 0xff, 0xff, 0, 0, 0, 0],
        payload,
    ]
    .concat()
}
