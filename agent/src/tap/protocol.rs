//! Recognising protocols other than HTTP/1 by a client's first bytes.

use nodepulse_common::wire::proxy;

use super::CaptureError;

/// Why a client's bytes cannot be captured, given that the pod replied in something other than HTTP/1.
pub(super) fn unsupported(bytes: &[u8]) -> CaptureError {
    let start = proxy::header(bytes).whole().unwrap_or(0);
    match &bytes[start..] {
        // A record's content type and version.
        [0x14..=0x17, 3, 0..=4, ..] => CaptureError::Tls,
        // The preface, or the length and type of a frame on a connection that is under way.
        [b'P', b'R', b'I', b' ', ..] | [0, _, _, 0..=9, ..] => CaptureError::Http2,
        _ => CaptureError::Malformed,
    }
}
