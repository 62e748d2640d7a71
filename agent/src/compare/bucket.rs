//! Counting pairs, in bounded memory.

use std::collections::BTreeSet;

use hyper::header::HeaderName;
use nodepulse_diff::{Counts, Example, Kind, RouteTally, Tally};

use super::{
    difference::{Difference, Uncompared, excerpt},
    side::{Side, delays, statuses},
    template::Templates,
};
use crate::tap::{CapturedRequest, Exchange, ResponseStatus};

/// What is beyond one of these limits is counted under [`OTHER`].
const ROUTES_MAX: usize = 128;
const STATUSES_PER_ROUTE_MAX: usize = 16;
const DIFFERENCES_MAX: usize = 512;
const OTHER: &str = "(other)";
const EXAMPLES_MAX: usize = 32;
const HEADERS_PER_EXAMPLE_MAX: usize = 24;

/// A request, and what production, the shadow and any control have made of it.
pub(crate) struct Pair<'a> {
    pub id: &'a str,
    pub exchange: &'a Exchange,
    pub request: &'a CapturedRequest,
    /// The headers that the copies lacked.
    pub stripped: &'a [HeaderName],
    pub keeps_examples: bool,
    pub shadow: Side,
    pub control: Option<Side>,
}

/// The pairs of one stretch of time.
#[derive(Default)]
pub(super) struct Bucket {
    pub tally: Tally,
    templates: Templates,
    difference_count: usize,
    example_count: usize,
}

impl Bucket {
    pub fn record(&mut self, pair: &Pair) {
        let (path, _) = pair.request.path_and_query();
        let mut name = if pair.request.is_grpc() {
            self.templates.grpc_route(path)
        } else {
            self.templates.route(&pair.request.method, path)
        };
        if self.tally.routes.len() >= ROUTES_MAX && !self.tally.routes.contains_key(&name) {
            name = OTHER.into();
        }
        let mut route = self.tally.routes.remove(&name).unwrap_or_default();
        self.tally.refused_without_credentials += u64::from(pair.lacked_credentials(&pair.shadow));
        if let Some(reason) = pair.why_uncompared() {
            route.uncompared += 1;
            *self.tally.uncompared.entry(reason.as_str().into()).or_default() += 1;
        } else {
            route.pairs += 1;
            pair.record_status_and_latency(&mut route);
            self.record_differences(pair, &mut route);
        }
        self.tally.routes.insert(name, route);
    }

    fn record_differences(&mut self, pair: &Pair, route: &mut RouteTally) {
        let of_shadow = self.admit(route, pair.differences_of(&pair.shadow));
        let of_control = self.admit(route, pair.control.iter().flat_map(|side| pair.differences_of(side)));
        let of_production = self.admit(route, pair.reverse_differences());
        for difference in &of_control {
            counts(route, difference).seen.control += 1;
        }
        for difference in &of_production {
            counts(route, difference).seen.production += 1;
        }
        for difference in &of_shadow {
            let counts = counts(route, difference);
            counts.seen.shadow += 1;
            // What the control has shown too is mostly noise, and would use up the examples.
            let is_telling = counts.seen.shadow > 2 * counts.seen.control && counts.example.is_none();
            if pair.keeps_examples && is_telling && self.example_count < EXAMPLES_MAX {
                counts.example = Some(pair.example(difference));
                self.example_count += 1;
            }
        }
    }

    /// Gives the differences an entry each. Those for which there is no room share one for each kind.
    fn admit(&mut self, route: &mut RouteTally, differences: impl IntoIterator<Item = Difference>) -> Vec<Difference> {
        let mut overflowing = BTreeSet::new();
        let mut admitted = Vec::new();
        for difference in differences {
            let known = route.differences.entry(difference.kind).or_default();
            if difference.subject.is_empty() || known.contains_key(&difference.subject) {
                admitted.push(difference);
            } else if self.difference_count < DIFFERENCES_MAX {
                known.insert(difference.subject.clone(), Counts::default());
                self.difference_count += 1;
                admitted.push(difference);
            } else if overflowing.insert(difference.kind) {
                admitted.push(Difference { subject: OTHER.into(), ..difference });
            }
        }
        admitted
    }
}

fn counts<'a>(route: &'a mut RouteTally, difference: &Difference) -> &'a mut Counts {
    route.differences.entry(difference.kind).or_default().entry(difference.subject.clone()).or_default()
}

impl Pair<'_> {
    fn status(&self) -> Option<ResponseStatus> {
        self.exchange.status.ok()
    }

    fn why_uncompared(&self) -> Option<Uncompared> {
        let Some(control) = &self.control else { return self.shadow.differences.as_ref().err().copied() };
        match (&self.shadow.differences, &control.differences) {
            (Err(reason), _) if self.shadow.status.is_none() => Some(*reason),
            _ if control.status.is_none() => Some(Uncompared::ControlFailed),
            // This would pass for noise, though nothing of the two versions has been compared.
            _ if self.lacked_credentials(&self.shadow) && self.lacked_credentials(control) => {
                Some(Uncompared::Credentials)
            }
            _ if self.shadow.differs_outright() || control.differs_outright() => None,
            (Err(reason), _) | (_, Err(reason)) => Some(*reason),
            (Ok(_), Ok(_)) => None,
        }
    }

    /// Whether a refusal that production did not give may be for a header that was stripped.
    fn lacked_credentials(&self, side: &Side) -> bool {
        let had_some = || self.stripped.iter().any(|name| self.request.values(name.as_str()).next().is_some());
        matches!(side.status.map(ResponseStatus::as_http), Some(401 | 403))
            && side.status != self.status()
            && had_some()
    }

    fn record_status_and_latency(&self, route: &mut RouteTally) {
        let mut both = statuses(self.status(), self.shadow.status);
        if route.statuses.len() >= STATUSES_PER_ROUTE_MAX && !route.statuses.contains_key(&both) {
            both = OTHER.into();
        }
        *route.statuses.entry(both).or_default() += 1;
        if let Some(latency) = self.shadow.latency {
            route.latency.production.record(self.exchange.latency());
            route.latency.shadow.record(latency);
            self.control.iter().flat_map(|side| side.latency).for_each(|own| route.latency.control.record(own));
        }
    }

    fn differences_of(&self, side: &Side) -> impl Iterator<Item = Difference> {
        let delays = side.latency.into_iter().flat_map(|latency| delays(latency, self.exchange.latency()));
        side.differences.iter().flatten().cloned().chain(delays.map(|kind| Difference::new(kind, "")))
    }

    /// The differences that there would be if the two had swapped their responses. Where production fails or stalls now
    /// and then by itself, these are as frequent as the shadow's.
    fn reverse_differences(&self) -> impl Iterator<Item = Difference> {
        let production = self.status();
        let is_server_error = |status: ResponseStatus| status.as_http() >= 500;
        let failure =
            self.shadow.status.filter(|shadow| is_server_error(*shadow) != production.is_some_and(is_server_error));
        let failure = failure.map(|shadow| Difference::new(Kind::Status, statuses(Some(shadow), production)));
        let delays = self.shadow.latency.into_iter().flat_map(|latency| delays(self.exchange.latency(), latency));
        failure.into_iter().chain(delays.map(|kind| Difference::new(kind, "")))
    }

    fn example(&self, difference: &Difference) -> Example {
        let headers = self.request.headers.iter();
        let kept =
            headers.filter(|(name, _)| !self.stripped.iter().any(|other| name.eq_ignore_ascii_case(other.as_str())));
        let line =
            |(name, value): &(String, bytes::Bytes)| excerpt(&format!("{name}: {}", String::from_utf8_lossy(value)));
        let [production, shadow] = difference.values.clone().unwrap_or_else(|| {
            let describe =
                |status: Option<ResponseStatus>, latency: Option<std::time::Duration>| match (status, latency) {
                    (Some(status), Some(latency)) => format!("{status} after {latency:.1?}"),
                    (Some(status), None) => status.to_string(),
                    (None, _) => "no answer".into(),
                };
            [describe(self.status(), Some(self.exchange.latency())), describe(self.shadow.status, self.shadow.latency)]
        });
        Example {
            id: self.id.into(),
            request: excerpt(&format!("{} {}", self.request.method, self.request.target)),
            headers: kept.take(HEADERS_PER_EXAMPLE_MAX).map(line).collect(),
            production,
            shadow,
        }
    }
}
