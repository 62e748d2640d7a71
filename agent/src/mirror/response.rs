//! As much of a shadow's response as it takes to count it, and to find its end.

use httparse::Status;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, copy_buf, sink};

use super::Outcome;
use crate::tap::{HEAD_MAX, HEADERS_MAX};

/// How much of a body is read before the connection is cut, which would make a shadow log errors.
const BODY_MAX: u64 = 1 << 20;

/// The head of a shadow's final response.
pub struct ShadowResponse {
    pub outcome: Outcome,
    /// Whether the connection can take another request after this response's body.
    pub keeps_alive: bool,
    framing: Framing,
}

/// How the end of a body is found.
#[derive(PartialEq)]
enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

impl ShadowResponse {
    /// Reads past any 1xx response, to the end of the final one's head. `is_head` is for the response to a `HEAD`.
    pub async fn read_head(reader: impl AsyncBufRead + Unpin, is_head: bool) -> Option<Self> {
        let mut reader = reader.take(HEAD_MAX as u64);
        loop {
            let bytes = lines_until_blank(&mut reader).await?;
            let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
            let mut head = httparse::Response::new(&mut headers);
            if head.parse(&bytes).ok()?.is_partial() {
                return None;
            }
            let outcome = match head.code? {
                100..200 => continue,
                200..300 => Outcome::Sent2xx,
                300..400 => Outcome::Sent3xx,
                400..500 => Outcome::Sent4xx,
                500..600 => Outcome::Sent5xx,
                _ => return None,
            };
            let framing = framing(&head, is_head);
            let closes = lowercase_value(&head, "connection").is_some_and(|options| options.contains("close"));
            let keeps_alive = head.version == Some(1) && !closes && framing != Framing::UntilClose;
            return Some(Self { outcome, keeps_alive, framing });
        }
    }

    /// Reads the body and throws it away. `None` unless its end was found.
    pub async fn discard_body(&self, reader: impl AsyncBufRead + Unpin) -> Option<()> {
        let mut reader = reader.take(BODY_MAX);
        match self.framing {
            Framing::Length(len) => skip(&mut reader, len).await,
            Framing::UntilClose => copy_buf(&mut reader, &mut sink()).await.ok().map(drop),
            Framing::Chunked => loop {
                let mut line = Vec::new();
                reader.read_until(b'\n', &mut line).await.ok()?;
                match httparse::parse_chunk_size(&line).ok()? {
                    Status::Complete((_, 0)) => return lines_until_blank(&mut reader).await.map(drop),
                    // A line break follows the chunk's data.
                    Status::Complete((_, size)) => skip(&mut reader, size.checked_add(2)?).await?,
                    Status::Partial => return None,
                }
            },
        }
    }
}

fn framing(head: &httparse::Response, is_head: bool) -> Framing {
    if is_head || matches!(head.code, Some(204 | 304)) {
        return Framing::Length(0);
    }
    match (lowercase_value(head, "transfer-encoding"), lowercase_value(head, "content-length")) {
        (Some(coding), _) if coding.ends_with("chunked") => Framing::Chunked,
        (None, Some(digits)) => digits.parse().map_or(Framing::UntilClose, Framing::Length),
        _ => Framing::UntilClose,
    }
}

/// The value of the first header with this name.
fn lowercase_value(head: &httparse::Response, name: &str) -> Option<String> {
    let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
    Some(String::from_utf8_lossy(header.value).to_ascii_lowercase())
}

/// Discards exactly `len` bytes.
async fn skip(reader: impl AsyncBufRead + Unpin, len: u64) -> Option<()> {
    let skipped = copy_buf(&mut reader.take(len), &mut sink()).await.ok()?;
    (skipped == len).then_some(())
}

/// Reads up to and including a blank line.
async fn lines_until_blank(mut reader: impl AsyncBufRead + Unpin) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    loop {
        let start = bytes.len();
        reader.read_until(b'\n', &mut bytes).await.ok()?;
        match &bytes[start..] {
            b"" => return None,
            b"\r\n" | b"\n" => return Some(bytes),
            _ => {}
        }
    }
}
