use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Resolves to ready endpoints; for a check, that it passes.
    Bound,
    /// Exists, with nothing ready.
    Empty,
    /// No such thing.
    Neg,
    /// Cannot be trusted.
    Fail,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Bound => "bound",
            Self::Empty => "empty",
            Self::Neg => "neg",
            Self::Fail => "fail",
        }
    }

    pub fn status(self) -> u16 {
        match self {
            Self::Bound => 200,
            Self::Empty | Self::Fail => 503,
            Self::Neg => 404,
        }
    }

    pub(super) fn of_count(count: u32) -> Self {
        if count > 0 { Self::Bound } else { Self::Empty }
    }
}

/// Whose endpoints a verdict is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Endpoints on this node
    Node,
    /// Endpoints anywhere
    Cluster,
}

/// A verdict on one thing, and those that it rests on.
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

    #[must_use]
    pub fn with(self, children: Vec<Self>) -> Self {
        Self { children, ..self }
    }
}

/// "1 ready endpoint", "2 ready endpoints".
pub(super) fn ready_endpoints(count: u32) -> String {
    match count {
        0 => "no ready endpoint".into(),
        1 => "1 ready endpoint".into(),
        _ => format!("{count} ready endpoints"),
    }
}
