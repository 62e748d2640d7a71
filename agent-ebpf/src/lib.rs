//! The kernel's side of nodepulse: what its programs share. The decisions are in `nodepulse-common`.

#![no_std]

pub mod frame;
#[doc(hidden)]
pub mod socket_buffer;

mod compat;

/// The verifier refuses any program that can reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// Gives `len`, which must be from 1 to the power of two `N`, in a form whose bounds the verifier can see.
///
/// A comparison would not do: the compiler drops one that it can prove, and Linux 6.1 does not carry a bound from
/// one copy of a value to another.
#[inline(always)]
pub fn bounded<const N: usize>(len: u32) -> u32 {
    const { assert!(N.is_power_of_two()) };
    (core::hint::black_box(len.wrapping_sub(1)) & (N as u32 - 1)) + 1
}

/// Reads a header from the part of a packet that a program can reach directly. `None` if it lies beyond that part, where
/// some drivers leave even the headers. The verifier must be able to tell the `offset`.
///
/// # Safety
/// `start` and `end` are the bounds of that part.
#[expect(unsafe_code, reason = "a packet is reached through a raw pointer")]
#[inline(always)]
unsafe fn read_in_place<T: bytemuck::Pod>(start: usize, end: usize, offset: u32) -> Option<T> {
    let at = start + offset as usize;
    if at + size_of::<T>() > end {
        core::hint::cold_path();
        return None;
    }
    // SAFETY: the bytes lie inside the packet, and any bytes make a valid `Pod`. On amd64 and arm64 a program may load
    // from a packet at any alignment, while `read_unaligned` would go byte by byte. Only the fields in use are loaded.
    Some(unsafe { *(at as *const T) })
}

#[expect(unsafe_code, reason = "the loader finds the licence by its section")]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
