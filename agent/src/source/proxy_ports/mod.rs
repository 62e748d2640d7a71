//! Polling the service proxy's own health ports, no more often than each needs.

mod schedule;

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use schedule::{Schedule, ServicePort};
use tokio::{sync::mpsc, time::sleep_until};

use super::Inputs;
pub use crate::compat::source::in_proxy_ports::*;
use crate::{
    http::client::{self, Url},
    model::{Answer, Input, Key, Port, ProxyReply},
    rate::RateLimit,
    verdict::Question,
};

const MAX_IN_FLIGHT: usize = 8;
/// Requests a second, whatever the number of ports.
const RATE: u32 = 200;
/// How much unused time the rate limit saves up for a burst, such as the first round.
const BURST: Duration = Duration::from_millis(2500);
const TIMEOUT: Duration = Duration::from_secs(1);
const BODY_MAX: usize = 4096;

/// A port, and the question to ask it from now on, if any.
type Update = (ServicePort, Option<Question>);

/// A handle on the task that polls the service proxy's health ports. Each reply becomes an `Input::ProxyReply`.
#[doc(hidden)]
pub struct ProxyPortPoller {
    updates: mpsc::UnboundedSender<Update>,
}

impl ProxyPortPoller {
    /// Gives the handle, and the task for the caller to spawn.
    pub fn new(inputs: Inputs) -> (Self, impl Future<Output = Infallible>) {
        let (updates, receiver) = mpsc::unbounded_channel();
        (Self { updates }, run(receiver, inputs))
    }

    /// Sets or withdraws the question about one of a Service's ports.
    pub fn set(&self, service: &Key, port: Port, question: Option<Question>) {
        // The task goes away only when the process is about to.
        let _ = self.updates.send((ServicePort { service: service.clone(), port }, question));
    }
}

async fn run(mut updates: mpsc::UnboundedReceiver<Update>, inputs: Inputs) -> Infallible {
    let mut schedule = Schedule::new(Instant::now());
    let mut in_flight = FuturesUnordered::new();
    let mut rate_limit = RateLimit::new(RATE, BURST);
    loop {
        let next_request_at = if in_flight.len() < MAX_IN_FLIGHT {
            schedule.next_due().map(|due| due.max(rate_limit.next_turn()))
        } else {
            None
        };
        tokio::select! {
            Some((target, question)) = updates.recv() => schedule.set(target, question, Instant::now()),
            () = sleep_until(next_request_at.unwrap_or_else(Instant::now).into()), if next_request_at.is_some() => {
                rate_limit.book(Instant::now());
                if let Some((target, addresses)) = schedule.start_next() {
                    in_flight.push(async move {
                        let reply = ask(&target.service, target.port, &addresses).await;
                        (target, reply)
                    });
                }
            }
            Some((target, reply)) = in_flight.next() => {
                schedule.finish(&target, Instant::now());
                inputs.send(Input::ProxyReply { service: target.service, port: target.port, reply }).await;
            }
            else => std::future::pending().await,
        }
    }
}

/// Asks the service proxy's health port for a Service once, at each address in turn until one answers.
pub async fn ask(service: &Key, port: Port, addresses: &[IpAddr]) -> ProxyReply {
    for &address in addresses {
        let url = Url { authority: SocketAddr::new(address, port.number).to_string(), path: "/healthz".into() };
        if let Ok(response) = client::get(&url, TIMEOUT, BODY_MAX).await {
            let weight = response.headers().get(Answer::WEIGHT_HEADER).map(|weight| weight.as_bytes());
            return match Answer::parse(response.status().as_u16(), weight, response.body()) {
                Some(answer) if answer.service == *service => ProxyReply::Answer(answer),
                _ => ProxyReply::Foreign,
            };
        }
    }
    ProxyReply::Unreachable
}
