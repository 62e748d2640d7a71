//! A strict reading of one HTTP/1 request. Whatever two parsers could take differently is refused.

use bytes::Bytes;
use httparse::Status;
use nodepulse_common::wire::proxy;

use super::Outcome;

/// Bytes in the request line and the headers.
pub(super) const HEAD_MAX: usize = 64 * 1024;
const HEADERS_MAX: usize = 128;
/// Each is compared with every header.
const CONNECTION_OPTIONS_MAX: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// The digit after `HTTP/1.`.
    pub version: u8,
    pub headers: Vec<Header>,
    /// As it was framed, up to any trailers.
    pub body: Bytes,
    /// Only for a chunked body.
    pub trailers: Option<Vec<Header>>,
}

/// A name, in the case that it had, and a value.
pub type Header = (String, Bytes);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// More bytes would have to follow: up to this length, if that is known.
    Unfinished(Option<usize>),
    Refused(Outcome),
}

const MALFORMED: Flaw = Flaw::Refused(Outcome::Malformed);

impl From<httparse::Error> for Flaw {
    fn from(error: httparse::Error) -> Self {
        if error == httparse::Error::TooManyHeaders { Self::Refused(Outcome::TooLarge) } else { MALFORMED }
    }
}

fn complete<T>(status: Status<T>) -> Result<T, Flaw> {
    match status {
        Status::Complete(value) => Ok(value),
        Status::Partial => Err(Flaw::Unfinished(None)),
    }
}

impl Request {
    /// Reads bytes that must be exactly one request, after any PROXY header.
    pub(super) fn parse(bytes: &Bytes, body_max: usize) -> Result<Self, Flaw> {
        let start = after_proxy_header(bytes);
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut head = httparse::Request::new(&mut headers);
        let body_at = start + complete(head.parse(&bytes[start..])?)?;
        let mut request = Self {
            method: head.method.unwrap_or_default().into(),
            target: head.path.unwrap_or_default().into(),
            version: head.version.unwrap_or_default(),
            headers: owned(bytes, head.headers),
            body: Bytes::new(),
            trailers: None,
        };
        if request.method == "CONNECT" || request.values("upgrade").next().is_some() {
            return Err(Flaw::Refused(Outcome::Upgrade));
        }

        if request.connection_options().nth(CONNECTION_OPTIONS_MAX).is_some() {
            return Err(Flaw::Refused(Outcome::TooLarge));
        }

        let (size, body_end, end) = match request.content_length()? {
            Some(len) => (len, body_at.saturating_add(len), body_at.saturating_add(len)),
            None => {
                let (size, trailers_at) = chunks(bytes, body_at)?;
                let mut trailers = [httparse::EMPTY_HEADER; HEADERS_MAX];
                let (len, trailers) = complete(httparse::parse_headers(&bytes[trailers_at..], &mut trailers)?)?;
                request.trailers = Some(owned(bytes, trailers));
                (size, trailers_at, trailers_at + len)
            }
        };
        // Old clients end a body with a line break of their own.
        match bytes.get(end..) {
            None => Err(Flaw::Unfinished(Some(end))),
            Some(_) if size > body_max || body_at - start > HEAD_MAX => Err(Flaw::Refused(Outcome::TooLarge)),
            Some(b"" | b"\r\n") => Ok(Self { body: bytes.slice(body_at..body_end), ..request }),
            Some(_) => Err(Flaw::Refused(Outcome::Pipelined)),
        }
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.headers.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| &value[..])
    }

    /// What the `Connection` header names.
    pub fn connection_options(&self) -> impl Iterator<Item = &[u8]> {
        self.values("connection").flat_map(|value| value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    }

    /// The body's length, or `None` if it is chunked.
    fn content_length(&self) -> Result<Option<usize>, Flaw> {
        let [lengths, codings] =
            ["content-length", "transfer-encoding"].map(|name| self.values(name).collect::<Vec<_>>());
        match (&lengths[..], &codings[..]) {
            ([], []) => Ok(Some(0)),
            ([digits], []) if digits.iter().all(u8::is_ascii_digit) => {
                String::from_utf8_lossy(digits).parse().map(Some).or(Err(MALFORMED))
            }
            ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && self.version == 1 => Ok(None),
            _ => Err(MALFORMED),
        }
    }
}

fn owned(bytes: &Bytes, headers: &[httparse::Header]) -> Vec<Header> {
    headers.iter().map(|header| (header.name.into(), bytes.slice_ref(header.value))).collect()
}

/// Walks the chunks that start `at`. Gives the size of their data, and where the trailers start.
fn chunks(bytes: &[u8], mut at: usize) -> Result<(usize, usize), Flaw> {
    let mut total = 0;
    loop {
        let rest = &bytes[at..];
        let (line_len, size) = complete(httparse::parse_chunk_size(rest).or(Err(MALFORMED))?)?;
        // httparse takes an empty size for 0, and lets a bare LF into an extension.
        if !rest[0].is_ascii_hexdigit() || rest[..line_len - 1].contains(&b'\n') {
            return Err(MALFORMED);
        }
        let size = usize::try_from(size).or(Err(MALFORMED))?;
        if size == 0 {
            return Ok((total, at + line_len));
        }
        match rest[line_len..].get(size..).and_then(<[u8]>::first_chunk) {
            None => return Err(Flaw::Unfinished(None)),
            Some(b"\r\n") => (total, at) = (total + size, at + line_len + size + 2),
            Some(_) => return Err(MALFORMED),
        }
    }
}

fn after_proxy_header(bytes: &[u8]) -> usize {
    proxy::header(bytes).whole().unwrap_or(0)
}

/// What bytes are that got a reply in something other than HTTP/1.
pub(super) fn foreign(bytes: &[u8]) -> Outcome {
    match &bytes[after_proxy_header(bytes)..] {
        [0x14..=0x17, 3, 0..=4, ..] => Outcome::Tls,
        // The preface, or a frame of a connection that is under way.
        [b'P', b'R', b'I', b' ', ..] | [0, _, _, 0..=9, ..] => Outcome::Http2,
        _ => Outcome::Malformed,
    }
}
