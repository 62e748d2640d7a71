//! Asking the service proxy's own health ports, no more often than each needs.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::mpsc, time::sleep_until};

use super::{Backoff, Inputs};
use crate::{
    http::client::{self, Url},
    model::{Answer, Input, Key, Port, ProxyReply},
    rate::RateLimit,
    verdict::{Pace, Question},
};

const IN_FLIGHT: usize = 8;
/// Questions a second, whatever the number of ports.
const RATE: u32 = 200;
/// Time saved up for a burst, such as the first round.
const BURST: Duration = Duration::from_millis(2500);
const UNTIL: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(2));
/// The first reply makes the engine set another pace, which takes a while when thousands of ports start together.
const FIRST_AGAIN: Duration = Duration::from_secs(10);
const CLOSELY: Duration = Duration::from_millis(50);
const FOLLOW: Duration = Duration::from_secs(1);
const SELDOM: Duration = Duration::from_secs(30);

type Subject = (Key, Port);

/// Tells the asking task what to ask.
pub struct Asker(mpsc::UnboundedSender<(Subject, Option<Question>)>);

impl Asker {
    pub fn new(inputs: Inputs) -> (Self, impl Future<Output = Infallible>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), run(receiver, inputs))
    }

    /// Sets or withdraws the question about one of a Service's ports.
    pub fn set(&self, service: &Key, port: Port, question: Option<Question>) {
        let _ = self.0.send(((service.clone(), port), question));
    }
}

struct Entry {
    question: Question,
    backoff: Backoff,
    /// `None` while it is being asked.
    due: Option<Instant>,
}

#[derive(Default)]
struct Schedule {
    entries: HashMap<Subject, Entry>,
    queue: BTreeSet<(Instant, Subject)>,
}

impl Schedule {
    fn set(&mut self, subject: Subject, question: Option<Question>) {
        if let Some(due) = self.entries.remove(&subject).and_then(|entry| entry.due) {
            self.queue.remove(&(due, subject.clone()));
        }
        if let Some(question) = question {
            // Spread over the whole period, so that ports that agreed together are not asked together.
            let wait = if question.pace == Pace::Seldom { SELDOM.mul_f64(fastrand::f64()) } else { Duration::ZERO };
            let due = Instant::now() + wait;
            self.queue.insert((due, subject.clone()));
            self.entries.insert(subject, Entry { question, backoff: UNTIL, due: Some(due) });
        }
    }

    fn take(&mut self) -> Option<(Subject, Vec<IpAddr>)> {
        let (_, subject) = self.queue.pop_first()?;
        let entry = self.entries.get_mut(&subject)?;
        entry.due = None;
        Some((subject, entry.question.addresses.clone()))
    }

    fn repeat(&mut self, subject: Subject) {
        let Some(entry) = self.entries.get_mut(&subject).filter(|entry| entry.due.is_none()) else { return };
        let wait = match entry.question.pace {
            Pace::First => Backoff::jitter(FIRST_AGAIN),
            Pace::Until(_) => entry.backoff.next_wait(),
            Pace::Closely => Backoff::jitter(CLOSELY),
            Pace::Follow => Backoff::jitter(FOLLOW),
            Pace::Seldom => Backoff::jitter(SELDOM),
        };
        self.queue.insert((*entry.due.insert(Instant::now() + wait), subject));
    }
}

async fn run(mut questions: mpsc::UnboundedReceiver<(Subject, Option<Question>)>, inputs: Inputs) -> Infallible {
    let mut schedule = Schedule::default();
    let mut asking = FuturesUnordered::new();
    let mut limit = RateLimit::new(RATE, BURST);
    loop {
        let next = schedule.queue.first().map(|(due, _)| limit.next_turn().max(*due));
        let next = next.filter(|_| asking.len() < IN_FLIGHT);
        tokio::select! {
            Some((subject, question)) = questions.recv() => schedule.set(subject, question),
            () = sleep_until(next.unwrap_or_else(Instant::now).into()), if next.is_some() => {
                limit.book(Instant::now());
                asking.extend(schedule.take().map(|((service, port), addresses)| async move {
                    let reply = ask(&service, port, &addresses).await;
                    (service, port, reply)
                }));
            }
            Some((service, port, reply)) = asking.next() => {
                schedule.repeat((service.clone(), port));
                inputs.send(Input::ProxyReply { service, port, reply }).await;
            }
            else => std::future::pending().await,
        }
    }
}

/// Asks at each address in turn, until one answers.
pub async fn ask(service: &Key, port: Port, addresses: &[IpAddr]) -> ProxyReply {
    for &address in addresses {
        let url = Url { authority: SocketAddr::new(address, port.number).to_string(), path: "/healthz".into() };
        if let Ok(response) = client::get(&url, Duration::from_secs(1), 4096).await {
            let weight = response.headers().get(Answer::WEIGHT_HEADER).map(|weight| weight.as_bytes());
            return match Answer::parse(response.status().as_u16(), weight, response.body()) {
                Some(answer) if answer.service == *service => ProxyReply::Answer(answer),
                _ => ProxyReply::Foreign,
            };
        }
    }
    ProxyReply::Unreachable
}
