//! One request to the API server, and how it can fail.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};
use kube::{Client, client::Body};
use serde_json::Value;
use tokio::time::timeout;

use super::Backoff;

/// How long a response may keep us waiting. A busy API server queues a request for up to 15 s.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is obeyed in full.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Failure {
    pub cause: String,
    /// The API server's status code, if it has refused.
    pub code: Option<StatusCode>,
    /// How long the API server wants to be left alone.
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), code: None, retry_after: None }
    }

    /// From the innermost of a chain of errors, which tells a user what is wrong.
    pub fn caused_by(error: impl Error + Send + Sync + 'static) -> Self {
        Self::new(anyhow!(error).root_cause().to_string())
    }

    /// From a Kubernetes `Status`. A proxy may have sent something else, so every field is optional.
    pub fn refusal(code: StatusCode, status: &Value) -> Self {
        let cause =
            status["message"].as_str().map_or_else(|| code.to_string(), |text| text.chars().take(500).collect());
        let asked = status["details"]["retryAfterSeconds"].as_u64().map(Duration::from_secs);
        let implied = (code == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::from_secs(1));
        Self { cause, code: Some(code), retry_after: asked.or(implied) }
    }

    pub fn is(&self, code: StatusCode) -> bool {
        self.code == Some(code)
    }

    /// How long to wait before the next try: what the API server has asked for, and then a random while.
    pub fn wait(&self, backoff: &mut Backoff) -> Duration {
        self.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER) + Backoff::spread(backoff.next_wait())
    }
}

/// The body of a successful response, as it arrives. kube's own methods parse all of it, and lose `Retry-After`.
pub(crate) async fn send(client: &Client, request: Request<Vec<u8>>) -> Result<Body, Failure> {
    let exchange = async {
        let response = client.send(request.map(Body::from)).await.map_err(Failure::caused_by)?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let text = Limited::new(body, 64 << 10).collect().await.unwrap_or_default().to_bytes();
        let failure = Failure::refusal(head.status, &serde_json::from_slice(&text).unwrap_or_default());
        Err(Failure { retry_after: retry_after(&head.headers).or(failure.retry_after), ..failure })
    };
    timeout(PATIENCE, exchange).await.map_err(|_| Failure::new("the API server does not answer"))?
}

pub(super) async fn get(client: &Client, url: &str) -> Result<Body, Failure> {
    send(client, Request::get(url).body(Vec::new()).map_err(Failure::caused_by)?).await
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// The part of an error that tells a user what is wrong.
pub fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => Failure::caused_by(other).cause,
    }
}
