//! Which of a port's sources are load balancers, and whether those have heard enough.

use std::time::{Duration, Instant};

use nodepulse_common::prober::USUAL_INTERVAL_NS;

use super::awaited::{Awaited, Checked};
use crate::model::SeenProber;

/// A load balancer comes by within this time, unless it has been set to be slower than any cloud's default.
const USUAL_INTERVAL: Duration = Duration::from_nanos(USUAL_INTERVAL_NS);
/// No load balancer checks less often than every five minutes.
const LONGEST_INTERVAL: Duration = Duration::from_secs(330);
/// This many sources without a rhythm within a minute are not people, but a load balancer that changes its address.
const CHANGING_SOURCES: usize = 5;
const MINUTE: Duration = Duration::from_secs(60);

/// The sources of one port.
pub(super) struct Probers<'a> {
    pub seen: &'a [SeenProber],
    /// Since when the agent has answered every check of the port. Before that, some may have gone to the service proxy.
    pub answered_since: Instant,
    pub now: Instant,
}

impl Probers<'_> {
    /// What is awaited until every regular prober has had `threshold` 503s in a row.
    pub fn awaited(&self, checked: &Checked, threshold: u32) -> Vec<Awaited> {
        let regular = self.seen.iter().filter_map(|prober| Some((prober.source, self.told(prober)?)));
        let mut awaited: Vec<_> = (regular.filter(|(_, told)| *told < threshold.into()))
            .map(|(source, told)| Awaited::Prober { checked: checked.clone(), source, told, threshold })
            .collect();
        if self.now < self.all_known_at() {
            awaited.push(Awaited::FirstChecks(checked.clone()));
        }
        if self.irregular().filter(|prober| self.now < prober.last_at + MINUTE).count() >= CHANGING_SOURCES {
            awaited.push(Awaited::ChangingSources(checked.clone()));
        }
        awaited
    }

    /// How many 503s in a row a prober has had. `None` if the source is no regular prober, or has gone away.
    fn told(&self, prober: &SeenProber) -> Option<u64> {
        let interval = prober.interval?;
        // It has gone once it has left out two checks. Those that the agent could not have seen are not held against it.
        let silence = self.now.saturating_duration_since(prober.last_at.max(self.answered_since));
        let was_gone_already = prober.last_at + LONGEST_INTERVAL < self.answered_since;
        if was_gone_already || silence > interval * 5 / 2 + Duration::from_secs(1) {
            return None;
        }
        // The proxy may have said 200 between an earlier 503 and those that the agent has given since.
        let Some(span) = prober.last_at.checked_duration_since(self.answered_since) else { return Some(0) };
        Some(prober.failures.min(span.div_duration_f64(interval) as u64 + 1))
    }

    /// When every load balancer with a usual interval has come by twice, and so has shown its rhythm.
    fn all_known_at(&self) -> Instant {
        // The kernel's records outlive an agent.
        let regular = self.seen.iter().filter(|prober| self.told(prober).is_some());
        let observed_since = regular.map(|prober| prober.first_at).fold(self.answered_since, Instant::min);
        let first_round = observed_since..observed_since + USUAL_INTERVAL;
        let newcomers = self.irregular().map(|prober| prober.last_at).filter(|at| first_round.contains(at));
        newcomers.max().unwrap_or(observed_since) + USUAL_INTERVAL
    }

    fn irregular(&self) -> impl Iterator<Item = &SeenProber> {
        self.seen.iter().filter(|prober| prober.interval.is_none())
    }
}
