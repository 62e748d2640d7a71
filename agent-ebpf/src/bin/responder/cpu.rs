//! Each CPU's own memory. It is one record, so that a segment costs one look-up.

#![expect(unsafe_code, reason = "a map value is reached through a raw pointer")]

use aya_ebpf::{macros::map, maps::PerCpuArray};
use nodepulse_common::layout::Piece;

use crate::{recent::Recent, route::NextHop};

#[map(name = "np_scratch")]
static MEMORY: PerCpuArray<Memory> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Memory {
    recent: Recent,
    next_hop: NextHop,
    scratch: Piece,
}

/// The running CPU's memory. Packet programs do not interrupt each other, so it is this run's alone. Each part has one
/// writer, which holds one reference at a time.
#[derive(Clone, Copy)]
pub struct Cpu {
    memory: *mut Memory,
}

impl Cpu {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        MEMORY.get_ptr_mut(0).map(|memory| Self { memory })
    }

    #[inline(always)]
    pub fn recent(self) -> &'static mut Recent {
        // SAFETY: see `Cpu`.
        unsafe { &mut (*self.memory).recent }
    }

    /// Where the reply that is being written goes.
    #[inline(always)]
    pub fn next_hop(self) -> &'static mut NextHop {
        // SAFETY: see `Cpu`.
        unsafe { &mut (*self.memory).next_hop }
    }

    /// A buffer that is too large for the stack.
    #[inline(always)]
    pub fn scratch(self) -> &'static mut Piece {
        // SAFETY: see `Cpu`.
        unsafe { &mut (*self.memory).scratch }
    }

    /// The same buffer, for a global function, to which its writer cannot pass a reference.
    #[inline(always)]
    pub fn scratch_to_read(self) -> &'static Piece {
        // SAFETY: the writer lends the buffer for the call, and helpers have filled it.
        unsafe { &(*self.memory).scratch }
    }
}
