//! Kubernetes Events for what a user must fix, for drains, and for endpoints that are vetoed or degraded.
//!
//! Every node finds the same problem, and a dependency that pods share fails them on all nodes at once. So an Event's name
//! follows from what it is about: the first node creates it, and the others are told that it exists.

use std::{
    convert::Infallible,
    hash::Hasher,
    time::{Duration, Instant},
};

use hyper::StatusCode;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{Client, Resource, api::PostParams, core::Request};
use siphasher::sip::SipHasher13;
use tokio::{sync::mpsc, time::sleep};
use tracing::{info, warn};

use crate::{
    model::Problem,
    rate::RateLimit,
    recent::Recent,
    source::{
        backoff::Backoff,
        request::{self, ApiError},
    },
};

/// How many times an Event is sent to an API server that is away or busy.
const TRIES: u32 = 6;
/// Each node sends a burst of Events for drains, and then one at this spacing. So it does for endpoints.
const SPACING: Duration = Duration::from_secs(60);
const BURST: u32 = 6;
/// A Service gets one Event of each reason for all of its endpoints in this time, on whichever nodes.
const ENDPOINT_WINDOW_SECONDS: i64 = 300;

/// How often a problem that lasts gets a new Event.
pub const REMINDER_PERIOD: Duration = Duration::from_secs(30 * 60);

const NORMAL: &str = "Normal";
const WARNING: &str = "Warning";

/// The object that an Event is about.
#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: &'static str,
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
}

/// Logs what is reported, and queues it as Events if there is a cluster.
pub struct Reporter {
    queue: Option<mpsc::Sender<Event>>,
    drain_limit: RateLimit,
    endpoint_limit: RateLimit,
    /// The names of the Events for endpoints that this node has sent.
    sent_for_endpoints: Recent<String, (), 16>,
}

impl Default for Reporter {
    fn default() -> Self {
        let limit = || RateLimit::spaced(SPACING, SPACING * (BURST - 1));
        Self { queue: None, drain_limit: limit(), endpoint_limit: limit(), sent_for_endpoints: Recent::default() }
    }
}

impl Reporter {
    pub fn new(client: Client) -> (Self, impl Future<Output = Infallible>) {
        let (sender, receiver) = mpsc::channel(256);
        (Self { queue: Some(sender), ..Self::default() }, run(client, receiver))
    }

    /// A reporter whose Events go nowhere but to the receiver.
    #[cfg(test)]
    pub fn queueing() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(1000);
        (Self { queue: Some(sender), ..Self::default() }, receiver)
    }

    pub fn report(&self, subject: Subject, problem: &Problem) {
        warn!(kind = subject.kind, namespace = subject.namespace, name = subject.name, "{}", problem.message);
        let name = event_name(&subject, &problem.message);
        self.send(event(name, subject, WARNING, problem.reason, problem.message.clone()));
    }

    /// Reports a problem again, since the API server keeps an Event for only an hour.
    pub fn remind(&self, subject: Subject, problem: &Problem) {
        let window = Timestamp::now().as_second() / REMINDER_PERIOD.as_secs() as i64;
        let name = event_name(&subject, &format!("{} {window}", problem.message));
        self.send(event(name, subject, WARNING, problem.reason, problem.message.clone()));
    }

    /// Reports what has begun to drain a node, or with `None` that nothing does any more.
    pub fn report_drain(&mut self, node: Subject, cause: Option<String>, now: Instant) {
        let reason = if cause.is_some() { "Drained" } else { "Undrained" };
        let message = cause.unwrap_or_else(|| "node no longer drained".into());
        info!("{message}");
        if self.drain_limit.allows(now) {
            self.send(event(event_name(&node, &Timestamp::now().to_string()), node, NORMAL, reason, message));
        }
    }

    pub fn report_endpoint(&mut self, service: Subject, reason: &str, message: String, now: Instant) {
        let name =
            event_name(&service, &format!("{reason} {}", Timestamp::now().as_second() / ENDPOINT_WINDOW_SECONDS));
        if !self.sent_for_endpoints.contains(&name) && self.endpoint_limit.allows(now) {
            warn!(namespace = service.namespace, name = service.name, "{message}");
            self.sent_for_endpoints.insert(name.clone(), ());
            self.send(event(name, service, WARNING, reason, message));
        }
    }

    fn send(&self, event: Event) {
        if let Some(queue) = &self.queue {
            // When the queue is full, the log and the explain tree still have it.
            let _ = queue.try_send(event);
        }
    }
}

async fn run(client: Client, mut queue: mpsc::Receiver<Event>) -> Infallible {
    let mut has_logged_failure = false;
    while let Some(event) = queue.recv().await {
        // Spreads the nodes' requests, and bounds each node's rate.
        sleep(Duration::from_millis(fastrand::u64(100..1000))).await;
        if let Err(ApiError { cause, .. }) = create(&client, &event).await
            && !has_logged_failure
        {
            has_logged_failure = true;
            warn!(cause, "cannot create an Event; problems still show here and in `nodepulse explain`");
        }
    }
    std::future::pending().await
}

async fn create(client: &Client, event: &Event) -> Result<(), ApiError> {
    let body = serde_json::to_vec(event).map_err(ApiError::caused_by)?;
    let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
    let events = Request::new(Event::url_path(&(), Some(namespace)));
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    let mut tries = 0;
    loop {
        let post = events.create(&PostParams::default(), body.clone()).map_err(ApiError::caused_by)?;
        let failure = match request::send(client, post).await {
            Err(failure) if !failure.is(StatusCode::CONFLICT) => failure,
            // A conflict means that another node has created the Event.
            _ => return Ok(()),
        };
        tries += 1;
        let is_transient = failure.retry_after.is_some() || failure.code.is_none_or(|code| code.is_server_error());
        if !is_transient || tries == TRIES {
            return Err(failure);
        }
        sleep(failure.retry_delay(&mut backoff)).await;
    }
}

/// The name that every node gives to the Event about this `occasion`.
fn event_name(subject: &Subject, occasion: &str) -> String {
    let mut hasher = SipHasher13::new();
    hasher.write(subject.uid.as_bytes());
    hasher.write(occasion.as_bytes());
    format!("nodepulse.{:016x}", hasher.finish())
}

fn event(name: String, subject: Subject, type_: &str, reason: &str, message: String) -> Event {
    let now = Some(Time(Timestamp::now()));
    Event {
        metadata: ObjectMeta { name: Some(name), ..Default::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(subject.kind.into()),
            namespace: subject.namespace,
            name: Some(subject.name),
            uid: Some(subject.uid),
            ..Default::default()
        },
        type_: Some(type_.into()),
        reason: Some(reason.into()),
        message: Some(message),
        source: Some(EventSource { component: Some("nodepulse".into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(kind: &'static str, name: &str) -> Subject {
        Subject { kind, namespace: None, name: name.into(), uid: name.into() }
    }

    /// The Events that one node queues.
    fn queued(report: impl FnOnce(&mut Reporter, Instant)) -> Vec<Event> {
        let (mut reporter, mut receiver) = Reporter::queueing();
        report(&mut reporter, Instant::now());
        std::iter::from_fn(|| receiver.try_recv().ok()).collect()
    }

    #[test]
    fn a_drain_that_flaps_gets_a_burst_of_events_and_then_one_a_minute() {
        let events = queued(|reporter, start| {
            for second in 0..150 {
                let cause = (second % 2 == 0).then(|| "a taint".into());
                reporter.report_drain(subject("Node", "here"), cause, start + Duration::from_secs(second));
            }
        });
        assert_eq!(events.len(), 6 + 2);
    }

    #[test]
    fn a_services_vetoes_share_an_event_and_leave_room_for_another_services() {
        let events = queued(|reporter, now| {
            for service in ["web"; 100].into_iter().map(String::from).chain((0..100).map(|n| n.to_string())) {
                reporter.report_endpoint(subject("Service", &service), "EndpointVetoed", "a pod fails".into(), now);
            }
        });
        let about_web = events.iter().filter(|event| event.involved_object.name.as_deref() == Some("web")).count();
        // A new window may begin meanwhile.
        assert!((1..=2).contains(&about_web), "{about_web}");
        assert_eq!(events.len(), 6);
    }
}
