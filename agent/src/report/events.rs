//! Kubernetes Events for what a user must fix.
//!
//! Every node finds the same problem. An Event's name follows from the object and the words, so the first node
//! creates it and the others are told that it exists.

use std::{convert::Infallible, hash::Hasher, time::Duration};

use hyper::StatusCode;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{Client, Resource, api::PostParams, core::Request};
use siphasher::sip::SipHasher13;
use tokio::{sync::mpsc, time::sleep};
use tracing::warn;

use crate::{
    model::Problem,
    source::{
        backoff::Backoff,
        request::{self, ApiError},
    },
};

/// How many times an Event is sent to an API server that is away or busy.
const TRIES: u32 = 6;

/// The object that has a problem.
#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: &'static str,
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
}

/// Logs problems, and queues them as Events if there is a cluster.
#[derive(Default)]
pub struct Reporter {
    queue: Option<mpsc::Sender<(Subject, Problem)>>,
}

impl Reporter {
    pub fn new(client: Client) -> (Self, impl Future<Output = Infallible>) {
        let (sender, receiver) = mpsc::channel(256);
        (Self { queue: Some(sender) }, run(client, receiver))
    }

    pub fn report(&self, subject: Subject, problem: &Problem) {
        warn!(kind = subject.kind, namespace = subject.namespace, name = subject.name, "{}", problem.message);
        if let Some(queue) = &self.queue {
            // When the queue is full, the log and the explain tree still have it.
            let _ = queue.try_send((subject, problem.clone()));
        }
    }
}

async fn run(client: Client, mut queue: mpsc::Receiver<(Subject, Problem)>) -> Infallible {
    let mut has_logged_failure = false;
    while let Some((subject, problem)) = queue.recv().await {
        // Spreads the nodes' requests, and bounds each node's rate.
        sleep(Duration::from_millis(fastrand::u64(100..1000))).await;
        let namespace = subject.namespace.clone().unwrap_or_else(|| "default".into());
        if let Err(ApiError { cause, .. }) = create(&client, &namespace, &event(subject, problem)).await
            && !has_logged_failure
        {
            has_logged_failure = true;
            warn!(cause, "cannot create an Event; problems still show here and in `nodepulse explain`");
        }
    }
    std::future::pending().await
}

async fn create(client: &Client, namespace: &str, event: &Event) -> Result<(), ApiError> {
    let body = serde_json::to_vec(event).map_err(ApiError::caused_by)?;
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

fn event(subject: Subject, problem: Problem) -> Event {
    let mut hasher = SipHasher13::new();
    hasher.write(subject.uid.as_bytes());
    hasher.write(problem.message.as_bytes());
    let now = Some(Time(Timestamp::now()));
    Event {
        metadata: ObjectMeta { name: Some(format!("nodepulse.{:016x}", hasher.finish())), ..Default::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(subject.kind.into()),
            namespace: subject.namespace,
            name: Some(subject.name),
            uid: Some(subject.uid),
            ..Default::default()
        },
        type_: Some("Warning".into()),
        reason: Some(problem.reason.into()),
        message: Some(problem.message),
        source: Some(EventSource { component: Some("nodepulse".into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Default::default()
    }
}
