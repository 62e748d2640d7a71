//! Access to the frame that the responder reads and rewrites.

use bytemuck::Pod;

use super::checksum::Sum;

/// An Ethernet frame, as a hook lets us reach it. Whatever lies outside the frame gives `None`.
pub trait Frame {
    /// The frame's length in bytes.
    fn size(&self) -> u32;

    /// Whether the frame was sent to this host, as far as the hook can tell.
    fn is_for_us(&self) -> bool;

    /// The first `N` pairs of bytes, as they lie in memory. Every packet pays for this, so it must be cheap.
    fn start<const N: usize>(&self) -> Option<[u16; N]>;

    fn read<T: Pod>(&self, offset: u32) -> Option<T>;

    /// Reads from 1 to `N` bytes. `N` is a power of two.
    fn read_bytes<const N: usize>(&self, offset: u32, into: &mut [u8; N], len: u32) -> Option<()>;

    /// Changes the length, after which the contents are unspecified. A failure leaves the frame as it was.
    fn resize(&mut self, len: u32) -> Option<()>;

    fn write<T: Pod>(&mut self, offset: u32, value: &T) -> Option<()>;

    /// Writes from 1 to `N` bytes. `N` is a power of two.
    fn write_bytes<const N: usize>(&mut self, offset: u32, from: &[u8; N], len: u32) -> Option<()>;

    /// Fills in a zeroed TCP checksum. The pseudo-header's sum is given separately because a frame that is marked for
    /// checksum offload must carry that alone.
    fn write_checksum(&mut self, offset: u32, pseudo: Sum, segment: Sum) -> Option<()>;
}
