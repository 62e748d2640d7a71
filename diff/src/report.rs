//! The verdict on a Service's shadows, which is what `diff -o json` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Counts, Histogram, Kind, RouteTally, Sides, Standing, Tally, tally::add_count};

/// No shadow is called the same on fewer pairs.
const PAIRS_MIN: u64 = 100;
/// A field is proposed for `mirror-ignore` if it differs in this share of a route's pairs, and in this many.
const ALWAYS_SHARE: f64 = 0.9;
const ALWAYS_PAIRS: u64 = 10;

/// In order of precedence: of several shadows' verdicts, the last here is the Service's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Same,
    Unknown,
    Differs,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub service: String,
    pub verdict: Verdict,
    pub shadows: Vec<ShadowReport>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShadowReport {
    pub shadow: String,
    pub control: Option<String>,
    pub verdict: Verdict,
    pub reason: String,
    pub seconds: f64,
    pub pairs: u64,
    pub uncompared: BTreeMap<String, u64>,
    pub refused_without_credentials: u64,
    /// By standing, and then by how far their share of the pairs is above the noise's.
    pub findings: Vec<Finding>,
    /// Without a control: the fields that always differ, as `mirror-ignore` takes them.
    pub always_differing: BTreeSet<String>,
    /// The busiest first.
    pub routes: Vec<RouteReport>,
}

/// One difference on one route.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub standing: Standing,
    pub route: String,
    pub kind: Kind,
    pub subject: String,
    /// The pairs in which it could have been seen.
    pub pairs: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Debug, Serialize)]
pub struct RouteReport {
    pub route: String,
    pub pairs: u64,
    pub uncompared: u64,
    pub statuses: BTreeMap<String, u64>,
    pub latency: Sides<Option<Percentiles>>,
    #[serde(skip)]
    pub histograms: Sides<Histogram>,
}

/// In seconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Same, Self::Unknown, Self::Differs];

    pub fn word(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Unknown => "unknown",
            Self::Differs => "differs",
        }
    }
}

impl Report {
    pub fn new(service: String, tallies: Vec<Tally>) -> Self {
        let mut shadows: Vec<_> = tallies.into_iter().map(ShadowReport::new).collect();
        shadows.sort_by(|a, b| (b.verdict, &a.shadow).cmp(&(a.verdict, &b.shadow)));
        Self { service, verdict: shadows.first().map_or(Verdict::Unknown, |worst| worst.verdict), shadows }
    }
}

impl ShadowReport {
    pub fn new(tally: Tally) -> Self {
        let Tally { shadow, control, seconds, uncompared, refused_without_credentials, routes } = tally;
        let has_control = control.is_some();
        let mut findings: Vec<_> = routes.iter().flat_map(|(name, route)| findings(name, route, has_control)).collect();
        findings.sort_by(|a, b| a.standing.cmp(&b.standing).then(b.excess().total_cmp(&a.excess())));
        let mut routes: Vec<_> = routes.into_iter().map(|(name, route)| RouteReport::new(name, route)).collect();
        routes.sort_by_key(|route| std::cmp::Reverse(route.pairs));
        let mut pairs = 0;
        routes.iter().for_each(|route| add_count(&mut pairs, &route.pairs));

        let count = |standing| findings.iter().filter(|finding| finding.standing == standing).count();
        let (verdict, reason) = match (count(Standing::Differs), count(Standing::Suspect)) {
            (1, _) => (Verdict::Differs, format!("1 difference in {pairs} pairs")),
            (many @ 2.., _) => (Verdict::Differs, format!("{many} differences in {pairs} pairs")),
            _ if pairs < PAIRS_MIN => (Verdict::Unknown, format!("{pairs} of the {PAIRS_MIN} pairs that it takes")),
            (_, 1..) => (Verdict::Unknown, format!("{pairs} pairs are too few to tell a difference from noise")),
            _ => (Verdict::Same, format!("nothing but noise in {pairs} pairs")),
        };
        let always_differing = findings.iter().filter(|_| !has_control).filter_map(Finding::ignorable).collect();
        Self {
            shadow,
            control,
            verdict,
            reason,
            seconds,
            pairs,
            uncompared,
            refused_without_credentials,
            findings,
            always_differing,
            routes,
        }
    }

    /// Of all routes together.
    pub fn latency(&self) -> Sides<Option<Percentiles>> {
        let mut all = Sides::<Histogram>::default();
        self.routes.iter().for_each(|route| all.add(&route.histograms, Histogram::add));
        all.map(Percentiles::of)
    }
}

fn findings<'a>(name: &'a str, route: &'a RouteTally, has_control: bool) -> impl Iterator<Item = Finding> {
    let all = route.differences.iter().flat_map(|(kind, subjects)| subjects.iter().map(move |entry| (*kind, entry)));
    all.filter_map(move |(kind, (subject, counts))| {
        let is_of_latency = matches!(kind, Kind::Slower | Kind::Stalled);
        let pairs = if is_of_latency { route.latency.shadow.count() } else { route.pairs };
        let standing = Standing::of(kind, &counts.seen, pairs, has_control);
        // Some pairs are always slow, and the percentiles say enough of them.
        let is_listed = counts.seen.shadow > 0 && !(is_of_latency && standing == Standing::Noise);
        let (route, subject) = (name.into(), subject.clone());
        is_listed.then(|| Finding { standing, route, kind, subject, pairs, counts: counts.clone() })
    })
}

impl Finding {
    /// The share of the pairs by which the shadow is above the noise.
    fn excess(&self) -> f64 {
        let Sides { production, shadow, control } = self.counts.seen;
        (shadow as f64 - control.max(production) as f64) / self.pairs.max(1) as f64
    }

    fn ignorable(&self) -> Option<String> {
        let suffix = match self.kind {
            Kind::Value => "",
            Kind::Order => ":order",
            _ => return None,
        };
        let is_always = self.counts.seen.shadow >= ALWAYS_PAIRS && self.excess() >= ALWAYS_SHARE;
        (is_always && self.subject.starts_with('$')).then(|| format!("{}{suffix}", self.subject))
    }
}

impl RouteReport {
    fn new(route: String, RouteTally { pairs, uncompared, statuses, latency, .. }: RouteTally) -> Self {
        Self { route, pairs, uncompared, statuses, latency: latency.map(Percentiles::of), histograms: latency }
    }
}

impl Percentiles {
    fn of(histogram: &Histogram) -> Option<Self> {
        Some(Self { p50: histogram.quantile(0.5)?, p99: histogram.quantile(0.99)? })
    }
}
