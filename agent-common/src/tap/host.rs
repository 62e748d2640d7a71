//! What the tap needs from the kernel.

use bytemuck::Pod;

use super::Followed;
use crate::{
    layout::{Destination, Secret, Tuple},
    sample::{Kind, Record, RequestState, Thresholds},
};

/// A packet at a pod's socket. It starts with its IP header, and is never a fragment.
pub trait Packet {
    /// The packet's length in bytes.
    fn size(&self) -> u32;
    /// Gives `None` unless all of the value lies inside the packet.
    fn read<T: Pod>(&self, offset: u32) -> Option<T>;
    /// The same as [`Packet::read`], at an offset that the verifier can tell. A hook may then read in place.
    #[inline(always)]
    fn read_header<T: Pod>(&self, offset: u32) -> Option<T> {
        self.read(offset)
    }
    /// The sequence number that the packet's socket expects next: TCP's `RCV.NXT`. A listener has none, and data on
    /// the handshake's last ACK still arrives at the listener.
    fn next_expected(&self) -> Option<u32>;
}

/// Which of a client's bytes are sent to the agent, and as what.
#[derive(Clone, Copy)]
pub struct Payload {
    pub kind: Kind,
    pub request: u32,
    pub draw: u32,
    /// How many bytes at the segment's start are left out.
    pub skipped: u32,
}

/// The maps and kernel services that the tap uses.
pub trait Host {
    type Packet: Packet;

    /// Nanoseconds of `CLOCK_BOOTTIME`.
    fn now(&self) -> u64;
    /// The key of [`draw`](crate::sample::draw).
    fn secret(&self) -> Secret;
    /// No less than the threshold of any tapped port with this number. `None` only if there is no such port.
    fn highest_threshold(&self, number: u16) -> Option<u64>;
    /// How a pod's port is sampled, if that port is tapped.
    fn thresholds(&self, pod: &Destination) -> Option<Thresholds>;

    /// What was last stored for this connection, unless it has been evicted.
    fn request_state(&self, tuple: &Tuple) -> Option<RequestState>;
    fn store_request_state(&self, tuple: &Tuple, state: RequestState);
    /// What was last stored in this slot, which is below [`Followed::SLOTS`]. It may be of another connection.
    fn followed(&self, slot: u32) -> Option<Followed>;
    fn store_followed(&self, slot: u32, followed: Followed);
    /// What the agent knows the pod to have acknowledged on the connection with this hash, if that is of HTTP/2.
    fn http2_ack(&self, connection: u64) -> Option<u32>;
    fn store_http2_ack(&self, connection: u64, ack: u32);
    fn forget_http2(&self, connection: u64);

    /// Runs [`super::send_request_bytes`]. This and the next three have long loops, which the kernel's verifier must check
    /// once, and not for each way that leads to them.
    fn send_request_bytes(&self, packet: &Self::Packet, payload: Payload) -> Option<()>;
    /// Runs [`super::send_response_bytes`].
    fn send_response_bytes(&self, packet: &Self::Packet, kind: Kind, request: u32) -> Option<()>;
    /// Runs [`super::find_final_response`].
    fn find_final_response(&self, packet: &Self::Packet, payload_at: u32) -> Option<u32>;
    /// Runs [`super::find`].
    fn find(&self, packet: &Self::Packet, from: u32, wanted: [u8; 4]) -> Option<u32>;

    /// Bytes in the ring that the agent has not read.
    fn ring_backlog(&self) -> u64;
    /// Sends a record without data to the agent. Fails when the ring is full.
    fn send(&self, record: &Record) -> Option<()>;
    /// Sends a record, followed by `len` bytes of the packet from `offset`, in an entry with room for `N`. `len` is
    /// from 1 to `N`, which is a power of two. Fails when the ring is full.
    fn send_with_data<const N: usize>(
        &self,
        record: Record,
        packet: &Self::Packet,
        offset: u32,
        len: u32,
    ) -> Option<()>;
    /// Counts a sampled segment that did not reach the agent.
    fn count_loss(&self);
}
