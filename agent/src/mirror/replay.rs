//! A request as its shadow gets it.
//!
//! A copy over HTTP/1 is written as bytes, since an HTTP client would change the case and the order of its headers and the
//! framing of its body.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::{Buf, Bytes};
use hyper::{
    HeaderMap, Request, Uri, Version,
    header::{HeaderName, HeaderValue},
};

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

pub(super) struct Http2Copy {
    pub head: Request<()>,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
    pub is_grpc: bool,
}

/// Like [`copy`], for a request that came over HTTP/2. That has no hop-by-hop header but `te: trailers`, which gRPC needs.
/// `None` if the request breaks HTTP/2's rules.
pub(super) fn http2_copy(
    request: &CapturedRequest,
    service: &Key,
    id: &str,
    strip: &[HeaderName],
) -> Option<Http2Copy> {
    let is_stripped = |name: &str| strip.iter().any(|other| other == name) && !ESSENTIAL.contains(&name);
    let header_map = |headers: &[Header]| {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            if !matches!(name.as_str(), ":scheme" | ":authority") && !is_stripped(name) {
                map.append(HeaderName::from_lowercase(name.as_bytes()).ok()?, http2_value(name, value)?);
            }
        }
        Some(map)
    };

    let uri = Uri::builder().path_and_query(&request.raw_target[..]);
    let head = match (request.values(":scheme").next()?, request.values(":authority").next()) {
        (scheme, Some(authority)) => {
            Request::builder().version(Version::HTTP_2).uri(uri.scheme(scheme).authority(authority).build().ok()?)
        }
        // This is how the library is told to send no `:authority`.
        (_, None) => Request::builder().version(Version::HTTP_11).uri(uri.build().ok()?),
    };
    let mut head = head.method(&*request.method).body(()).ok()?;
    *head.headers_mut() = header_map(&request.headers)?;
    for (name, value) in [(MARKER, &*service.to_string()), (ID, id)] {
        head.headers_mut().append(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
    }
    let breaks_rules = |(name, value): (&HeaderName, &HeaderValue)| match name.as_str() {
        "te" => value != "trailers",
        name => matches!(name, "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade"),
    };
    let trailers = match &request.trailers {
        Some(trailers) => Some(header_map(trailers)?),
        None => None,
    };
    if head.headers().iter().chain(trailers.iter().flatten()).any(breaks_rules) {
        return None;
    }
    Some(Http2Copy { head, body: request.body.clone(), trailers, is_grpc: request.is_grpc() })
}

/// Between two of gRPC's C cores, binary metadata is sent raw, behind a zero byte. All others take it in base64.
fn http2_value(name: &str, value: &Bytes) -> Option<HeaderValue> {
    match value.split_first() {
        Some((0, raw)) if name.ends_with("-bin") => BASE64_STANDARD_NO_PAD.encode(raw).try_into().ok(),
        _ => HeaderValue::from_maybe_shared(value.clone()).ok(),
    }
}
