//! Packet access at XDP and at TC.

#![expect(unsafe_code, reason = "packets are reached through raw pointers and kernel helpers")]

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::{
    EbpfContext,
    bindings::__sk_buff,
    helpers::{
        bpf_l4_csum_replace, bpf_skb_change_tail, bpf_skb_load_bytes, bpf_skb_store_bytes, bpf_xdp_adjust_head,
        bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes, bpf_xdp_store_bytes,
    },
    programs::{TcContext, XdpContext},
};
use bytemuck::Pod;
use nodepulse_common::wire::{Frame, checksum::Sum};

#[expect(deprecated, reason = "a former name")]
pub use crate::compat::bounce;
use crate::{bounded, read_in_place};

/// `PACKET_HOST` in `linux/if_packet.h`.
const PACKET_HOST: u32 = 0;
/// XDP has 256 bytes of headroom. To send the frame the kernel needs 40 of them, and virtio_net 12 more.
const HEADROOM: i32 = 200;

/// The packet operations that differ between XDP and TC. [`Frame`] describes most of them.
pub trait Packet {
    /// The start and end of the bytes that can be read directly.
    fn linear(&self) -> (usize, usize);
    fn size(&self) -> u32;
    fn is_for_us(&self) -> bool;
    /// # Safety
    /// `to` is valid for `len` bytes.
    unsafe fn load(&self, offset: u32, to: *mut c_void, len: u32) -> Option<()>;
    /// # Safety
    /// `from` is valid for `len` bytes.
    unsafe fn store(&self, offset: u32, from: *const c_void, len: u32) -> Option<()>;
    fn resize(&self, len: u32) -> Option<()>;
    fn store_checksum(&self, offset: u32, pseudo: Sum, segment: Sum) -> Option<()>;
}

/// A hook's packet as a [`Frame`].
pub struct HookFrame<'a, P>(pub &'a P);

impl<P: Packet> Frame for HookFrame<'_, P> {
    #[inline(always)]
    fn size(&self) -> u32 {
        self.0.size()
    }

    #[inline(always)]
    fn is_for_us(&self) -> bool {
        self.0.is_for_us()
    }

    #[inline(always)]
    fn start<const N: usize>(&self) -> Option<[u16; N]> {
        self.read_header(0)
    }

    #[inline(always)]
    fn read_header<T: Pod>(&self, offset: u32) -> Option<T> {
        let (start, end) = self.0.linear();
        // SAFETY: the bounds are the packet's.
        unsafe { read_in_place(start, end, offset) }.or_else(|| self.read(offset))
    }

    #[inline(always)]
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value` if it succeeds, and any bytes make a valid `Pod`.
        unsafe {
            self.0.load(offset, value.as_mut_ptr().cast(), size_of::<T>() as u32)?;
            Some(value.assume_init())
        }
    }

    #[inline(always)]
    fn read_bytes<const N: usize>(&self, offset: u32, into: &mut [u8; N], len: u32) -> Option<()> {
        // SAFETY: the length is at most `N`.
        unsafe { self.0.load(offset, into.as_mut_ptr().cast(), bounded::<N>(len)) }
    }

    #[inline(always)]
    fn resize(&mut self, len: u32) -> Option<()> {
        self.0.resize(len)
    }

    #[inline(always)]
    fn write<T: Pod>(&mut self, offset: u32, value: &T) -> Option<()> {
        // SAFETY: a `Pod` has no padding, so all of its bytes can be read.
        unsafe { self.0.store(offset, core::ptr::from_ref(value).cast(), size_of::<T>() as u32) }
    }

    #[inline(always)]
    fn write_bytes<const N: usize>(&mut self, offset: u32, from: &[u8; N], len: u32) -> Option<()> {
        // SAFETY: the length is at most `N`.
        unsafe { self.0.store(offset, from.as_ptr().cast(), bounded::<N>(len)) }
    }

    #[inline(always)]
    fn write_checksum(&mut self, offset: u32, pseudo: Sum, segment: Sum) -> Option<()> {
        self.0.store_checksum(offset, pseudo, segment)
    }
}

/// Turns the return value of a BPF helper into an `Option`.
#[inline(always)]
fn succeeded(result: i64) -> Option<()> {
    (result == 0).then_some(())
}

impl Packet for XdpContext {
    #[inline(always)]
    fn linear(&self) -> (usize, usize) {
        (self.data(), self.data_end())
    }

    #[inline(always)]
    fn size(&self) -> u32 {
        // SAFETY: the context is the program's own.
        unsafe { bpf_xdp_get_buff_len(self.ctx) as u32 }
    }

    /// XDP runs before the kernel has looked at the destination MAC.
    #[inline(always)]
    fn is_for_us(&self) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn load(&self, offset: u32, to: *mut c_void, len: u32) -> Option<()> {
        // SAFETY: the caller guarantees that the buffer is valid, and the helper checks the packet's bounds.
        succeeded(unsafe { bpf_xdp_load_bytes(self.ctx, offset, to, len) })
    }

    #[inline(always)]
    unsafe fn store(&self, offset: u32, from: *const c_void, len: u32) -> Option<()> {
        // SAFETY: as in `load`. The helper only reads the buffer.
        succeeded(unsafe { bpf_xdp_store_bytes(self.ctx, offset, from.cast_mut(), len) })
    }

    /// A small frame may have too little room behind it, as on veth, so the room in front is used too.
    #[inline(always)]
    fn resize(&self, len: u32) -> Option<()> {
        let growth = len as i32 - self.size() as i32;
        // SAFETY: the context is the program's own, and no pointer into the packet is held.
        unsafe {
            if bpf_xdp_adjust_tail(self.ctx, growth) == 0 {
                return Some(());
            }
            succeeded(bpf_xdp_adjust_head(self.ctx, -HEADROOM))?;
            if bpf_xdp_adjust_tail(self.ctx, growth - HEADROOM) == 0 {
                return Some(());
            }
            bpf_xdp_adjust_head(self.ctx, HEADROOM);
        }
        None
    }

    #[inline(always)]
    fn store_checksum(&self, offset: u32, pseudo: Sum, segment: Sum) -> Option<()> {
        HookFrame(self).write(offset, &segment.word(pseudo.fold().into()).finish())
    }
}

#[inline(always)]
fn skb(context: &TcContext) -> *mut __sk_buff {
    context.as_ptr().cast()
}

impl Packet for TcContext {
    #[inline(always)]
    fn linear(&self) -> (usize, usize) {
        (self.data(), self.data_end())
    }

    #[inline(always)]
    fn size(&self) -> u32 {
        self.len()
    }

    #[inline(always)]
    fn is_for_us(&self) -> bool {
        // SAFETY: the context is the program's own.
        unsafe { (*skb(self)).pkt_type == PACKET_HOST }
    }

    #[inline(always)]
    unsafe fn load(&self, offset: u32, to: *mut c_void, len: u32) -> Option<()> {
        // SAFETY: the caller guarantees that the buffer is valid, and the helper checks the packet's bounds.
        succeeded(unsafe { bpf_skb_load_bytes(self.as_ptr(), offset, to, len) })
    }

    #[inline(always)]
    unsafe fn store(&self, offset: u32, from: *const c_void, len: u32) -> Option<()> {
        // SAFETY: as in `load`.
        succeeded(unsafe { bpf_skb_store_bytes(skb(self), offset, from, len, 0) })
    }

    #[inline(always)]
    fn resize(&self, len: u32) -> Option<()> {
        if len == self.len() {
            return Some(());
        }
        // SAFETY: the context is the program's own, and no pointer into the packet is held.
        succeeded(unsafe { bpf_skb_change_tail(skb(self), len, 0) })
    }

    /// A packet from veth, virtio or GRO stays marked for offload, and then the field is right as it is. The helper knows
    /// the mark, and changes the field of any other packet only. It takes the field for a checksum, that is for minus
    /// the pseudo-header's sum, so that sum is added twice.
    #[inline(always)]
    fn store_checksum(&self, offset: u32, pseudo: Sum, segment: Sum) -> Option<()> {
        let missing = segment.word(2 * u32::from(pseudo.fold())).fold();
        // SAFETY: the context is the program's own, and the helper checks the packet's bounds.
        succeeded(unsafe { bpf_l4_csum_replace(skb(self), offset, 0, missing.into(), 0) })
    }
}

/// Sends the packet back out of the interface that it came in on.
#[inline(always)]
pub fn redirect_to_sender(context: &TcContext) -> i32 {
    // SAFETY: the context is the program's own.
    unsafe { aya_ebpf::helpers::bpf_redirect((*skb(context)).ifindex, 0) as i32 }
}
