//! The loops over a segment's bytes, behind one door.
//!
//! Each way out of a loop tells the verifier something else, and Linux 6.1 would walk the rest of the program once
//! for each. So the kernel runs them in a function that is verified on its own, and that can take and give only
//! numbers.

use super::Host;
use crate::{
    layout::Piece,
    wire::{
        mss, proxy,
        request::{self, Line},
    },
};

const PROXY_HEADER: u32 = 0;
const LINE: u32 = 1;
const HEAD: u32 = 2;
const MSS: u32 = 3;

/// What [`Host::scan`] must give.
#[inline(always)]
pub fn scan(piece: &Piece, len: u32, question: u32, tail: u32) -> Option<u32> {
    let bytes = piece.bytes.get(..len as usize)?;
    match question {
        PROXY_HEADER => proxy::header(bytes).whole().map(|len| len as u32),
        LINE => Some(request::line(bytes) as u32),
        MSS => mss::among(bytes).map(u32::from),
        _ => request::head_continues(tail, bytes),
    }
}

/// The length of a whole PROXY header at the start of the piece.
#[inline(always)]
pub(super) fn proxy_header(host: &impl Host, piece: &Piece, len: u32) -> Option<u32> {
    host.scan(piece, len, PROXY_HEADER, 0)
}

/// The MSS among the TCP options that the piece holds.
#[inline(always)]
pub(super) fn mss(host: &impl Host, piece: &Piece, len: u32) -> Option<u16> {
    host.scan(piece, len, MSS, 0).map(|mss| mss as u16)
}

#[inline(always)]
pub(super) fn line(host: &impl Host, piece: &Piece, len: u32) -> Line {
    match host.scan(piece, len, LINE, 0) {
        Some(number) if number == Line::Whole as u32 => Line::Whole,
        Some(number) if number == Line::Head as u32 => Line::Head,
        Some(number) if number == Line::Verbose as u32 => Line::Verbose,
        _ => Line::Other,
    }
}

#[inline(always)]
pub(super) fn head_continues(host: &impl Host, piece: &Piece, len: u32, tail: u32) -> Option<u32> {
    host.scan(piece, len, HEAD, tail)
}
