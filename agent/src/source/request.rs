//! One request to the API server, and how it can fail.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};
use kube::{Client, client::Body};
use serde_json::Value;
use tokio::time::timeout;

use super::backoff::{Backoff, spread};

/// How long a response may keep us waiting. A busy API server queues a request for up to 15 s.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is obeyed in full.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// The back-off of a read that is tried until it succeeds.
pub(super) fn read_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(500), Duration::from_secs(10))
}

/// Why a request to the API server has failed, or a watch has broken off.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct ApiError {
    pub cause: String,
    /// The API server's status code, if it has refused.
    pub code: Option<StatusCode>,
    /// How long the API server has asked us to wait before the next request.
    pub retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), code: None, retry_after: None }
    }

    /// Takes its cause from the innermost of a chain of errors, which tells a user what is wrong.
    pub fn caused_by(error: impl Error + Send + Sync + 'static) -> Self {
        Self::new(anyhow!(error).root_cause().to_string())
    }

    /// Reads a Kubernetes `Status` object. An HTTP proxy may have sent something else, so every field is optional.
    pub fn from_status(code: StatusCode, status: &Value) -> Self {
        let cause = match status["message"].as_str() {
            Some(message) => message.chars().take(500).collect(),
            None => code.to_string(),
        };
        let asked = status["details"]["retryAfterSeconds"].as_u64().map(Duration::from_secs);
        let implied = (code == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::from_secs(1));
        Self { cause, code: Some(code), retry_after: asked.or(implied) }
    }

    /// Whether the API server has refused with this status code.
    pub fn is(&self, code: StatusCode) -> bool {
        self.code == Some(code)
    }

    /// How long to wait before the next try: what the API server has asked for, and then a random while.
    pub fn retry_delay(&self, backoff: &mut Backoff) -> Duration {
        self.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER) + spread(backoff.next_wait())
    }
}

/// Sends a request, and gives the body of a successful response as a stream. kube's own methods parse the whole body,
/// and lose `Retry-After`.
pub(crate) async fn send(client: &Client, request: Request<Vec<u8>>) -> Result<Body, ApiError> {
    let exchange = async {
        let response = client.send(request.map(Body::from)).await.map_err(ApiError::caused_by)?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let text = Limited::new(body, 64 << 10).collect().await.unwrap_or_default().to_bytes();
        let error = ApiError::from_status(head.status, &serde_json::from_slice(&text).unwrap_or_default());
        Err(ApiError { retry_after: retry_after(&head.headers).or(error.retry_after), ..error })
    };
    timeout(RESPONSE_TIMEOUT, exchange).await.map_err(|_| ApiError::new("the API server does not answer"))?
}

pub(super) async fn get(client: &Client, url: &str) -> Result<Body, ApiError> {
    send(client, Request::get(url).body(Vec::new()).map_err(ApiError::caused_by)?).await
}

/// The next piece of a body, or `None` at its end.
pub(super) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, ApiError> {
    let frame = body.frame().await.transpose().map_err(ApiError::caused_by)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

/// The part of an error that tells a user what is wrong.
pub fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => ApiError::caused_by(other).cause,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_retry_waits_as_long_as_the_api_server_asks_within_a_limit() {
        let whole_seconds =
            |code, status: Value| ApiError::from_status(code, &status).retry_delay(&mut read_backoff()).as_secs();
        let asking = |seconds: u64| json!({ "details": { "retryAfterSeconds": seconds } });
        assert_eq!(whole_seconds(StatusCode::SERVICE_UNAVAILABLE, Value::Null), 0);
        assert_eq!(whole_seconds(StatusCode::TOO_MANY_REQUESTS, Value::Null), 1);
        assert_eq!(whole_seconds(StatusCode::TOO_MANY_REQUESTS, asking(7)), 7);
        assert_eq!(whole_seconds(StatusCode::TOO_MANY_REQUESTS, asking(u64::MAX)), 300);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |text: &str| retry_after(&[(RETRY_AFTER, text.parse().unwrap())].into_iter().collect());
        assert_eq!(read("7"), Some(Duration::from_secs(7)));
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!((3500..=3600).contains(&read(&in_an_hour).unwrap().as_secs()));
        assert_eq!(read("Thu, 01 Jan 1970 00:00:00 GMT"), None);
        assert_eq!(read("soon"), None);
    }
}
