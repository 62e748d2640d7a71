//! A request as a pod received it.

use bytes::Bytes;

/// A whole request, as a pod received it.
#[derive(Debug, PartialEq, Eq)]
pub struct CapturedRequest {
    pub method: String,
    pub target: String,
    /// The digit after `HTTP/1.`.
    pub version: u8,
    pub headers: Vec<Header>,
    /// The body with any chunks' framing, up to the trailers.
    pub body: Bytes,
    /// `Some` if and only if the body is chunked.
    pub trailers: Option<Vec<Header>>,
}

/// A name, in the case that it had, and a value.
pub type Header = (String, Bytes);

impl CapturedRequest {
    /// The values of all headers with this name, in any case.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.headers.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| &value[..])
    }

    /// The names listed in the `Connection` header.
    pub fn connection_options(&self) -> impl Iterator<Item = &[u8]> {
        self.values("connection").flat_map(|value| value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    }
}
