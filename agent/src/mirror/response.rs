//! Reading a shadow's response: its head, and its body either to compare it or to find its end.

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::Outcome;
use crate::tap::{BODY_MAX, BodyError, CapturedResponse, ResponseReader};

/// A shadow's final response, from its head on.
pub struct ShadowResponse {
    pub outcome: Outcome,
    /// Whether the connection can take another request after this response's body.
    pub keeps_alive: bool,
    pub(super) status: u16,
    parser: ResponseReader,
}

impl ShadowResponse {
    /// Reads past any 1xx response, to the end of the final one's head. `is_head` is for the response to a `HEAD`.
    pub async fn read_head(reader: impl AsyncBufRead + Unpin, is_head: bool) -> Option<Self> {
        let mut parser = ResponseReader::new(is_head);
        read_until(&mut parser, reader, |parser| parser.head().is_some()).await.ok()?;
        let head = parser.head()?;
        let outcome = Outcome::of_status(head.status);
        Some(Self { outcome, keeps_alive: head.keeps_alive, status: head.status, parser })
    }

    /// Reads the body and throws it away. `None` unless its end was found.
    pub async fn discard_body(&self, reader: impl AsyncBufRead + Unpin) -> Option<()> {
        Self { parser: self.parser.clone(), ..*self }.skip_body(reader).await
    }

    /// Like [`ShadowResponse::discard_body`], but it goes on where it was cancelled. A body is cut off beyond the size
    /// that could be compared, since cutting it sooner would make a shadow log errors.
    pub(super) async fn skip_body(&mut self, reader: impl AsyncBufRead + Unpin) -> Option<()> {
        self.parser.discard_body();
        let skipped = read_until(&mut self.parser, reader.take(BODY_MAX as u64), ResponseReader::is_complete).await;
        skipped.ok()
    }

    pub(super) async fn read_body(&mut self, reader: impl AsyncBufRead + Unpin) -> Result<CapturedResponse, BodyError> {
        self.parser.check_body_can_be_kept()?;
        read_until(&mut self.parser, reader, ResponseReader::is_complete).await?;
        self.parser.take().ok_or(BodyError::CutShort)
    }
}

async fn read_until(
    parser: &mut ResponseReader,
    mut reader: impl AsyncBufRead + Unpin,
    is_done: impl Fn(&ResponseReader) -> bool,
) -> Result<(), BodyError> {
    while !is_done(parser) {
        let mut bytes = reader.fill_buf().await.or(Err(BodyError::CutShort))?;
        let len = bytes.len();
        if len == 0 { parser.close() } else { parser.read(&mut bytes) }?;
        let taken = len - bytes.len();
        reader.consume(taken);
    }
    Ok(())
}
