//! Reading the ring buffers that the programs write.

use std::{io, os::fd::AsRawFd};

use aya::maps::{MapData, RingBuf};
use tokio::io::{Interest, unix::AsyncFd};

/// Records read before other tasks get a turn.
const BATCH: usize = 64;

/// The reading end of a BPF ring buffer.
pub struct Ring {
    buffer: AsyncFd<RingBuf<MapData>>,
}

impl Ring {
    pub(super) fn new(ring: RingBuf<MapData>) -> io::Result<Self> {
        Ok(Self { buffer: readable(ring)? })
    }

    /// Waits until there may be records, and gives some to `take`, each as a header and the bytes after it.
    /// Says whether that was all of them. Cancelling loses none.
    pub async fn read<H: bytemuck::Pod>(&mut self, mut take: impl FnMut(H, &[u8])) -> io::Result<bool> {
        tokio::task::yield_now().await;
        let mut ready = self.buffer.readable_mut().await?;
        for _ in 0..BATCH {
            let Some(record) = ready.get_inner_mut().next() else {
                ready.clear_ready();
                return Ok(true);
            };
            if let Some((header, bytes)) = record.split_at_checked(size_of::<H>()) {
                take(bytemuck::pod_read_unaligned(header), bytes);
            }
        }
        Ok(false)
    }
}

/// Lets tokio wait on one of aya's rings.
#[expect(unsafe_code, reason = "tokio cannot tell that a type owns its descriptor")]
pub(super) fn readable<T: AsRawFd>(ring: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: each of aya's rings owns its map's descriptor, and keeps it open and unchanged until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?)
}
