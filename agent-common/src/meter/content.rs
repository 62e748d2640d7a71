//! What a segment carries, as far as its first bytes and its length show.

use crate::sample::Start;

/// The lengths in which HTTP/2's housekeeping comes, as bits: an acknowledgement of settings, a window update or a reset,
/// a ping, two window updates, and one with a ping. A request can be shorter than these, so no bound would do.
const HTTP2_CONTROL_LENS: u64 = 1 << 9 | 1 << 13 | 1 << 17 | 1 << 26 | 1 << 30;
/// The same as records of TLS 1.3 and of TLS 1.2 with GCM, and all that is too short for a frame, as a WebSocket's ping is.
const TLS_CONTROL_LENS: u64 = HTTP2_CONTROL_LENS << 22 | HTTP2_CONTROL_LENS << 29 | u32::MAX as u64;
/// The longest PROXY header of version 1. Those of version 2 that load balancers send are shorter.
const PROXY_HEADER_MAX: u32 = 107;
/// The longest run of HTTP/2's control frames that is taken to have nothing behind it.
const HTTP2_CONTROL_MAX: u32 = 64;
/// The length of TLS 1.3's `close_notify`, which looks like application data.
const TLS_ALERT_LEN: u32 = 24;
/// The length of a client's `Finished` under SHA-384, alone and behind a `ChangeCipherSpec`.
const TLS_FINISHED_LEN: u32 = 74;
const TLS_LAST_FLIGHT_MAX: u32 = 80;

// The types of TLS records.
const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// The status line of a final HTTP/1 response.
    Status,
    /// Neither a request nor a reply: a 1xx response, a ping, a window update.
    Control,
    /// It may have a short request behind it.
    ProxyHeader,
    Http2Headers,
    TlsHandshake,
    TlsData,
    TlsAlert,
    Unknown,
}

impl Content {
    /// `start` is zeros if the segment's `len` is less than that.
    #[inline(always)]
    pub fn of(start: [u8; 12], len: u32) -> Self {
        match start {
            [b'H', ..] => match Start::of(start) {
                Start::Final => Self::Status,
                Start::Interim => Self::Control,
                Start::Other => Self::Unknown,
            },
            [APPLICATION_DATA, 3, 3, ..] if len == TLS_ALERT_LEN => Self::TlsAlert,
            [APPLICATION_DATA, 3, 3, ..] if len < u64::BITS && TLS_CONTROL_LENS >> len & 1 == 1 => Self::Control,
            [APPLICATION_DATA, 3, 3, ..] => Self::TlsData,
            [ALERT, 3, 3, ..] => Self::TlsAlert,
            [CHANGE_CIPHER_SPEC, 3, 3, ..] if len > TLS_LAST_FLIGHT_MAX => Self::TlsData,
            [CHANGE_CIPHER_SPEC | HANDSHAKE, 3, 1..=3, ..] => Self::TlsHandshake,
            [b'P', b'R', b'O', b'X', ..] | [b'\r', b'\n', b'\r', b'\n', 0, ..] if len <= PROXY_HEADER_MAX => {
                Self::ProxyHeader
            }
            [0, _, _, 1, ..] => Self::Http2Headers,
            // Control frames often share a segment with a response's headers.
            [0, 0, _, 2..=8, ..] if len > HTTP2_CONTROL_MAX => Self::Http2Headers,
            [0, 0, _, 2..=8, ..] => Self::Control,
            _ => Self::Unknown,
        }
    }

    /// Whether a client that has sent this is past its TLS handshake.
    #[inline(always)]
    pub fn follows_handshake(self, len: u32) -> bool {
        self == Self::TlsData && len != TLS_FINISHED_LEN
    }
}
