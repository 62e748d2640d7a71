//! As much of a shadow's response as it takes to count it, and to find its end.

use httparse::Status;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, copy_buf, sink};

use super::{Outcome, request::HEAD_MAX};

/// A shadow that is cut off would log errors, so this much of a body is read.
const BODY_MAX: u64 = 1 << 20;

pub struct Response {
    pub outcome: Outcome,
    pub keeps_alive: bool,
    body: Body,
}

#[derive(PartialEq)]
enum Body {
    Length(u64),
    Chunked,
    UntilClose,
}

impl Response {
    /// Reads past any 1xx, to the end of the final head. `head_only` is for the response to a `HEAD`.
    pub async fn read_head(reader: impl AsyncBufRead + Unpin, head_only: bool) -> Option<Self> {
        let mut reader = reader.take(HEAD_MAX as u64);
        loop {
            let bytes = lines_until_blank(&mut reader).await?;
            let mut headers = [httparse::EMPTY_HEADER; 128];
            let mut head = httparse::Response::new(&mut headers);
            head.parse(&bytes).ok().filter(Status::is_complete)?;
            let outcome = match head.code? {
                100..200 => continue,
                200..300 => Outcome::Sent2xx,
                300..400 => Outcome::Sent3xx,
                400..500 => Outcome::Sent4xx,
                500..600 => Outcome::Sent5xx,
                _ => return None,
            };
            let value = |name: &str| {
                let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
                Some(String::from_utf8_lossy(header.value).to_ascii_lowercase())
            };
            let body = match (value("transfer-encoding"), value("content-length")) {
                _ if head_only || matches!(head.code, Some(204 | 304)) => Body::Length(0),
                (Some(coding), _) if coding.ends_with("chunked") => Body::Chunked,
                (None, Some(digits)) => digits.parse().map_or(Body::UntilClose, Body::Length),
                _ => Body::UntilClose,
            };
            let closes = value("connection").is_some_and(|options| options.contains("close"));
            return Some(Self {
                outcome,
                keeps_alive: head.version == Some(1) && !closes && body != Body::UntilClose,
                body,
            });
        }
    }

    /// `None` unless the body's end was found.
    pub async fn discard_body(&self, reader: impl AsyncBufRead + Unpin) -> Option<()> {
        let mut reader = reader.take(BODY_MAX);
        match self.body {
            Body::Length(len) => skip(&mut reader, len).await,
            Body::UntilClose => copy_buf(&mut reader, &mut sink()).await.ok().map(drop),
            Body::Chunked => loop {
                let mut line = Vec::new();
                reader.read_until(b'\n', &mut line).await.ok()?;
                match httparse::parse_chunk_size(&line).ok()? {
                    Status::Complete((_, 0)) => return lines_until_blank(&mut reader).await.map(drop),
                    Status::Complete((_, size)) => skip(&mut reader, size.checked_add(2)?).await?,
                    Status::Partial => return None,
                }
            },
        }
    }
}

async fn skip(reader: impl AsyncBufRead + Unpin, len: u64) -> Option<()> {
    (copy_buf(&mut reader.take(len), &mut sink()).await.ok()? == len).then_some(())
}

async fn lines_until_blank(mut reader: impl AsyncBufRead + Unpin) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    loop {
        let start = bytes.len();
        reader.read_until(b'\n', &mut bytes).await.ok().filter(|read| *read > 0)?;
        if matches!(&bytes[start..], b"\r\n" | b"\n") {
            return Some(bytes);
        }
    }
}
