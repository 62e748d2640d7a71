//! Verdicts, and the tree of reasons behind one.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The name resolves to ready endpoints, or the check passes.
    Bound,
    /// The thing exists, with nothing ready.
    Empty,
    /// There is no such thing.
    Neg,
    /// The answer cannot be trusted.
    Fail,
}

impl Verdict {
    /// The verdict as it is written in text, headers and JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Bound => "bound",
            Self::Empty => "empty",
            Self::Neg => "neg",
            Self::Fail => "fail",
        }
    }

    /// The HTTP status code that stands for the verdict.
    pub fn status(self) -> u16 {
        match self {
            Self::Bound => 200,
            Self::Empty | Self::Fail => 503,
            Self::Neg => 404,
        }
    }

    /// The verdict on something that has this many ready endpoints.
    #[doc(hidden)]
    pub fn of_count(count: u32) -> Self {
        if count > 0 { Self::Bound } else { Self::Empty }
    }
}

/// Whose endpoints a verdict is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Endpoints on this node
    Node,
    /// Endpoints anywhere
    Cluster,
}

/// A verdict on one thing, and the verdicts that it rests on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub name: String,
    pub verdict: Verdict,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Reason>,
}

impl Reason {
    pub fn new(name: impl Into<String>, verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { name: name.into(), verdict, reason: reason.into(), children: Vec::new() }
    }

    /// This reason, with these children in place of any that it had.
    #[must_use]
    pub fn with(self, children: Vec<Self>) -> Self {
        Self { children, ..self }
    }
}
