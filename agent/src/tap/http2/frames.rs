//! Reading frames from pieces of any size, and finding a frame's start on a connection that is under way.

use nodepulse_common::wire::proxy;

use crate::tap::HEAD_MAX;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADER_LEN: usize = 9;

// The types of frames, from RFC 9113.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

// Their flags.
const END_STREAM: u8 = 0x01;
const ACK: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const HAS_PRIORITY: u8 = 0x20;

/// What frames say, as far as it concerns the tap.
pub(super) enum Event<'a> {
    /// A whole header block.
    Headers {
        /// `None` for a push promise, which matters only to the header table.
        stream: Option<u32>,
        /// `None` if it has over [`HEAD_MAX`] bytes.
        block: Option<&'a [u8]>,
        ends_stream: bool,
    },
    /// Some of a frame's data.
    Data {
        stream: u32,
        bytes: &'a [u8],
        ends_stream: bool,
    },
    Reset {
        stream: u32,
    },
    /// The bytes are no frames. The rest of the piece has been skipped.
    Unreadable,
}

#[derive(Default)]
pub(super) struct FrameReader {
    expected: Expected,
    /// A frame's header as far as it has come, and the fields between that and its content.
    prefix: Vec<u8>,
    /// The frame that began the header block, while that is unfinished.
    block_opener: Option<Frame>,
    block: Vec<u8>,
    is_block_oversized: bool,
}

#[derive(Clone, Copy, Default)]
enum Expected {
    /// It is not known where a frame starts.
    #[default]
    Start,
    Prefix,
    Content {
        frame: Frame,
        left: usize,
        padding: usize,
    },
    Skipped(usize),
}

/// A frame's header.
#[derive(Clone, Copy)]
struct Frame {
    len: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl FrameReader {
    /// Takes bytes from the front of a piece until they say something. `None` once all are taken.
    pub fn read<'s, 'i: 's>(&'s mut self, input: &mut &'i [u8]) -> Option<Event<'s>> {
        loop {
            match self.expected {
                Expected::Content { frame, left, padding } if left == 0 || !input.is_empty() => {
                    let bytes = take(input, left);
                    let left = left - bytes.len();
                    self.expected =
                        if left == 0 { Expected::Skipped(padding) } else { Expected::Content { frame, left, padding } };
                    if frame.kind == DATA {
                        let ends_stream = left == 0 && frame.has(END_STREAM);
                        return Some(Event::Data { stream: frame.stream, bytes, ends_stream });
                    }
                    self.extend_block(bytes);
                    if left == 0 && frame.has(END_HEADERS) {
                        return self.end_block();
                    }
                }
                _ if input.is_empty() => return None,
                Expected::Start => match first_frame(input) {
                    Some(offset) => self.expected = Expected::Skipped(offset),
                    None => return Some(self.give_up(input)),
                },
                Expected::Skipped(left) => {
                    let left = left - take(input, left).len();
                    self.expected = if left == 0 { Expected::Prefix } else { Expected::Skipped(left) };
                }
                Expected::Prefix | Expected::Content { .. } => {
                    let frame = self.read_prefix(input)?;
                    if self.begin(frame).is_none() {
                        return Some(self.give_up(input));
                    }
                    if frame.kind == RST_STREAM {
                        return Some(Event::Reset { stream: frame.stream });
                    }
                }
            }
        }
    }

    pub fn memory(&self) -> usize {
        self.block.capacity()
    }

    /// `None` while more bytes are needed.
    fn read_prefix(&mut self, input: &mut &[u8]) -> Option<Frame> {
        self.prefix.extend(take(input, HEADER_LEN.saturating_sub(self.prefix.len())));
        let frame = Frame::parse(&self.prefix)?;
        let len = HEADER_LEN + frame.fields_len();
        self.prefix.extend(take(input, len - self.prefix.len()));
        (self.prefix.len() == len).then_some(frame)
    }

    /// Prepares for the content of the frame whose prefix has been read. `None` if no such frame can come here.
    fn begin(&mut self, frame: Frame) -> Option<()> {
        let padding = if frame.is_padded() { self.prefix[HEADER_LEN].into() } else { 0 };
        self.prefix.clear();
        let continued = (frame.kind == CONTINUATION).then_some(frame.stream);
        if !frame.is_valid() || continued != self.block_opener.map(|opener| opener.stream) {
            return None;
        }
        if let HEADERS | PUSH_PROMISE = frame.kind {
            self.block_opener = Some(frame);
            self.block.clear();
            self.block.shrink_to(1024);
            self.is_block_oversized = false;
        }
        self.expected = match frame.kind {
            DATA | HEADERS | PUSH_PROMISE | CONTINUATION => {
                Expected::Content { frame, left: frame.len.checked_sub(frame.fields_len() + padding)?, padding }
            }
            _ => Expected::Skipped(frame.len),
        };
        Some(())
    }

    fn extend_block(&mut self, bytes: &[u8]) {
        self.is_block_oversized |= self.block.len() + bytes.len() > HEAD_MAX;
        if !self.is_block_oversized {
            self.block.extend(bytes);
        }
    }

    fn end_block(&mut self) -> Option<Event<'_>> {
        let opener = self.block_opener.take()?;
        let stream = (opener.kind == HEADERS).then_some(opener.stream);
        let block = (!self.is_block_oversized).then_some(&self.block[..]);
        Some(Event::Headers { stream, block, ends_stream: opener.has(END_STREAM) })
    }

    fn give_up(&mut self, input: &mut &[u8]) -> Event<'static> {
        *self = Self::default();
        *input = &[];
        Event::Unreadable
    }
}

/// Takes up to `len` bytes from the front.
fn take<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    input.split_off(..len.min(input.len())).unwrap_or_default()
}

/// The offset of the first frame, if a piece starts a connection or starts with frames.
fn first_frame(piece: &[u8]) -> Option<usize> {
    let after_proxy = proxy::header(piece).whole().unwrap_or(0);
    let rest = &piece[after_proxy..];
    if rest.starts_with(&PREFACE[..rest.len().clamp(8, PREFACE.len())]) {
        return Some(after_proxy + PREFACE.len());
    }
    if piece.starts_with(b"HTTP/1.1 101") {
        return Some(piece.windows(4).position(|window| window == b"\r\n\r\n")? + 4);
    }
    // A message's bytes can look like one frame's header, but hardly like a chain of them.
    let first_is_whole = HEADER_LEN + Frame::parse(piece)?.len <= piece.len();
    let mut rest = piece;
    while let Some(frame) = Frame::parse(rest) {
        if !frame.is_usual() {
            return None;
        }
        take(&mut rest, HEADER_LEN + frame.len);
    }
    first_is_whole.then_some(0)
}

impl Frame {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, stream @ ..] = bytes.first_chunk::<HEADER_LEN>()?;
        let len = u32::from_be_bytes([0, high, middle, low]) as usize;
        Some(Self { len, kind, flags, stream: u32::from_be_bytes(stream) & 0x7fff_ffff })
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn is_padded(self) -> bool {
        matches!(self.kind, DATA | HEADERS | PUSH_PROMISE) && self.has(PADDED)
    }

    /// The bytes between its header and its data or header block.
    fn fields_len(self) -> usize {
        let own = match self.kind {
            HEADERS if self.has(HAS_PRIORITY) => 5,
            PUSH_PROMISE => 4,
            _ => 0,
        };
        usize::from(self.is_padded()) + own
    }

    /// Whether its receiver goes on with the connection.
    fn is_valid(self) -> bool {
        match self.kind {
            DATA | HEADERS | PRIORITY | PUSH_PROMISE | CONTINUATION => self.stream != 0,
            RST_STREAM => self.stream != 0 && self.len == 4,
            SETTINGS => self.stream == 0 && self.len.is_multiple_of(6),
            PING => self.stream == 0 && self.len == 8,
            GOAWAY => self.stream == 0 && self.len >= 8,
            WINDOW_UPDATE => self.len == 4,
            // An extension's. A longer one is far more likely to be no frame at all.
            _ => self.len <= 16384,
        }
    }

    /// Whether it is valid, of a known type, and has no flag that its type lacks.
    fn is_usual(self) -> bool {
        let known_flags = match self.kind {
            DATA => END_STREAM | PADDED,
            HEADERS => END_STREAM | END_HEADERS | PADDED | HAS_PRIORITY,
            PUSH_PROMISE => END_HEADERS | PADDED,
            CONTINUATION => END_HEADERS,
            SETTINGS | PING => ACK,
            PRIORITY | RST_STREAM | GOAWAY | WINDOW_UPDATE => 0,
            _ => return false,
        };
        self.is_valid() && self.flags & !known_flags == 0
    }
}
