//! What a user must fix, and the agent works around meanwhile.

/// It is logged, shown by `explain`, and reported as a Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// The `reason` of the Event.
    pub reason: &'static str,
    pub message: String,
}

/// Every `reason` that an Event of the agent's can have.
#[derive(Clone, Copy)]
pub(crate) enum ProblemKind {
    IneffectiveIgnore,
    IneffectiveWeight,
    InvalidAnnotation,
    LastNodeDrained,
    MirroringFailed,
    PortConflict,
    ProbesThrottled,
}

impl ProblemKind {
    pub fn with(self, message: impl Into<String>) -> Problem {
        let reason = match self {
            Self::IneffectiveIgnore => "IneffectiveIgnore",
            Self::IneffectiveWeight => "IneffectiveWeight",
            Self::InvalidAnnotation => "InvalidAnnotation",
            Self::LastNodeDrained => "LastNodeDrained",
            Self::MirroringFailed => "MirroringFailed",
            Self::PortConflict => "PortConflict",
            Self::ProbesThrottled => "ProbesThrottled",
        };
        Problem { reason, message: message.into() }
    }
}
