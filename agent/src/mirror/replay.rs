//! A request as its shadow gets it.
//!
//! The copy is written as bytes, since an HTTP client would change the case and the order of its headers and the
//! framing of its body.

use bytes::{Buf, Bytes};
use hyper::header::HeaderName;

use crate::{
    model::Key,
    tap::{CapturedRequest, Header},
};

/// The header that marks a copy. Its value is the Service that the request was for.
pub(super) const MARKER: &str = "X-Nodepulse-Mirror";
/// The header that all copies of one request share.
const ID: &str = "X-Nodepulse-Mirror-Id";
/// Headers that concern only the client's connection. `Expect` and `Upgrade` have been dealt with by the time that
/// there is a copy.
const HOP_BY_HOP: &[&str] =
    &["connection", "keep-alive", "proxy-connection", "te", "expect", "upgrade", "http2-settings"];
/// Headers that are never left out. Were `Connection: Content-Length` obeyed, the body would become another request.
const ESSENTIAL: &[&str] = &["host", "content-length", "transfer-encoding"];

/// The bytes to send to a shadow: the request with the [`MARKER`] and its [`ID`], and without hop-by-hop headers or
/// those in `strip`.
pub(super) fn copy(
    request: &CapturedRequest,
    service: &Key,
    id: &str,
    strip: &[HeaderName],
) -> impl Buf + Send + use<> {
    let connection_options: Vec<_> = request.connection_options().collect();
    let is_kept = |name: &str| {
        let is_named = |other: &[u8]| other.eq_ignore_ascii_case(name.as_bytes());
        let is_unwanted = HOP_BY_HOP.iter().any(|other| is_named(other.as_bytes()))
            || strip.iter().any(|other| is_named(other.as_ref()))
            || connection_options.iter().any(|other| is_named(other));
        !is_unwanted || ESSENTIAL.iter().any(|other| is_named(other.as_bytes()))
    };
    let write_headers = |bytes: &mut Vec<u8>, headers: &[Header]| {
        for (name, value) in headers.iter().filter(|(name, _)| is_kept(name)) {
            for part in [name.as_bytes(), b": ", value, b"\r\n"] {
                bytes.extend(part);
            }
        }
    };

    let mut head = [request.method.as_bytes(), b" ", &request.raw_target].concat();
    head.extend(format!(" HTTP/1.{}\r\n", request.version).as_bytes());
    write_headers(&mut head, &request.headers);
    head.extend(format!("{MARKER}: {service}\r\n{ID}: {id}\r\n\r\n").as_bytes());
    let mut tail = Vec::new();
    if let Some(trailers) = &request.trailers {
        write_headers(&mut tail, trailers);
        tail.extend(b"\r\n");
    }
    Bytes::from(head).chain(request.body.clone()).chain(Bytes::from(tail))
}
