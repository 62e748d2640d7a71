//! A request as its shadow gets it.
//!
//! The copy is written as bytes, since an HTTP client would change the case and the order of its headers and the
//! framing of its body.

use bytes::{Buf, Bytes};
use hyper::header::HeaderName;

use super::{Request, request::Header};
use crate::model::Key;

/// Its value is the Service that the request was for.
pub(super) const MARKER: &str = "X-Nodepulse-Mirror";
/// They concern one connection. `Expect` has been dealt with by the time that there is a copy.
const HOP_BY_HOP: &[&str] = &["connection", "keep-alive", "proxy-connection", "te", "expect"];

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
        format!("{MARKER}: {service}\r\n\r\n").into_bytes(),
    ];
    let tail = request.trailers.as_ref().map(|trailers| [&lines(trailers)[..], b"\r\n"].concat());
    Bytes::from(head.concat()).chain(request.body.clone()).chain(Bytes::from(tail.unwrap_or_default()))
}
