//! One request on its way to a shadow and its control, and their replies on the way to the comparison.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hyper::header::HeaderName;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Outcome, connections::Reading, counters::PendingOutcome, http2, queue::ShadowQueue, replay};
use crate::{
    compare::{Pair, Reply, SharedWindow, Side},
    model::{Comparison, Key},
    tap::{CapturedRequest, Exchange},
};

/// A copy that has got its room in a shadow's queue, or what its comparison is to make of the refusal.
pub(super) type Admission = Result<Admitted, Reply>;

pub(super) struct Admitted {
    pub queue: Arc<ShadowQueue>,
    pub room: OwnedSemaphorePermit,
    pub endpoint: SocketAddr,
    pub outcome: PendingOutcome,
}

/// What the copies of one request for one rule have in common.
pub(super) struct Copies<'a> {
    pub exchange: &'a Exchange,
    pub request: &'a CapturedRequest,
    pub service: Key,
    pub strip: Vec<HeaderName>,
    pub timeout: Duration,
}

impl Copies<'_> {
    pub async fn send(&self, shadow: Admitted) {
        self.send_one(shadow, Reading::Head).await;
    }

    pub async fn compare(
        &self,
        shadow: Admission,
        control: Option<Admission>,
        options: &Comparison,
        to: &SharedWindow,
    ) {
        let has_body = options.reads_bodies && matches!(self.exchange.response, Some(Ok(_)));
        let reading = if has_body { Reading::TimedBody } else { Reading::TimedHead };
        // Each body is dropped as soon as it has been compared, however long the other takes.
        let side = async |admission: Admission| match admission {
            Ok(admitted) => Side::new(self.exchange, self.send_one(admitted, reading).await, options),
            Err(reply) => Side::new(self.exchange, reply, options),
        };
        let (shadow, control) = tokio::join!(side(shadow), async { Some(side(control?).await) });
        let Self { exchange, request, strip: stripped, .. } = self;
        let keeps_examples = options.keeps_examples;
        to.record(&Pair { id: &exchange.id(), exchange, request, stripped, keeps_examples, shadow, control });
    }

    async fn send_one(&self, Admitted { queue, room: _room, endpoint, outcome }: Admitted, reading: Reading) -> Reply {
        let mut deadline = Instant::now() + self.timeout;
        let Some(turn) = queue.wait_for_turn(deadline).await else {
            outcome.record(Outcome::ShadowTimeout);
            return Reply::NotSent;
        };
        if reading != Reading::Head {
            // The time in our queue must not be held against a shadow.
            deadline = Instant::now() + self.timeout;
        }
        let Self { request, service, strip, .. } = self;
        let sent = if request.version == CapturedRequest::HTTP2 {
            let Some(copy) = replay::http2_copy(request, service, &self.exchange.id(), strip) else {
                outcome.record(Outcome::Malformed);
                return Reply::NotSent;
            };
            Box::pin(http2::send(&queue.channels, endpoint, &copy, reading, turn, deadline)).await
        } else {
            let copy = replay::copy(request, service, &self.exchange.id(), strip);
            let sent = queue.connections.send(endpoint, copy, request.method == "HEAD", reading, deadline).await;
            sent.map(|(outcome, answer)| (outcome, Reply::Answered(answer)))
        };
        outcome.record(sent.as_ref().map_or_else(|failure| *failure, |(outcome, _)| *outcome));
        sent.map_or(Reply::Silent(self.timeout), |(_, reply)| reply)
    }
}
