//! What the tap needs from the kernel.

use bytemuck::Pod;

use crate::{
    layout::{Destination, Secret, Tuple},
    sample::{Record, RequestState},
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

/// The maps and kernel services that the tap uses.
pub trait Host {
    type Packet: Packet;

    /// Nanoseconds of `CLOCK_BOOTTIME`.
    fn now(&self) -> u64;
    /// The key of [`draw`](crate::sample::draw).
    fn secret(&self) -> Secret;
    /// No less than the threshold of any tapped port with this number. `None` only if there is no such port.
    fn highest_threshold(&self, number: u16) -> Option<u64>;
    /// The sampling threshold of a pod's port, if that port is tapped.
    fn threshold(&self, pod: &Destination) -> Option<u64>;

    /// What was last stored for this connection, unless it has been evicted.
    fn request_state(&self, tuple: &Tuple) -> Option<RequestState>;
    fn store_request_state(&self, tuple: &Tuple, state: RequestState);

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
