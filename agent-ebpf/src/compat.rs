//! Former names of public items.

use aya_ebpf::programs::TcContext;

#[deprecated(note = "renamed to `redirect_to_sender`")]
#[inline(always)]
pub fn bounce(context: &TcContext) -> i32 {
    crate::frame::redirect_to_sender(context)
}
