//! The kernel's side of nodepulse: what the responder and the tap share. The decisions are in `nodepulse-common`.

#![no_std]

pub mod frame;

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

#[expect(unsafe_code, reason = "the loader finds the licence by its section")]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
