//! What one shadow has made of a copy, beside what production made of the request.

use std::time::Duration;

use nodepulse_diff::Kind;

use super::{
    body,
    difference::{Difference, Uncompared},
};
use crate::{
    model::Comparison,
    tap::{BodyError, CapturedResponse, Exchange, ResponseStatus, grpc},
};

/// A larger request takes more than one flight to reach a shadow, and that time would be counted as the shadow's.
const TIMED_REQUEST_MAX: usize = 12 << 10;

/// What has become of a copy.
pub(crate) enum Reply {
    Answered(Answer),
    /// The shadow has no ready pod, or gave no status within this time.
    Silent(Duration),
    /// For a reason of the agent's own.
    NotSent,
}

pub(crate) struct Answer {
    pub status: ResponseStatus,
    /// The time to the first byte, less the way there and back.
    pub latency: Duration,
    /// `None` if it has not been read.
    pub response: Option<Result<CapturedResponse, BodyError>>,
}

/// The shadow's part in a pair, or the control's.
pub(crate) struct Side {
    /// `None` without an answer.
    pub(super) status: Option<ResponseStatus>,
    pub(super) latency: Option<Duration>,
    pub(super) differences: Result<Vec<Difference>, Uncompared>,
}

impl Side {
    pub fn new(exchange: &Exchange, reply: Reply, options: &Comparison) -> Self {
        let unanswered = |differences| Self { status: None, latency: None, differences };
        let answer = match (reply, exchange.status) {
            (Reply::Answered(answer), _) => answer,
            (Reply::NotSent, _) => return unanswered(Err(Uncompared::NotSent)),
            (Reply::Silent(_), Err(error)) => return unanswered(Err(error.into())),
            (Reply::Silent(patience), _) if exchange.time_to_status() > patience / 2 => {
                return unanswered(Err(Uncompared::ProductionSlow));
            }
            (Reply::Silent(_), _) => return unanswered(Ok(vec![Difference::new(Kind::NoAnswer, "")])),
        };
        Self {
            status: Some(answer.status),
            latency: is_timed(exchange).then_some(answer.latency),
            differences: differences(exchange, &answer, options),
        }
    }

    /// Whether it differs in what can be said without a body.
    pub(super) fn differs_outright(&self) -> bool {
        self.differences.iter().flatten().any(|difference| matches!(difference.kind, Kind::NoAnswer | Kind::Status))
    }
}

/// A call with several messages is not: production has worked on each as it came, and a shadow gets them all at once.
fn is_timed(exchange: &Exchange) -> bool {
    let Ok(request) = &exchange.request else { return false };
    let has_several_messages =
        request.is_grpc() && grpc::split_message(&request.body).is_some_and(|(_, rest)| !rest.is_empty());
    request.body.len() <= TIMED_REQUEST_MAX && !has_several_messages
}

fn differences(exchange: &Exchange, answer: &Answer, options: &Comparison) -> Result<Vec<Difference>, Uncompared> {
    let status = exchange.status?;
    if status != answer.status {
        return Ok(vec![Difference::new(Kind::Status, statuses(Some(status), Some(answer.status)))]);
    }
    if !options.reads_bodies {
        return Ok(Vec::new());
    }
    // The rule may have come after the response began.
    let production = exchange.response.as_ref().ok_or(BodyError::LostSegment)?.as_ref().map_err(|error| *error)?;
    match answer.response.as_ref().ok_or(BodyError::LostSegment)? {
        Ok(shadow) => body::compare(production, shadow, options),
        Err(BodyError::TooLarge) => Err(BodyError::TooLarge.into()),
        // Production's body has ended, and in good order.
        Err(_) => Ok(vec![Difference::new(Kind::Body, "does not end properly")]),
    }
}

/// Such as `403 → 404`, or `OK → NOT_FOUND`.
pub(super) fn statuses(production: Option<ResponseStatus>, shadow: Option<ResponseStatus>) -> String {
    [production, shadow].map(|status| status.map_or("none".into(), |status| status.to_string())).join(" → ")
}

/// A latency must be over this many times another to count as slower.
pub(crate) const SLOWER_FACTOR: u32 = 2;

/// The ways in which one latency is worse than another.
pub(super) fn delays(own: Duration, other: Duration) -> impl Iterator<Item = Kind> {
    let limits = [(Kind::Slower, SLOWER_FACTOR, 5), (Kind::Stalled, 5, 500)];
    let is_beyond = move |(_, times, millis): &(Kind, u32, u64)| own > other * *times + Duration::from_millis(*millis);
    limits.into_iter().filter(is_beyond).map(|(kind, ..)| kind)
}
