//! Sending a copy over HTTP/2, and reading the shadow's response.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use hyper::{Response, header::HeaderValue};
use tokio::{
    sync::SemaphorePermit,
    time::{Instant, timeout_at},
};

use super::{
    Outcome,
    channels::{ChannelPool, Link},
    connections::Reading,
    replay::Http2Copy,
    timing,
};
use crate::{
    compare::{Answer, Reply},
    tap::{BodyError, http2::ResponseParts},
};

/// How many bytes of a response are read in search of its end. A longer one is cut off, and not compared.
const RESPONSE_MAX: usize = 16 << 20;

/// How often a copy is offered to connections that the shadow ends before they get to it. One that it refuses is offered twice.
const TRIES: u32 = 16;

/// The sending half of a stream. The library would otherwise keep a body for as long as the shadow takes none of it.
struct Upload(SendStream<Bytes>);

impl Drop for Upload {
    fn drop(&mut self) {
        // A stream that both sides have ended is not reset.
        self.0.send_reset(Reason::CANCEL);
    }
}

/// Sends a copy and reads the response to its end, since gRPC has its status there. The `turn` is given up at the
/// response's head, so that a stream keeps no copy waiting.
pub(super) async fn send(
    pool: &ChannelPool,
    endpoint: SocketAddr,
    copy: &Http2Copy,
    reading: Reading,
    turn: SemaphorePermit<'_>,
    deadline: Instant,
) -> Result<(Outcome, Reply), Outcome> {
    let mut tries_left = TRIES;
    let (_channel, (_upload, response, latency)) = loop {
        let channel = pool.take(endpoint);
        let head = async { Some(start(channel.link().await?, copy, reading).await) };
        match timeout_at(deadline, head).await {
            Ok(Some(Ok(started))) => break (channel, started),
            Ok(Some(Err(error))) => {
                if !error.is_reset() {
                    pool.retire(&channel);
                }
                tries_left = tries_left.saturating_sub(tries_used(&error));
                if tries_left == 0 {
                    return Err(Outcome::ShadowFailed);
                }
            }
            Ok(None) => return Err(Outcome::ShadowUnreachable),
            Err(_) => {
                // The connection may be dead, and nothing else would show that.
                pool.retire(&channel);
                return Err(Outcome::ShadowTimeout);
            }
        }
    };
    drop(turn);

    let (head, mut body) = response.into_parts();
    let mut parts = ResponseParts::new(copy.is_grpc, reading == Reading::TimedBody);
    parts.add_head(head.status.as_u16(), |name| head.headers.get(name).map(HeaderValue::as_bytes));
    let end = timeout_at(deadline, read_to_end(&mut body, &mut parts)).await;
    parts.end(end.unwrap_or(Err(BodyError::Stream)));
    match parts.finish() {
        (Ok(status), response) => {
            Ok((Outcome::of_status(status.as_http()), Reply::Answered(Answer { status, latency, response })))
        }
        (Err(BodyError::TooLarge), _) => Ok((Outcome::SentOpen, Reply::NotSent)),
        (Err(BodyError::Stream), _) => Err(Outcome::SentOpen),
        (Err(_), _) => Err(Outcome::ShadowFailed),
    }
}

/// Sends the whole copy, and gives the response's head and the time to that.
async fn start(
    link: &Link,
    copy: &Http2Copy,
    reading: Reading,
) -> Result<(Upload, Response<RecvStream>, Duration), h2::Error> {
    let mut sender = link.sender.clone().ready().await?;
    let sent_at = Instant::now();
    let (has_body, has_trailers) = (!copy.body.is_empty(), copy.trailers.is_some());
    let (response, stream) = sender.send_request(copy.head.clone(), !has_body && !has_trailers)?;
    let mut upload = Upload(stream);
    if has_body {
        upload.0.send_data(copy.body.clone(), !has_trailers)?;
    }
    if let Some(trailers) = &copy.trailers {
        upload.0.send_trailers(trailers.clone())?;
    }
    let response = response.await?;
    let latency = sent_at.elapsed();
    Ok((
        upload,
        response,
        if reading == Reading::Head { latency } else { timing::shadows_share(&link.socket, latency) },
    ))
}

/// All of them, unless the shadow has said that it did not take the stream, so that sending it again repeats nothing.
fn tries_used(error: &h2::Error) -> u32 {
    match error.reason().filter(|_| error.is_remote()) {
        Some(Reason::NO_ERROR) if error.is_go_away() => 1,
        Some(Reason::REFUSED_STREAM) => TRIES / 2,
        _ => TRIES,
    }
}

async fn read_to_end(body: &mut RecvStream, parts: &mut ResponseParts) -> Result<(), BodyError> {
    let mut len = 0;
    while let Some(data) = body.data().await {
        let data = data.or(Err(BodyError::CutShort))?;
        len += data.len();
        if len > RESPONSE_MAX {
            return Err(BodyError::TooLarge);
        }
        parts.add_data(&data);
        body.flow_control().release_capacity(data.len()).or(Err(BodyError::CutShort))?;
    }
    if let Some(trailers) = body.trailers().await.or(Err(BodyError::CutShort))? {
        parts.add_trailers(|name| trailers.get(name).map(HeaderValue::as_bytes));
    }
    Ok(())
}
