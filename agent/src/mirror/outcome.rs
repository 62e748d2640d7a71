use serde::Serialize;

/// How a sampled request ended. `docs/mirroring.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[serde(rename = "sent_2xx")]
    Sent2xx,
    #[serde(rename = "sent_3xx")]
    Sent3xx,
    #[serde(rename = "sent_4xx")]
    Sent4xx,
    #[serde(rename = "sent_5xx")]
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

    // The shadow's doing.
    NoShadow,
    ShadowUnreachable,
    ShadowTimeout,
    ShadowFailed,
}

impl Outcome {
    /// The word for it in metrics.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}
