//! Reading an HTTP/1 response from pieces of any size. The tap does so for production's, and the mirror for a shadow's.

use std::fmt;

use httparse::Status;

use super::{HEAD_MAX, HEADERS_MAX, grpc};

/// The largest body that is kept, before and after its content encoding is undone.
pub const BODY_MAX: usize = 1 << 20;
pub(super) const EVENT_STREAM: &str = "text/event-stream";

/// How a response says that its request went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseStatus {
    Http(u16),
    /// A `grpc-status`. HTTP's own is 200 for a call that fails too.
    Grpc(u8),
}

impl ResponseStatus {
    /// The HTTP status that it is, or that means the same.
    pub(crate) fn as_http(self) -> u16 {
        match self {
            Self::Http(status) => status,
            Self::Grpc(code) => grpc::describe(code).1,
        }
    }
}

impl fmt::Display for ResponseStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Http(status) => status.fmt(f),
            Self::Grpc(code) => grpc::describe(code).0.fmt(f),
        }
    }
}

/// Why a response's body is not to be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyError {
    /// It is an event stream, or has not ended in time.
    Stream,
    TooLarge,
    /// The tap has not seen all of it.
    LostSegment,
    /// The connection ended before it did.
    CutShort,
    Malformed,
    /// The tap holds too many bytes, or too many responses.
    MemoryFull,
    /// Its headers refer to entries of an HTTP/2 header table that the tap has not seen.
    UnknownHeaders,
}

/// What is used of a final response's head.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResponseHead {
    pub status: u16,
    /// Whether the connection can take another request after the body.
    pub keeps_alive: bool,
    /// The content type in lower case, without its parameters.
    pub media_type: String,
    /// The content encodings in lower case, with commas. Of gRPC, that of its messages.
    pub encodings: String,
}

/// A whole response. Its body is without chunks' framing, and still has its content encoding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapturedResponse {
    pub head: ResponseHead,
    pub body: Vec<u8>,
}

/// Reads past any 1xx responses, and to the end of the final one.
#[derive(Clone)]
pub struct ResponseReader {
    answers_head: bool,
    expected: Expected,
    /// The head, or the line of chunks' framing, that is unfinished.
    text: Vec<u8>,
    /// How many more bytes the heads may take.
    room_for_heads: usize,
    head: Option<ResponseHead>,
    /// `None` if the body is thrown away.
    body: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Head,
    Body(u64),
    BodyUntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    Nothing,
}

impl ResponseReader {
    /// `answers_head` is for the response to a `HEAD`, which has no body whatever its headers say.
    pub fn new(answers_head: bool) -> Self {
        let body = Some(Vec::new());
        Self { answers_head, expected: Expected::Head, text: Vec::new(), room_for_heads: HEAD_MAX, head: None, body }
    }

    pub fn head(&self) -> Option<&ResponseHead> {
        self.head.as_ref()
    }

    pub fn is_complete(&self) -> bool {
        self.expected == Expected::Nothing
    }

    /// From now on the body is only read for its end.
    pub fn discard_body(&mut self) {
        self.body = None;
    }

    /// Takes bytes from the front of `input`, and stops at the end of the head or of the response.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<(), BodyError> {
        if self.body.is_some() && self.head.is_some() {
            self.check_body_can_be_kept()?;
        }
        let had_head = self.head.is_some();
        while !input.is_empty() && self.head.is_some() == had_head {
            self.expected = match self.expected {
                Expected::Nothing => break,
                Expected::Body(0) | Expected::Chunk(0) => return Err(BodyError::Malformed),
                Expected::Body(left) => self.read_data(input, left)?.map_or(Expected::Nothing, Expected::Body),
                Expected::Chunk(left) => self.read_data(input, left)?.map_or(Expected::ChunkEnd, Expected::Chunk),
                Expected::BodyUntilClose => self.read_data(input, u64::MAX).map(|_| Expected::BodyUntilClose)?,
                Expected::Head | Expected::ChunkSize | Expected::ChunkEnd | Expected::Trailer => {
                    self.read_line(input)?
                }
            };
        }
        Ok(())
    }

    /// Takes the end of the connection, which is the end of a body that has no framing.
    pub fn close(&mut self) -> Result<(), BodyError> {
        if !matches!(self.expected, Expected::BodyUntilClose | Expected::Nothing) {
            return Err(BodyError::CutShort);
        }
        self.expected = Expected::Nothing;
        Ok(())
    }

    /// Takes out the response, once it is complete.
    pub fn take(&mut self) -> Option<CapturedResponse> {
        Some(CapturedResponse { head: self.head.clone().filter(|_| self.is_complete())?, body: self.body.take()? })
    }

    /// Fails as soon as the head, or a chunk's size, shows that waiting for the body is no use.
    pub fn check_body_can_be_kept(&self) -> Result<(), BodyError> {
        let room = (BODY_MAX - self.body.as_ref().map_or(0, Vec::len)) as u64;
        match self.expected {
            Expected::Nothing => Ok(()),
            _ if self.head.as_ref().is_some_and(|head| head.media_type == EVENT_STREAM) => Err(BodyError::Stream),
            Expected::Body(left) | Expected::Chunk(left) if left > room => Err(BodyError::TooLarge),
            _ => Ok(()),
        }
    }

    /// Takes up to `left` bytes of the body, and gives how many are then left, if any.
    fn read_data(&mut self, input: &mut &[u8], left: u64) -> Result<Option<u64>, BodyError> {
        let (data, rest) = input.split_at(left.min(input.len() as u64) as usize);
        if let Some(body) = &mut self.body {
            if body.len() + data.len() > BODY_MAX {
                return Err(BodyError::TooLarge);
            }
            body.extend(data);
        }
        *input = rest;
        Ok(Some(left - data.len() as u64).filter(|left| *left > 0))
    }

    /// Takes bytes up to a line's end, and gives what is expected next.
    fn read_line(&mut self, input: &mut &[u8]) -> Result<Expected, BodyError> {
        let len = input.iter().position(|byte| *byte == b'\n').map_or(input.len(), |at| at + 1);
        if self.text.len() + len > self.room_for_heads {
            return Err(BodyError::Malformed);
        }
        self.text.extend(input.split_off(..len).unwrap_or_default());
        let is_blank = matches!(&self.text[..], b"\r\n" | b"\n");
        let next = match self.expected {
            _ if !self.text.ends_with(b"\n") => return Ok(self.expected),
            Expected::Head if self.text.ends_with(b"\n\r\n") || self.text.ends_with(b"\n\n") => self.parse_head()?,
            Expected::Head => return Ok(Expected::Head),
            Expected::ChunkSize => match httparse::parse_chunk_size(&self.text) {
                Ok(Status::Complete((_, 0))) => Expected::Trailer,
                Ok(Status::Complete((_, size))) => Expected::Chunk(size),
                _ => return Err(BodyError::Malformed),
            },
            Expected::ChunkEnd if is_blank => Expected::ChunkSize,
            Expected::Trailer if is_blank => Expected::Nothing,
            Expected::Trailer => Expected::Trailer,
            _ => return Err(BodyError::Malformed),
        };
        self.text.clear();
        Ok(next)
    }

    fn parse_head(&mut self) -> Result<Expected, BodyError> {
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut head = httparse::Response::new(&mut headers);
        let status = match (head.parse(&self.text), head.code) {
            (Ok(Status::Complete(_)), Some(status @ 100..600)) => status,
            _ => return Err(BodyError::Malformed),
        };
        if status < 200 {
            self.room_for_heads -= self.text.len();
            return Ok(Expected::Head);
        }
        let (coding, length) = (values(&head, "transfer-encoding"), values(&head, "content-length"));
        let expected = match length.parse() {
            _ if self.answers_head || matches!(status, 204 | 304) => Expected::Nothing,
            _ if coding.ends_with("chunked") => Expected::ChunkSize,
            Ok(0) if coding.is_empty() => Expected::Nothing,
            Ok(length) if coding.is_empty() => Expected::Body(length),
            _ => Expected::BodyUntilClose,
        };
        let closes = values(&head, "connection").contains("close") || expected == Expected::BodyUntilClose;
        self.head = Some(ResponseHead {
            status,
            keeps_alive: head.version == Some(1) && !closes,
            media_type: media_type(&values(&head, "content-type")),
            encodings: values(&head, "content-encoding"),
        });
        self.room_for_heads = HEAD_MAX;
        Ok(expected)
    }
}

/// A content type without its parameters.
pub(super) fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().into()
}

/// The values of all headers with this name, in lower case and with commas.
fn values(head: &httparse::Response, name: &str) -> String {
    let named = head.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    String::from_utf8_lossy(&named.map(|header| header.value).collect::<Vec<_>>().join(&b',')).to_ascii_lowercase()
}
