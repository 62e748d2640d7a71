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

    /// The same as [`Frame::read`], at an offset that the verifier can tell. A hook may then read in place.
    #[doc(hidden)]
    #[inline(always)]
    fn read_header<T: Pod>(&self, offset: u32) -> Option<T> {
        self.read(offset)
    }

    /// Reads from 1 to `N` bytes. `N` is a power of two.
    fn read_bytes<const N: usize>(&self, offset: u32, into: &mut [u8; N], len: u32) -> Option<()>;

    /// Changes the length, after which the contents are unspecified. A failure leaves the frame as it was.
    fn resize(&mut self, len: u32) -> Option<()>;

    fn write<T: Pod>(&mut self, offset: u32, value: &T) -> Option<()>;

    /// Writes from 1 to `N` bytes. `N` is a power of two.
    fn write_bytes<const N: usize>(&mut self, offset: u32, from: &[u8; N], len: u32) -> Option<()>;

    /// Completes a TCP checksum. Its field holds the pseudo-header's sum, which is all that a frame must carry if it is
    /// marked for checksum offload. `segment` is the sum of the rest, without that field.
    fn write_checksum(&mut self, offset: u32, pseudo: Sum, segment: Sum) -> Option<()>;
}
