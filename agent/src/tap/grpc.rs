//! What gRPC adds to HTTP/2: its content type, its messages, its status codes, and its health checks.

pub(crate) const MEDIA_TYPE: &str = "application/grpc";
/// How the paths of the standard health service start.
pub(crate) const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";

const UNKNOWN: u8 = 2;
/// Each code's name, and the HTTP status that `google.rpc.Code` gives as its equivalent.
const CODES: [(&str, u16); 17] = [
    ("OK", 200),
    ("CANCELLED", 499),
    ("UNKNOWN", 500),
    ("INVALID_ARGUMENT", 400),
    ("DEADLINE_EXCEEDED", 504),
    ("NOT_FOUND", 404),
    ("ALREADY_EXISTS", 409),
    ("PERMISSION_DENIED", 403),
    ("RESOURCE_EXHAUSTED", 429),
    ("FAILED_PRECONDITION", 400),
    ("ABORTED", 409),
    ("OUT_OF_RANGE", 400),
    ("UNIMPLEMENTED", 501),
    ("INTERNAL", 500),
    ("UNAVAILABLE", 503),
    ("DATA_LOSS", 500),
    ("UNAUTHENTICATED", 401),
];

/// Whether a content type is gRPC's, with any codec. gRPC-Web's is not.
pub(crate) fn is_media_type(content_type: &[u8]) -> bool {
    content_type
        .strip_prefix(MEDIA_TYPE.as_bytes())
        .is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

pub(crate) struct Message<'a> {
    pub is_compressed: bool,
    pub bytes: &'a [u8],
}

/// The first message of a body and what follows it. `None` unless that message is whole.
pub(crate) fn split_message(body: &[u8]) -> Option<(Message<'_>, &[u8])> {
    let (&[flag, len @ ..], rest) = body.split_first_chunk::<5>()?;
    let (bytes, rest) = rest.split_at_checked(u32::from_be_bytes(len) as usize)?;
    Some((Message { is_compressed: flag != 0, bytes }, rest))
}

/// Reads a `grpc-status`. Clients take what they do not know for `UNKNOWN`.
pub(super) fn parse_code(value: &[u8]) -> u8 {
    let code = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
    code.filter(|code| usize::from(*code) < CODES.len()).unwrap_or(UNKNOWN)
}

/// A code's name, and the equivalent HTTP status.
pub(super) fn describe(code: u8) -> (&'static str, u16) {
    *CODES.get(usize::from(code)).unwrap_or(&CODES[usize::from(UNKNOWN)])
}
