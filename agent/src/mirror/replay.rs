//! Sending a copy to a shadow.
//!
//! The copy is written as bytes, since an HTTP client would change the case and the order of its headers and the
//! framing of its body.

use std::{net::SocketAddr, time::Duration};

use bytes::{Buf, Bytes};
use httparse::Status;
use hyper::header::HeaderName;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Outcome, Request,
    request::{HEAD_MAX, Header},
};
use crate::model::Key;

/// Its value is the Service that the request was for.
pub(super) const MARKER: &str = "X-Nodepulse-Mirror";
/// They concern one connection. `Expect` has been dealt with by the time that there is a copy.
const HOP_BY_HOP: &[&str] = &["connection", "keep-alive", "proxy-connection", "te", "expect"];
/// A shadow that is cut off would log errors, so this much of its response is read and thrown away, for this long.
const DISCARD_MAX: u64 = 1 << 20;
const DISCARD_PATIENCE: Duration = Duration::from_secs(1);

/// The copy's bytes.
pub(super) fn copy(request: &Request, service: &Key, strip: &[HeaderName]) -> impl Buf + Send + use<> {
    let options: Vec<_> = request.connection_options().collect();
    let is_kept = |(name, _): &&Header| {
        let is = |other: &[u8]| other.eq_ignore_ascii_case(name.as_bytes());
        // Were `Connection: Content-Length` obeyed, the body would become a request of its own.
        let is_essential = is(b"host") || is(b"content-length") || is(b"transfer-encoding");
        let unwanted = HOP_BY_HOP.iter().map(|name| name.as_bytes()).chain(strip.iter().map(AsRef::as_ref));
        is_essential || !unwanted.chain(options.iter().copied()).any(is)
    };
    let lines = |headers: &[Header]| -> Vec<u8> {
        headers
            .iter()
            .filter(is_kept)
            .flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat())
            .collect()
    };

    let head = [
        format!("{} {} HTTP/1.{}\r\n", request.method, request.target, request.version).into_bytes(),
        lines(&request.headers),
        format!("{MARKER}: {service}\r\nConnection: close\r\n\r\n").into_bytes(),
    ];
    let tail = request.trailers.as_ref().map(|trailers| [&lines(trailers)[..], b"\r\n"].concat());
    Bytes::from(head.concat()).chain(request.body.clone()).chain(Bytes::from(tail.unwrap_or_default()))
}

/// Gives the outcome, and the connection, which still holds the rest of the response.
pub(super) async fn send(to: SocketAddr, mut copy: impl Buf, deadline: Instant) -> (Outcome, Option<TcpStream>) {
    let Ok(Ok(mut stream)) = timeout_at(deadline, TcpStream::connect(to)).await else {
        return (Outcome::ShadowUnreachable, None);
    };
    let _ = stream.set_nodelay(true);
    let (mut reader, mut writer) = stream.split();
    // A shadow may respond before it has read everything, and then stop reading or read on.
    let (_, status) =
        tokio::join!(timeout_at(deadline, writer.write_all_buf(&mut copy)), timeout_at(deadline, status(&mut reader)));
    let Ok(status) = status else { return (Outcome::ShadowTimeout, None) };
    let outcome = match status {
        Some(200..300) => Outcome::Sent2xx,
        Some(300..400) => Outcome::Sent3xx,
        Some(400..500) => Outcome::Sent4xx,
        Some(500..600) => Outcome::Sent5xx,
        _ => return (Outcome::ShadowFailed, None),
    };
    (outcome, Some(stream))
}

/// Waits for the shadow to close first, which also leaves TIME_WAIT to it.
pub(super) async fn discard(stream: TcpStream) {
    let _ = timeout(DISCARD_PATIENCE, tokio::io::copy(&mut stream.take(DISCARD_MAX), &mut tokio::io::sink())).await;
}

/// The status of the final response.
async fn status(reader: &mut (impl AsyncRead + Unpin)) -> Option<u16> {
    let (mut reader, mut bytes, mut at) = (reader.take(HEAD_MAX as u64), Vec::with_capacity(1024), 0);
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&bytes[at..]), response.code) {
            (_, Some(code @ 200..)) => return Some(code),
            (Ok(Status::Complete(len)), _) => at += len,
            (Ok(Status::Partial), _) => (reader.read_buf(&mut bytes).await.ok()? > 0).then_some(())?,
            (Err(_), _) => return None,
        }
    }
}
