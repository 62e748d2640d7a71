//! The conditions in a route's status.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Why a condition in a route's status is false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    /// The condition's `reason`, which is one of the Gateway API's words.
    pub reason: &'static str,
    pub message: String,
}

impl Objection {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// The objection to something that a passive tap cannot do.
    pub fn unsupported(message: impl Into<String>) -> Self {
        ObjectionKind::UnsupportedValue.with(message)
    }
}

/// The Gateway API's reasons for a false condition, as far as they apply to a Service's routes.
#[derive(Clone, Copy)]
pub(crate) enum ObjectionKind {
    BackendNotFound,
    InvalidKind,
    NoMatchingParent,
    NotAllowedByListeners,
    RefNotPermitted,
    UnsupportedValue,
}

impl ObjectionKind {
    pub fn with(self, message: impl Into<String>) -> Objection {
        let reason = match self {
            Self::BackendNotFound => "BackendNotFound",
            Self::InvalidKind => "InvalidKind",
            Self::NoMatchingParent => "NoMatchingParent",
            Self::NotAllowedByListeners => "NotAllowedByListeners",
            Self::RefNotPermitted => "RefNotPermitted",
            Self::UnsupportedValue => "UnsupportedValue",
        };
        Objection::new(reason, message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    /// Kept as it was written, so that a condition that has not changed compares equal.
    pub last_transition_time: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ConditionKind {
    Accepted,
    ResolvedRefs,
    PartiallyInvalid,
    /// The route may have lost its rate to an old CRD.
    #[serde(rename = "nodepulse.io/RateDropped")]
    RateDropped,
    /// A condition of another controller's.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ConditionStatus {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Condition {
    /// The conditions of one entry of `status.parents`. Any that cannot be read is skipped.
    pub fn all_in(entry: &Value) -> impl Iterator<Item = Self> {
        let written = entry["conditions"].as_array().into_iter().flatten();
        written.filter_map(|condition| Self::deserialize(condition).ok())
    }
}
