//! The maximum segment size: how much data a peer takes in one segment.

/// The MSS of a peer that announces none.
pub const DEFAULT: u16 = 536;
/// The largest MSS that we announce, which fits the smallest IPv6 link.
pub const OURS: u16 = 1220;
/// The smallest MSS that Linux lets a socket be given.
pub const MIN: u16 = 88;

/// Bytes of options in the longest TCP header.
const OPTIONS_MAX: usize = 40;
// The kinds of TCP option.
const END: u8 = 0;
const NO_OPERATION: u8 = 1;
const MSS: u8 = 2;

/// The MSS among a SYN's options. Zero counts as none, as it does for Linux.
#[inline(always)]
pub fn in_options(options: &[u8]) -> Option<u16> {
    // Bytes left of the option that is being skipped. Going byte by byte keeps every offset known to the verifier.
    let mut skip = 0;
    for at in 0..OPTIONS_MAX {
        let &[kind, len, high, low] = options.get(core::hint::black_box(at)..)?.first_chunk()?;
        if core::hint::black_box(skip) > 0 {
            skip -= 1;
            continue;
        }
        match (kind, len) {
            (NO_OPERATION, _) => {}
            (END, _) | (_, 0 | 1) => break,
            (MSS, 4) => return Some(u16::from_be_bytes([high, low])).filter(|mss| *mss != 0),
            _ => skip = len - 1,
        }
    }
    None
}

/// The MSS that four bytes of options announce, as they lie in memory, if they are that option.
#[inline(always)]
pub(crate) fn in_option(option: u32) -> Option<u16> {
    let [MSS, 4, high, low] = option.to_ne_bytes() else { return None };
    Some(u16::from_be_bytes([high, low])).filter(|mss| *mss != 0)
}

/// The option that announces `mss`, as it lies in memory.
#[inline(always)]
pub(super) fn option(mss: u16) -> u32 {
    let [high, low] = mss.to_be_bytes();
    u32::from_ne_bytes([MSS, 4, high, low])
}
