//! What the mirror counts.

use serde::{Serialize, Serializer};

use crate::tap::CaptureError;

/// What became of a sampled request. `docs/mirroring.md` explains each outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    // Sent, by the class of the shadow's status, or of the HTTP status that its gRPC status stands for.
    Sent2xx,
    Sent3xx,
    Sent4xx,
    Sent5xx,

    // Not wanted.
    NoMatch,
    Thinned,
    Probe,
    AlreadyMirrored,
    RuleGone,

    // Not supported.
    Tls,
    Http2,
    Upgrade,
    Pipelined,
    Malformed,

    // Not seen whole.
    Incomplete,
    AnsweredEarly,
    Unanswered,

    // Over a limit.
    TooLarge,
    RingFull,
    MemoryFull,
    RateLimited,
    QueueFull,

    // The shadow is missing, or failed.
    NoShadow,
    ShadowUnreachable,
    ShadowTimeout,
    ShadowFailed,

    // Only over HTTP/2.
    #[doc(hidden)]
    SentOpen,
    #[doc(hidden)]
    UnknownHeaders,
    #[doc(hidden)]
    OpenStream,
    #[doc(hidden)]
    Cancelled,
}

impl Outcome {
    /// That of a copy to which the shadow has given this HTTP status.
    pub(super) fn of_status(status: u16) -> Self {
        match status {
            ..300 => Self::Sent2xx,
            300..400 => Self::Sent3xx,
            400..500 => Self::Sent4xx,
            500.. => Self::Sent5xx,
        }
    }

    /// The outcome's name in metrics and JSON.
    pub(crate) const fn as_str(self) -> &'static str {
        match self {
            Self::Sent2xx => "sent_2xx",
            Self::Sent3xx => "sent_3xx",
            Self::Sent4xx => "sent_4xx",
            Self::Sent5xx => "sent_5xx",
            Self::NoMatch => "no_match",
            Self::Thinned => "thinned",
            Self::Probe => "probe",
            Self::AlreadyMirrored => "already_mirrored",
            Self::RuleGone => "rule_gone",
            Self::Tls => "tls",
            Self::Http2 => "http2",
            Self::Upgrade => "upgrade",
            Self::Pipelined => "pipelined",
            Self::Malformed => "malformed",
            Self::Incomplete => "incomplete",
            Self::AnsweredEarly => "answered_early",
            Self::Unanswered => "unanswered",
            Self::TooLarge => "too_large",
            Self::RingFull => "ring_full",
            Self::MemoryFull => "memory_full",
            Self::RateLimited => "rate_limited",
            Self::QueueFull => "queue_full",
            Self::NoShadow => "no_shadow",
            Self::ShadowUnreachable => "shadow_unreachable",
            Self::ShadowTimeout => "shadow_timeout",
            Self::ShadowFailed => "shadow_failed",
            Self::SentOpen => "sent_open",
            Self::UnknownHeaders => "unknown_headers",
            Self::OpenStream => "open_stream",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_unit_variant("Outcome", *self as u32, self.as_str())
    }
}

impl From<CaptureError> for Outcome {
    fn from(error: CaptureError) -> Self {
        match error {
            CaptureError::Tls => Self::Tls,
            CaptureError::Http2 => Self::Http2,
            CaptureError::Upgrade => Self::Upgrade,
            CaptureError::Pipelined => Self::Pipelined,
            CaptureError::Malformed => Self::Malformed,
            CaptureError::Incomplete => Self::Incomplete,
            CaptureError::AnsweredEarly => Self::AnsweredEarly,
            CaptureError::Unanswered => Self::Unanswered,
            CaptureError::TooLarge => Self::TooLarge,
            CaptureError::RingFull => Self::RingFull,
            CaptureError::MemoryFull => Self::MemoryFull,
            CaptureError::UnknownHeaders => Self::UnknownHeaders,
            CaptureError::OpenStream => Self::OpenStream,
            CaptureError::Cancelled => Self::Cancelled,
        }
    }
}
