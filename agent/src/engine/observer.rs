//! `--observe`: where our answer would differ from the service proxy's.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::model::{Answer, Port, ProxyReply};

/// The proxy publishes a second or so after the API server, so a shorter difference means nothing.
const TOLERANCE: Duration = Duration::from_secs(3);

/// What a comparison has found that is worth reporting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observation {
    /// The answers have now differed for longer than the tolerance.
    LastingDifference,
    /// The answers agree again, after a lasting difference.
    Agreement,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Difference {
    Recent { since: Instant },
    Lasting,
}

#[derive(Default)]
pub struct Observer {
    differences: HashMap<Port, Difference>,
}

impl Observer {
    /// Compares the answers on one port. Each difference is reported once, and its end too.
    pub fn compare(&mut self, port: Port, ours: &Answer, theirs: &ProxyReply, now: Instant) -> Option<Observation> {
        if matches!(theirs, ProxyReply::Answer(theirs) if theirs == ours) {
            let ended = self.differences.remove(&port);
            return (ended == Some(Difference::Lasting)).then_some(Observation::Agreement);
        }
        let difference = self.differences.entry(port).or_insert(Difference::Recent { since: now });
        match *difference {
            Difference::Recent { since } if since + TOLERANCE <= now => {
                *difference = Difference::Lasting;
                Some(Observation::LastingDifference)
            }
            Difference::Recent { .. } | Difference::Lasting => None,
        }
    }

    /// Forgets the ports that are not ours any more.
    pub fn retain(&mut self, is_ours: impl Fn(&Port) -> bool) {
        self.differences.retain(|port, _| is_ours(port));
    }

    /// How many ports have differed for longer than the tolerance.
    pub fn lasting_differences(&self) -> usize {
        self.differences.values().filter(|difference| **difference == Difference::Lasting).count()
    }
}

#[cfg(test)]
mod tests {
    use super::{Observation::*, *};
    use crate::model::Family;

    fn answer(count: u32) -> Answer {
        let service = "default/web".parse().unwrap();
        Answer { service, healthy: count > 0, local_endpoints: count, weight: count, proxy_healthy: true }
    }

    /// What an observer that counts one endpoint makes of the proxy's counts, which come a second apart.
    fn observe(observer: &mut Observer, proxys_counts: &[u32]) -> Vec<(usize, Observation)> {
        let start = Instant::now();
        let compare = |(second, count): (usize, &u32)| {
            let (theirs, now) = (ProxyReply::Answer(answer(*count)), start + Duration::from_secs(second as u64));
            Some((second, observer.compare(Family::V4.port(30000), &answer(1), &theirs, now)?))
        };
        proxys_counts.iter().enumerate().filter_map(compare).collect()
    }

    #[test]
    fn differences_that_are_shorter_than_the_tolerance_do_not_add_up() {
        assert_eq!(observe(&mut Observer::default(), &[2, 2, 2, 1, 2, 2, 2, 1]), []);
    }

    #[test]
    fn a_lasting_difference_and_its_end_are_each_reported_once() {
        let mut observer = Observer::default();
        assert_eq!(observe(&mut observer, &[2, 2, 0, 2, 2, 2]), [(3, LastingDifference)]);
        assert_eq!(observer.lasting_differences(), 1);
        assert_eq!(observe(&mut observer, &[1, 1]), [(0, Agreement)]);
        assert_eq!(observer.lasting_differences(), 0);
    }

    #[test]
    fn a_port_that_is_given_up_differs_no_more() {
        let mut observer = Observer::default();
        observe(&mut observer, &[2; 4]);
        observer.retain(|_| true);
        assert_eq!(observer.lasting_differences(), 1);
        observer.retain(|_| false);
        assert_eq!(observer.lasting_differences(), 0);
    }
}
