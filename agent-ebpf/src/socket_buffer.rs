//! Packet access at a `cgroup_skb` hook.

#![expect(unsafe_code, reason = "packets and sockets are reached through raw pointers")]

use core::ptr::NonNull;

use aya_ebpf::{
    EbpfContext,
    bindings::{__sk_buff, BPF_TCP_LISTEN},
    helpers::{bpf_sk_fullsock, bpf_tcp_sock},
    programs::SkBuffContext,
};
use bytemuck::Pod;
use nodepulse_common::tap::Packet;

use crate::read_in_place;

/// What a program returns so that the packet goes on.
pub const LET_THROUGH: i32 = 1;

/// The hook's `sk_buff` as a [`Packet`].
pub struct SocketBuffer {
    pub context: SkBuffContext,
}

impl SocketBuffer {
    #[inline(always)]
    pub fn new(skb: *mut __sk_buff) -> Self {
        Self { context: SkBuffContext::new(skb) }
    }

    #[inline(always)]
    pub fn raw(&self) -> *mut __sk_buff {
        self.context.as_ptr().cast()
    }
}

impl Packet for SocketBuffer {
    #[inline(always)]
    fn size(&self) -> u32 {
        self.context.len()
    }

    #[inline(always)]
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        self.context.load(offset as usize).ok()
    }

    #[inline(always)]
    fn read_header<T: Pod>(&self, offset: u32) -> Option<T> {
        let skb = self.raw();
        // SAFETY: the context is the program's own, and the bounds are its packet's.
        unsafe { read_in_place((*skb).data as usize, (*skb).data_end as usize, offset) }.or_else(|| self.read(offset))
    }

    #[inline(always)]
    fn next_expected(&self) -> Option<u32> {
        // SAFETY: the context is the program's own, and each pointer is checked before it is used.
        unsafe {
            let socket = NonNull::new((*self.raw()).__bindgen_anon_2.sk)?;
            let socket = NonNull::new(bpf_sk_fullsock(socket.as_ptr()))?;
            if socket.as_ref().state == BPF_TCP_LISTEN {
                return None;
            }
            bpf_tcp_sock(socket.as_ptr()).as_ref().map(|tcp| tcp.rcv_nxt)
        }
    }
}
