//! A strict reading of HTTP/1 requests. Whatever two parsers could take differently is refused.

use bytes::Bytes;
use httparse::Status;
use nodepulse_common::{
    sample::{Kind, Record},
    wire::proxy,
};

use super::{CaptureError, CapturedRequest, HEAD_MAX, HEADERS_MAX, Header};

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
    let Some(skip) = leftover_len(bytes, seq, earlier) else {
        // Bytes that look like a request are enough to trust the next ones, and not enough to be trusted.
        let leftover = if parse(bytes, body_max).is_ok() { None } else { earlier };
        return (Err(CaptureError::AnsweredEarly), leftover);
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

/// Like [`read`], for a request that the pod has answered early, so that the next one may follow it. Gives the sequence
/// number of its end too. `None` while it is unfinished.
pub(super) fn read_late(
    bytes: &Bytes,
    seq: u32,
    earlier: Option<Leftover>,
    body_max: usize,
) -> Option<Result<(CapturedRequest, u32), CaptureError>> {
    let skip = leftover_len(bytes, seq, earlier)?;
    match parse_first(&bytes.slice(skip..), body_max) {
        Ok((request, len)) => Some(Ok((request, seq.wrapping_add((skip + len) as u32)))),
        Err(ParseError::Refused(error)) => Some(Err(error)),
        Err(ParseError::Unfinished { .. }) => None,
    }
}

/// How many of the bytes, which start at `seq`, belong to an `earlier` request. `None` if that is not known.
fn leftover_len(bytes: &[u8], seq: u32, earlier: Option<Leftover>) -> Option<usize> {
    match earlier {
        None => Some(0),
        Some(Leftover::Until(end)) => Some(usize::try_from(end.wrapping_sub(seq) as i32).unwrap_or(0).min(bytes.len())),
        Some(Leftover::Unknown) => None,
    }
}

/// Whether a connection's first bytes, which start at `seq`, can be of the same request as a later record.
pub(super) fn may_go_on_to(first: &[u8], seq: u32, later: &Record) -> bool {
    let offset = later.sample.seq.wrapping_sub(seq) as usize;
    match parse_first(&Bytes::copy_from_slice(first), usize::MAX) {
        Ok((_, len)) | Err(ParseError::Unfinished { total_len: Some(len) }) => {
            // A reply acknowledges the request's end, and any FIN.
            if later.sample.kind == Kind::DATA { offset < len } else { offset <= len.saturating_add(1) }
        }
        Err(_) => offset <= first.len(),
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
    let (request, len) = parse_first(bytes, body_max)?;
    // Old clients end a body with a line break of their own.
    if matches!(&bytes[len..], b"" | b"\r\n") { Ok(request) } else { Err(ParseError::Refused(CaptureError::Pipelined)) }
}

/// Parses a request's first line, and gives its length. The request has no headers yet.
fn parse_line(bytes: &Bytes) -> Result<(CapturedRequest, usize), ParseError> {
    let blank = bytes.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    let len = bytes[blank..].iter().position(|byte| *byte == b'\n').map_or(bytes.len(), |at| blank + at + 1);
    // Servers take a target that is not UTF-8, and httparse does not. In a method, this character is refused too.
    let mut ascii: Vec<_> = bytes[..len].iter().map(|&byte| if byte.is_ascii() { byte } else { b'?' }).collect();
    if bytes[blank..len].ends_with(b"\n") {
        ascii.extend(b"\r\n");
    }
    let mut line = httparse::Request::new(&mut []);
    complete(line.parse(&ascii)?)?;
    let (method, target) = (line.method.unwrap_or_default(), line.path.unwrap_or_default());
    let raw_target = bytes.slice(blank + method.len() + 1..).slice(..target.len());
    let request = CapturedRequest {
        method: method.into(),
        target: String::from_utf8_lossy(&raw_target).into(),
        raw_target,
        version: line.version.unwrap_or_default(),
        headers: Vec::new(),
        body: Bytes::new(),
        trailers: None,
    };
    Ok((request, len))
}

/// Parses the request that some bytes start with, after any PROXY header, and gives the offset of its end.
fn parse_first(bytes: &Bytes, body_max: usize) -> Result<(CapturedRequest, usize), ParseError> {
    let start = proxy::header(bytes).whole().unwrap_or(0);
    let (mut request, line_len) = parse_line(&bytes.slice(start..))?;
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let (headers_len, headers) = complete(httparse::parse_headers(&bytes[start + line_len..], &mut headers)?)?;
    request.headers = owned(bytes, headers);
    let head_len = line_len + headers_len;
    if request.method == "CONNECT" {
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
    if body.request_end > bytes.len() {
        return Err(ParseError::Unfinished { total_len: Some(body.request_end) });
    }
    if body.data_len > body_max || head_len > HEAD_MAX {
        return Err(TOO_LARGE);
    }
    Ok((CapturedRequest { body: bytes.slice(body_at..body.end), trailers: body.trailers, ..request }, body.request_end))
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
