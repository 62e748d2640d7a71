//! The loops over a segment's bytes, all reached through one function.
//!
//! Each exit from a loop tells the verifier something else, and older kernels would walk the rest of the program
//! once for each. So the kernel runs them in a function that is verified on its own, and that can take and give only
//! numbers.

use super::Host;
use crate::{
    layout::Piece,
    wire::{
        mss, proxy,
        request::{self, Line, NodePath},
    },
};

/// What [`scan`] can be asked. Only its number crosses into the kernel's function.
#[derive(Clone, Copy)]
enum Question {
    ProxyHeader = 0,
    RequestLine = 1,
    HeadContinues = 2,
    Mss = 3,
    NodePath = 4,
}

impl Question {
    #[inline(always)]
    fn from_number(number: u32) -> Self {
        match number {
            0 => Self::ProxyHeader,
            1 => Self::RequestLine,
            3 => Self::Mss,
            4 => Self::NodePath,
            _ => Self::HeadContinues,
        }
    }
}

/// Answers a question about the first `len` bytes of a piece. [`Host::scan`] must pass its arguments on to this.
#[inline(always)]
pub fn scan(piece: &Piece, len: u32, question: u32, tail: u32) -> Option<u32> {
    let bytes = piece.bytes.get(..len as usize)?;
    match Question::from_number(question) {
        Question::ProxyHeader => proxy::header(bytes).whole().map(|len| len as u32),
        Question::RequestLine => Some(request::line(bytes) as u32),
        Question::Mss => mss::in_options(bytes).map(u32::from),
        Question::NodePath => request::node_path(bytes).map(|path| path as u32),
        Question::HeadContinues => request::head_continues(tail, bytes),
    }
}

/// The length of a whole PROXY header at the start of the piece.
#[inline(always)]
pub(super) fn proxy_header(host: &impl Host, piece: &Piece, len: u32) -> Option<u32> {
    host.scan(piece, len, Question::ProxyHeader as u32, 0)
}

/// The MSS among the TCP options that the piece holds.
#[inline(always)]
pub(super) fn mss(host: &impl Host, piece: &Piece, len: u32) -> Option<u16> {
    host.scan(piece, len, Question::Mss as u32, 0).map(|mss| mss as u16)
}

/// What the request line at the start of the piece asks for.
#[inline(always)]
pub(super) fn line(host: &impl Host, piece: &Piece, len: u32) -> Line {
    match host.scan(piece, len, Question::RequestLine as u32, 0) {
        Some(number) if number == Line::Whole as u32 => Line::Whole,
        Some(number) if number == Line::Head as u32 => Line::Head,
        Some(number) if number == Line::Verbose as u32 => Line::Verbose,
        _ => Line::Other,
    }
}

/// Which of the node-level port's paths the request at the start of the piece asks for.
#[inline(always)]
pub(super) fn node_path(host: &impl Host, piece: &Piece, len: u32) -> Option<NodePath> {
    let number = host.scan(piece, len, Question::NodePath as u32, 0)?;
    Some(if number == NodePath::Livez as u32 { NodePath::Livez } else { NodePath::Healthz })
}

/// The new tail, if the request's head goes on after the piece. See [`request::head_continues`].
#[inline(always)]
pub(super) fn head_continues(host: &impl Host, piece: &Piece, len: u32, tail: u32) -> Option<u32> {
    host.scan(piece, len, Question::HeadContinues as u32, tail)
}
