//! Counting and logging the errors of requests that are retried for ever.

use std::time::{Duration, Instant};

use hyper::StatusCode;
use tracing::warn;

use super::request::ApiError;
use crate::telemetry::Telemetry;

const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// Counts the errors of one activity, and logs one a minute.
pub(super) struct ErrorLog {
    /// Such as "watching services".
    activity: String,
    telemetry: Telemetry,
    last_logged: Option<Logged>,
}

struct Logged {
    at: Instant,
    code: Option<StatusCode>,
}

impl ErrorLog {
    pub fn new(activity: String, telemetry: Telemetry) -> Self {
        Self { activity, telemetry, last_logged: None }
    }

    /// Counts an error and perhaps logs it. Gives it back, with the activity named in its cause.
    pub fn record(&mut self, error: ApiError) -> ApiError {
        let cause = format!("{}: {}", self.activity, error.cause);
        // An expired resource version is routine.
        if !error.is(StatusCode::GONE) {
            self.telemetry.source_errors.inc();
            if self.is_worth_logging(&error) {
                warn!(cause, "the API server cannot be watched; retrying");
                self.last_logged = Some(Logged { at: Instant::now(), code: error.code });
            }
        }
        ApiError { cause, ..error }
    }

    fn is_worth_logging(&self, error: &ApiError) -> bool {
        let Some(last) = &self.last_logged else { return true };
        // A missing permission must not stay hidden behind a broken connection that was logged just before.
        let is_newly_forbidden = error.is(StatusCode::FORBIDDEN) && last.code != error.code;
        is_newly_forbidden || last.at.elapsed() >= LOG_INTERVAL
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn refusal(code: StatusCode) -> ApiError {
        ApiError::from_status(code, &Value::Null)
    }

    #[test]
    fn every_error_is_counted_but_an_expired_version() {
        let telemetry = Telemetry::default();
        let mut log = ErrorLog::new("watching pods".into(), telemetry.clone());
        assert_eq!(log.record(ApiError::new("broken")).cause, "watching pods: broken");
        log.record(ApiError::new("broken"));
        log.record(refusal(StatusCode::GONE));
        assert_eq!(telemetry.source_errors.get(), 2);
    }

    #[test]
    fn within_a_minute_only_a_new_403_is_logged() {
        let mut log = ErrorLog::new("watching pods".into(), Telemetry::default());
        assert!(log.is_worth_logging(&ApiError::new("broken")));
        log.record(ApiError::new("broken"));
        assert!(!log.is_worth_logging(&refusal(StatusCode::BAD_GATEWAY)));
        assert!(log.is_worth_logging(&refusal(StatusCode::FORBIDDEN)));
        log.record(refusal(StatusCode::FORBIDDEN));
        assert!(!log.is_worth_logging(&refusal(StatusCode::FORBIDDEN)));
    }
}
