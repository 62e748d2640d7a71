//! How one pair differs, or why that cannot be said.

use nodepulse_diff::Kind;

use crate::tap::BodyError;

/// The most characters of a value that an example has.
const VALUE_MAX: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub kind: Kind,
    /// What differs, such as a field's path. It has no value of a body's.
    pub subject: String,
    /// Production's value and the shadow's, if examples are kept.
    pub values: Option<[String; 2]>,
}

impl Difference {
    pub(super) fn new(kind: Kind, subject: impl Into<String>) -> Self {
        Self { kind, subject: subject.into(), values: None }
    }
}

/// Why a pair is neither the same nor different. `docs/comparing.md` explains each reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncompared {
    Body(BodyError),
    Encoding,
    NotSent,
    ProductionSlow,
    ControlFailed,
    Credentials,
}

impl From<BodyError> for Uncompared {
    fn from(error: BodyError) -> Self {
        Self::Body(error)
    }
}

impl Uncompared {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Body(BodyError::Stream) => "stream",
            Self::Body(BodyError::TooLarge) => "too_large",
            Self::Body(BodyError::LostSegment) => "lost_segment",
            Self::Body(BodyError::CutShort) => "cut_short",
            Self::Body(BodyError::Malformed) => "malformed",
            Self::Body(BodyError::MemoryFull) => "memory_full",
            Self::Body(BodyError::UnknownHeaders) => "unknown_headers",
            Self::Encoding => "unknown_encoding",
            Self::NotSent => "not_sent",
            Self::ProductionSlow => "production_slow",
            Self::ControlFailed => "control_failed",
            Self::Credentials => "credentials",
        }
    }
}

/// The start of a text, with an ellipsis if there is more.
pub(super) fn excerpt(text: &str) -> String {
    text.char_indices().nth(VALUE_MAX).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
