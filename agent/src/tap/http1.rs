//! A strict reading of HTTP/1 requests. Whatever two parsers could take differently is refused.

use bytes::Bytes;
use httparse::Status;
use nodepulse_common::wire::proxy;

use super::{CaptureError, CapturedRequest, Header};

/// Bytes in the first line and the headers of a message.
pub(crate) const HEAD_MAX: usize = 64 * 1024;
pub(crate) const HEADERS_MAX: usize = 128;
/// Names in a `Connection` header. The mirror compares each of them with every header.
const CONNECTION_OPTIONS_MAX: usize = 16;

/// The most bytes that a request with a body of `body_max` takes. Chunks' framing gets as much room as the head.
pub(super) fn wire_len_max(body_max: usize) -> usize {
    body_max + 2 * HEAD_MAX
}

/// The part of a request that had not come when the pod responded. It arrives as if it began the next request.
#[derive(Clone, Copy)]
pub(super) enum Leftover {
    /// It ends at this sequence number.
    Until(u32),
    /// Its end is not known, so neither is the start of the next request.
    Unknown,
}

/// Reads the bytes that a pod acknowledged with a response. They start at the sequence number `seq`, and may begin
/// with the leftover of an `earlier` request. Also gives the leftover that the next request's bytes will begin with.
pub(super) fn read(
    bytes: &Bytes,
    seq: u32,
    earlier: Option<Leftover>,
    body_max: usize,
) -> (Result<CapturedRequest, CaptureError>, Option<Leftover>) {
    let skip = match earlier {
        None => 0,
        Some(Leftover::Until(end)) => usize::try_from(end.wrapping_sub(seq) as i32).unwrap_or(0).min(bytes.len()),
        Some(Leftover::Unknown) => {
            // Bytes that look like a request are enough to trust the next ones, and not enough to be trusted.
            let leftover = if parse(bytes, body_max).is_ok() { None } else { earlier };
            return (Err(CaptureError::AnsweredEarly), leftover);
        }
    };
    match parse(&bytes.slice(skip..), body_max) {
        Ok(request) => (Ok(request), None),
        Err(ParseError::Refused(CaptureError::Pipelined)) => (Err(CaptureError::Pipelined), Some(Leftover::Unknown)),
        Err(ParseError::Refused(error)) => (Err(error), None),
        Err(ParseError::Unfinished { total_len }) => {
            let leftover = match total_len.and_then(|len| i32::try_from(len).ok()) {
                Some(len) => Leftover::Until(seq.wrapping_add(skip as u32).wrapping_add_signed(len)),
                None => Leftover::Unknown,
            };
            (Err(CaptureError::AnsweredEarly), Some(leftover))
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ParseError {
    /// More bytes would have to follow. The request's length is known once a head with `Content-Length` is whole.
    Unfinished {
        total_len: Option<usize>,
    },
    Refused(CaptureError),
}

const MALFORMED: ParseError = ParseError::Refused(CaptureError::Malformed);
const TOO_LARGE: ParseError = ParseError::Refused(CaptureError::TooLarge);

impl From<httparse::Error> for ParseError {
    fn from(error: httparse::Error) -> Self {
        if error == httparse::Error::TooManyHeaders { TOO_LARGE } else { MALFORMED }
    }
}

fn complete<T>(status: Status<T>) -> Result<T, ParseError> {
    match status {
        Status::Complete(value) => Ok(value),
        Status::Partial => Err(ParseError::Unfinished { total_len: None }),
    }
}

/// Where a body lies among a request's bytes.
struct Body {
    /// The length of its data, without any chunks' framing.
    data_len: usize,
    /// Where it ends, and any trailers start.
    end: usize,
    trailers: Option<Vec<Header>>,
    request_end: usize,
}

/// Parses bytes that must be exactly one request, after any PROXY header.
pub(super) fn parse(bytes: &Bytes, body_max: usize) -> Result<CapturedRequest, ParseError> {
    let start = proxy::header(bytes).whole().unwrap_or(0);
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut head = httparse::Request::new(&mut headers);
    let head_len = complete(head.parse(&bytes[start..])?)?;
    let request = CapturedRequest {
        method: head.method.unwrap_or_default().into(),
        target: head.path.unwrap_or_default().into(),
        version: head.version.unwrap_or_default(),
        headers: owned(bytes, head.headers),
        body: Bytes::new(),
        trailers: None,
    };
    if request.method == "CONNECT" || request.values("upgrade").next().is_some() {
        return Err(ParseError::Refused(CaptureError::Upgrade));
    }
    if request.connection_options().nth(CONNECTION_OPTIONS_MAX).is_some() {
        return Err(TOO_LARGE);
    }

    let body_at = start + head_len;
    let body = match framing(&request)? {
        Framing::Length(data_len) => {
            let end = body_at.saturating_add(data_len);
            Body { data_len, end, trailers: None, request_end: end }
        }
        Framing::Chunked => chunked_body(bytes, body_at)?,
    };
    let Some(after) = bytes.get(body.request_end..) else {
        return Err(ParseError::Unfinished { total_len: Some(body.request_end) });
    };
    if body.data_len > body_max || head_len > HEAD_MAX {
        return Err(TOO_LARGE);
    }
    // Old clients end a body with a line break of their own.
    if !matches!(after, b"" | b"\r\n") {
        return Err(ParseError::Refused(CaptureError::Pipelined));
    }
    Ok(CapturedRequest { body: bytes.slice(body_at..body.end), trailers: body.trailers, ..request })
}

enum Framing {
    Length(usize),
    Chunked,
}

fn framing(request: &CapturedRequest) -> Result<Framing, ParseError> {
    let lengths: Vec<_> = request.values("content-length").collect();
    let codings: Vec<_> = request.values("transfer-encoding").collect();
    match (&lengths[..], &codings[..]) {
        ([], []) => Ok(Framing::Length(0)),
        ([digits], []) if digits.iter().all(u8::is_ascii_digit) => {
            String::from_utf8_lossy(digits).parse().map(Framing::Length).or(Err(MALFORMED))
        }
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && request.version == 1 => Ok(Framing::Chunked),
        _ => Err(MALFORMED),
    }
}

/// Walks the chunks that start `at`, and reads the trailers.
fn chunked_body(bytes: &Bytes, mut at: usize) -> Result<Body, ParseError> {
    let mut data_len = 0;
    loop {
        let chunk = &bytes[at..];
        let (line_len, size) = complete(httparse::parse_chunk_size(chunk).or(Err(MALFORMED))?)?;
        // httparse takes an empty size for 0, and lets a bare LF into an extension.
        if !chunk[0].is_ascii_hexdigit() || chunk[..line_len - 1].contains(&b'\n') {
            return Err(MALFORMED);
        }
        let size = usize::try_from(size).or(Err(MALFORMED))?;
        at += line_len;
        if size == 0 {
            break;
        }
        match bytes[at..].get(size..).and_then(<[u8]>::first_chunk) {
            None => return Err(ParseError::Unfinished { total_len: None }),
            Some(b"\r\n") => {}
            Some(_) => return Err(MALFORMED),
        }
        data_len += size;
        at += size + 2;
    }
    let mut trailers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let (trailers_len, trailers) = complete(httparse::parse_headers(&bytes[at..], &mut trailers)?)?;
    Ok(Body { data_len, end: at, trailers: Some(owned(bytes, trailers)), request_end: at + trailers_len })
}

/// Headers that were parsed from `bytes`, with values that share its memory.
fn owned(bytes: &Bytes, headers: &[httparse::Header]) -> Vec<Header> {
    headers.iter().map(|header| (header.name.into(), bytes.slice_ref(header.value))).collect()
}
