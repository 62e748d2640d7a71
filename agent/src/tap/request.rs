//! A request as a pod received it.

use bytes::Bytes;

use super::grpc;

/// A whole request, as a pod received it.
#[derive(Debug, PartialEq, Eq)]
pub struct CapturedRequest {
    pub method: String,
    /// With U+FFFD for any bytes that are not UTF-8.
    pub target: String,
    /// The target as it was sent.
    #[doc(hidden)]
    pub raw_target: Bytes,
    /// The digit after `HTTP/1.`, or 2 for HTTP/2.
    pub version: u8,
    /// Of HTTP/2, with `:scheme` and `:authority`.
    pub headers: Vec<Header>,
    /// The body with any chunks' framing, up to the trailers.
    pub body: Bytes,
    /// Of HTTP/1, `Some` if and only if the body is chunked.
    pub trailers: Option<Vec<Header>>,
}

/// A name, in the case that it had, and a value.
pub type Header = (String, Bytes);

impl CapturedRequest {
    /// The `version` of HTTP/2.
    pub(crate) const HTTP2: u8 = 2;

    pub(crate) fn is_grpc(&self) -> bool {
        self.version == Self::HTTP2 && self.values("content-type").next().is_some_and(grpc::is_media_type)
    }

    /// Whether it offers to go on with HTTP/2, and nothing else.
    pub(super) fn offers_h2c(&self) -> bool {
        self.values("upgrade").map(<[u8]>::trim_ascii).eq([b"h2c"])
    }

    /// The values of all headers with this name, in any case.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.headers.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| &value[..])
    }

    /// The target's path and query. A client may name the whole URL, as it would to a proxy.
    pub(crate) fn path_and_query(&self) -> (&str, &str) {
        let (before_query, query) = self.target.split_once('?').unwrap_or((&self.target, ""));
        if !before_query.starts_with('/')
            && let Some((_scheme, rest)) = before_query.split_once("://")
        {
            return (rest.find('/').map_or("/", |at| &rest[at..]), query);
        }
        (before_query, query)
    }

    /// The names listed in the `Connection` header.
    pub fn connection_options(&self) -> impl Iterator<Item = &[u8]> {
        self.values("connection").flat_map(|value| value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    }
}
