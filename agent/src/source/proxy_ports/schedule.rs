//! When each of the service proxy's health ports is asked next.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::{
    model::{Key, Port},
    source::backoff::{Backoff, jitter},
    verdict::{Pace, Question},
};

// The period of each `Pace`.
/// The first reply makes the engine set another pace, which takes a while when thousands of ports start together.
const FIRST_PERIOD: Duration = Duration::from_secs(10);
const UNTIL_MIN_PERIOD: Duration = Duration::from_millis(10);
const UNTIL_MAX_PERIOD: Duration = Duration::from_secs(2);
const CLOSELY_PERIOD: Duration = Duration::from_millis(50);
const FOLLOW_PERIOD: Duration = Duration::from_secs(1);
const SELDOM_PERIOD: Duration = Duration::from_secs(30);

/// A Service's health port in one IP family.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct ServicePort {
    pub service: Key,
    pub port: Port,
}

struct Entry {
    question: Question,
    /// Only for `Pace::Until`. It is boxed, since few among thousands of ports have that pace.
    backoff: Option<Box<Backoff>>,
    /// `None` while a request is in flight.
    due_at: Option<Instant>,
}

impl Entry {
    fn next_wait(&mut self) -> Duration {
        match self.question.pace {
            Pace::First => jitter(FIRST_PERIOD),
            Pace::Until(_) => {
                let start = || Box::new(Backoff::new(UNTIL_MIN_PERIOD, UNTIL_MAX_PERIOD));
                self.backoff.get_or_insert_with(start).next_wait()
            }
            Pace::Closely => jitter(CLOSELY_PERIOD),
            Pace::Follow => jitter(FOLLOW_PERIOD),
            Pace::Seldom => jitter(SELDOM_PERIOD),
        }
    }
}

pub(super) struct Schedule {
    started_at: Instant,
    entries: HashMap<ServicePort, Entry>,
    /// The entries that have no request in flight, by when they are due.
    queue: BTreeSet<(Instant, ServicePort)>,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self { started_at: now, entries: HashMap::new(), queue: BTreeSet::new() }
    }

    /// Replaces or withdraws a port's question. A new question is due at once, unless its pace is `Pace::Seldom`.
    pub fn set(&mut self, target: ServicePort, question: Option<Question>, now: Instant) {
        if let Some(due_at) = self.entries.remove(&target).and_then(|entry| entry.due_at) {
            self.queue.remove(&(due_at, target.clone()));
        }
        let Some(question) = question else { return };
        // Spread over the whole period, so that ports that agreed together are not asked together.
        let due_at = if question.pace == Pace::Seldom { now + SELDOM_PERIOD.mul_f64(fastrand::f64()) } else { now };
        self.entries.insert(target.clone(), Entry { question, backoff: None, due_at: None });
        self.enqueue(target, due_at);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.first().map(|(due_at, _)| *due_at)
    }

    /// Takes the port that is due first off the queue until [`Schedule::finish`]. Gives it with the addresses to ask at.
    pub fn start_next(&mut self) -> Option<(ServicePort, Vec<IpAddr>)> {
        let (_, target) = self.queue.pop_first()?;
        let entry = self.entries.get_mut(&target)?;
        entry.due_at = None;
        Some((target, entry.question.addresses.clone()))
    }

    /// Queues a port again after its request, unless its question has been replaced or withdrawn meanwhile.
    pub fn finish(&mut self, target: &ServicePort, now: Instant) {
        if let Some(entry) = self.entries.get_mut(target)
            && entry.due_at.is_none()
        {
            let due_at = now + entry.next_wait();
            self.enqueue(target.clone(), due_at);
        }
    }

    fn enqueue(&mut self, target: ServicePort, mut due_at: Instant) {
        let Some(entry) = self.entries.get_mut(&target) else { return };
        // Waking an idle agent costs more than a request, so each second's ports are asked together.
        if entry.question.pace == Pace::Seldom {
            due_at = self.started_at + Duration::from_secs(due_at.duration_since(self.started_at).as_secs());
        }
        entry.due_at = Some(due_at);
        self.queue.insert((due_at, target));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Family, state::ProxyCount};

    const UNTIL: Pace = Pace::Until(ProxyCount::NOTHING);

    fn target(number: u16) -> ServicePort {
        ServicePort { service: Key::new("default", "web").unwrap(), port: Family::V4.port(number) }
    }

    fn set(schedule: &mut Schedule, number: u16, pace: Pace, now: Instant) {
        let question = Question { port: target(number).port, addresses: Vec::new(), pace };
        schedule.set(target(number), Some(question), now);
    }

    /// Makes the next request, and checks that the one after it is due in `millis`, less the jitter.
    #[track_caller]
    fn assert_repeats_after(schedule: &mut Schedule, millis: u128, now: Instant) {
        let (target, _) = schedule.start_next().unwrap();
        assert_eq!(schedule.next_due(), None);
        schedule.finish(&target, now);
        let wait = schedule.next_due().unwrap() - now;
        assert!((millis * 3 / 4 - 1..=millis).contains(&wait.as_millis()), "{wait:?} for {millis} ms");
    }

    #[test]
    fn a_new_question_is_asked_at_once_and_then_at_its_pace() {
        let now = Instant::now();
        for (pace, millis) in [(Pace::First, 10_000), (Pace::Closely, 50), (Pace::Follow, 1000)] {
            let mut schedule = Schedule::new(now);
            set(&mut schedule, 1, pace, now);
            assert_eq!(schedule.next_due(), Some(now));
            assert_repeats_after(&mut schedule, millis, now);
            assert_repeats_after(&mut schedule, millis, now);
        }
    }

    #[test]
    fn a_port_that_disagrees_is_asked_ever_less_often_until_its_question_changes() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now);
        for _ in 0..2 {
            set(&mut schedule, 1, UNTIL, now);
            for millis in [10, 20, 40, 80, 160, 320, 640, 1280, 2000, 2000] {
                assert_repeats_after(&mut schedule, millis, now);
            }
        }
    }

    #[test]
    fn ports_that_agree_are_spread_over_the_whole_seconds_of_half_a_minute() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now);
        let waits = |schedule: &Schedule| BTreeSet::from_iter(schedule.queue.iter().map(|(due_at, _)| *due_at - now));
        for number in 1..=1000 {
            set(&mut schedule, number, Pace::Seldom, now);
        }
        assert_eq!(waits(&schedule), (0..30).map(Duration::from_secs).collect());

        let asked = Vec::from_iter(std::iter::from_fn(|| schedule.start_next()));
        asked.iter().for_each(|(target, _)| schedule.finish(target, now));
        assert_eq!(waits(&schedule), (22..30).map(Duration::from_secs).collect());
    }

    #[test]
    fn a_withdrawn_question_is_not_asked_again() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now);
        set(&mut schedule, 1, Pace::Follow, now);
        set(&mut schedule, 2, Pace::Follow, now);
        let (in_flight, _) = schedule.start_next().unwrap();
        schedule.set(target(1), None, now);
        schedule.set(target(2), None, now);
        schedule.finish(&in_flight, now);
        assert_eq!(schedule.next_due(), None);
    }

    #[test]
    fn a_question_that_changes_during_a_request_is_queued_once() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now);
        set(&mut schedule, 1, Pace::First, now);
        schedule.start_next().unwrap();
        set(&mut schedule, 1, UNTIL, now);
        schedule.finish(&target(1), now);
        assert_eq!(schedule.queue, [(now, target(1))].into());
    }
}
