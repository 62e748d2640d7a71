//! Connections that speak another protocol than HTTP/1.

use nodepulse_common::{layout::Tuple, wire::proxy};

use super::{CaptureError, pending::RequestId};
use crate::recent::Recent;

/// How many bytes a pod may send between two samples of one connection. A new connection on the same ports starts much
/// further from the last one's numbers.
const SAME_CONNECTION: u32 = 1 << 20;

/// The protocol that a client's bytes are of, if it is a known one and not HTTP/1.
pub(super) fn recognise(bytes: &[u8]) -> Option<CaptureError> {
    let start = proxy::header(bytes).whole().unwrap_or(0);
    match &bytes[start..] {
        // A record's content type and version.
        [0x14..=0x17, 3, 0..=4, ..] => Some(CaptureError::Tls),
        // The preface, or the length and type of a frame on a connection that is under way.
        [b'P', b'R', b'I', b' ', ..] | [0, _, _, 0..=9, ..] => Some(CaptureError::Http2),
        // A WebSocket's final frame, compressed or not, and the bit that says that it is masked.
        [0x80..=0x82 | 0x88..=0x8a | 0xc1 | 0xc2, 0x80..=0xff, ..] => Some(CaptureError::Upgrade),
        _ => None,
    }
}

/// Whether a client's bytes are a PROXY header with no request behind it.
pub(super) fn is_only_proxy_header(bytes: &[u8]) -> bool {
    proxy::header(bytes).whole() == Some(bytes.len())
}

/// The connections that have been counted as not HTTP/1, each with the number that its last sample had.
#[derive(Default)]
pub(super) struct ForeignConnections(Recent<Tuple, u32, 8192>);

impl ForeignConnections {
    pub fn add(&mut self, id: RequestId) {
        self.0.insert(id.tuple, id.number);
    }

    pub fn remove(&mut self, tuple: &Tuple) {
        self.0.remove(tuple);
    }

    /// Whether a sample is of such a connection, which then counts as recent again.
    pub fn continues(&mut self, id: RequestId) -> bool {
        let is_near = |last: &u32| (id.number.wrapping_sub(*last) as i32).unsigned_abs() < SAME_CONNECTION;
        let continues = self.0.get(&id.tuple).is_some_and(is_near);
        if continues {
            self.add(id);
        }
        continues
    }
}
