//! As much HTTP as the kernel needs. Whatever this does not recognise is left to hyper.

use crate::layout::SEGMENT_MAX;

/// The longest request line that the kernel answers.
const LINE_MAX: usize = 256;

/// What a request line asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// `GET` or `OPTIONS`, which get the whole response.
    Whole,
    /// `HEAD`, which gets the response without its body.
    Head,
    /// The target holds the word `verbose`. Hyper decides whether that is the query parameter.
    Verbose,
    /// Another method, or not a whole request line.
    Other,
}

/// Up to eight bytes as one number, the last byte lowest, so that they are compared in one instruction.
const fn word(text: &[u8]) -> u64 {
    let mut word = 0;
    let mut at = 0;
    while at < text.len() {
        word = word << 8 | text[at] as u64;
        at += 1;
    }
    word
}

/// Reads the request line at the start of `bytes`.
#[inline(always)]
pub fn line(bytes: &[u8]) -> Line {
    let Some(start) = bytes.first_chunk::<8>() else { return Line::Other };
    let start = u64::from_be_bytes(*start);
    let method = if start >> 24 == const { word(b"GET /") } || start == const { word(b"OPTIONS ") } {
        Line::Whole
    } else if start >> 16 == const { word(b"HEAD /") } {
        Line::Head
    } else {
        return Line::Other;
    };

    // The last eight bytes seen.
    let mut seen = 0_u64;
    for at in 0..LINE_MAX {
        let Some(&byte) = bytes.get(at) else { break };
        if byte == b'\r' || byte == b'\n' {
            // '0' and '1' differ in their last bit.
            return if seen | 1 == const { word(b"HTTP/1.1") } { method } else { Line::Other };
        }
        seen = seen << 8 | u64::from(byte);
        if seen << 8 == const { word(b"verbose\0") } {
            return Line::Verbose;
        }
    }
    Line::Other
}

/// The paths that the node-level port serves.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodePath {
    Healthz,
    Livez,
}

/// The path of a request whose [`line()`] is `Whole` or `Head`, if it is exactly one of the node-level port's.
#[doc(hidden)]
#[inline(always)]
pub fn node_path(bytes: &[u8]) -> Option<NodePath> {
    let target = match bytes {
        [b'G', _, _, _, target @ ..] | [b'H', _, _, _, _, target @ ..] | [_, _, _, _, _, _, _, _, target @ ..] => {
            target
        }
        _ => return None,
    };
    match target {
        [b'/', b'h', b'e', b'a', b'l', b't', b'h', b'z', b' ' | b'?', ..] => Some(NodePath::Healthz),
        [b'/', b'l', b'i', b'v', b'e', b'z', b' ' | b'?', ..] => Some(NodePath::Livez),
        _ => None,
    }
}

/// Whether `bytes` could be the start of a request: its first four are capitals, or a method's closing space.
#[inline(always)]
pub fn could_start(bytes: &[u8]) -> bool {
    (0..4).all(|at| bytes.get(at).is_none_or(|&byte| byte.is_ascii_uppercase() || at == 3 && byte == b' '))
}

/// Whether the last bytes of a stream, newest lowest, are a blank line. Lines may end with a bare LF.
#[inline(always)]
pub fn is_blank_line(tail: u32) -> bool {
    tail & 0xffff == const { word(b"\n\n") as u32 } || tail & 0xff_ffff == const { word(b"\n\r\n") as u32 }
}

/// Looks for the blank line that ends a request's head, in a piece that follows the bytes in `tail`.
/// Gives the new tail if the head goes on, and can be followed: a piece that fills the buffer may have been cut.
#[inline(always)]
pub fn head_continues(mut tail: u32, piece: &[u8]) -> Option<u32> {
    for at in 0..SEGMENT_MAX {
        // The compiler would test for equality alone, from which Linux 6.1 learns no bound.
        let Some(&byte) = piece.get(core::hint::black_box(at)) else { return Some(tail) };
        tail = tail << 8 | u32::from(byte);
        if is_blank_line(tail) {
            break;
        }
    }
    None
}
