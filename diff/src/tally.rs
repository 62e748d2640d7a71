//! What has been counted of one shadow. A pair is production's response to a request, and the shadow's to its copy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Histogram;

/// `/v1/shadows` gives one for each shadow of a Service.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    /// Such as `default/shadow:80`.
    pub shadow: String,
    /// A shadow that runs production's version, and gets the same copies.
    pub control: Option<String>,
    /// How far back the counts go.
    pub seconds: f64,
    /// The pairs that could not be compared, by reason.
    pub uncompared: BTreeMap<String, u64>,
    /// The copies that lacked a stripped header and got 401 or 403, where production gave neither.
    pub refused_without_credentials: u64,
    /// By method and path template, such as `GET /orders/{n}`.
    pub routes: BTreeMap<String, RouteTally>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RouteTally {
    /// Those that were compared.
    pub pairs: u64,
    pub uncompared: u64,
    /// By production's status and the shadow's, such as `403 → 404`.
    pub statuses: BTreeMap<String, u64>,
    /// Times to the first byte.
    pub latency: Sides<Histogram>,
    /// By kind, and then by what differs, such as `$.items[].price`.
    pub differences: BTreeMap<Kind, BTreeMap<String, Counts>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sides<T> {
    pub production: T,
    pub shadow: T,
    pub control: T,
}

/// A way in which a response differs from production's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NoAnswer,
    Status,
    /// It takes over twice as long, and 5 ms more.
    Slower,
    /// It takes over five times as long, and half a second more.
    Stalled,
    ContentType,
    /// A body that is not JSON.
    Body,
    /// A field, or some of a list's items.
    Missing,
    Extra,
    Value,
    /// The order of a list's items.
    Order,
}

/// In how many pairs one difference has been seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// Production's own count is of the reverse: a server error or a stall that the shadow did not have.
    #[serde(flatten)]
    pub seen: Sides<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub example: Option<Example>,
}

/// One pair that has a difference. Long values are cut.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Example {
    /// The copy's `X-Nodepulse-Mirror-Id`.
    pub id: String,
    /// The request's method and target.
    pub request: String,
    /// The request's headers, less those that are stripped.
    pub headers: Vec<String>,
    pub production: String,
    pub shadow: String,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::NoAnswer,
        Self::Status,
        Self::Slower,
        Self::Stalled,
        Self::ContentType,
        Self::Body,
        Self::Missing,
        Self::Extra,
        Self::Value,
        Self::Order,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::NoAnswer => "no answer",
            Self::Status => "status",
            Self::Slower => "slower",
            Self::Stalled => "stalled",
            Self::ContentType => "content type",
            Self::Body => "body",
            Self::Missing => "missing",
            Self::Extra => "extra",
            Self::Value => "value",
            Self::Order => "order",
        }
    }
}

impl<T> Sides<T> {
    pub fn map<'a, U>(&'a self, convert: impl Fn(&'a T) -> U) -> Sides<U> {
        Sides { production: convert(&self.production), shadow: convert(&self.shadow), control: convert(&self.control) }
    }

    pub fn named(&self) -> [(&'static str, &T); 3] {
        [("production", &self.production), ("shadow", &self.shadow), ("control", &self.control)]
    }

    pub(crate) fn add(&mut self, other: &Self, add: impl Fn(&mut T, &T)) {
        add(&mut self.production, &other.production);
        add(&mut self.shadow, &other.shadow);
        add(&mut self.control, &other.control);
    }
}

impl Tally {
    /// Adds the tally of another node, or of another time.
    pub fn add(&mut self, other: &Self) {
        self.seconds = self.seconds.max(other.seconds);
        add_counts(&mut self.uncompared, &other.uncompared);
        add_count(&mut self.refused_without_credentials, &other.refused_without_credentials);
        for (name, route) in &other.routes {
            self.routes.entry(name.clone()).or_default().add(route);
        }
    }

    /// Adds a tally to the one in `sums` that is of the same shadow and control.
    pub fn add_to(self, sums: &mut Vec<Self>) {
        match sums.iter_mut().find(|sum| (&sum.shadow, &sum.control) == (&self.shadow, &self.control)) {
            Some(sum) => sum.add(&self),
            None => sums.push(self),
        }
    }
}

impl RouteTally {
    fn add(&mut self, other: &Self) {
        add_count(&mut self.pairs, &other.pairs);
        add_count(&mut self.uncompared, &other.uncompared);
        add_counts(&mut self.statuses, &other.statuses);
        self.latency.add(&other.latency, Histogram::add);
        for (kind, subjects) in &other.differences {
            for (subject, counts) in subjects {
                let own = self.differences.entry(*kind).or_default().entry(subject.clone()).or_default();
                own.seen.add(&counts.seen, add_count);
                own.example = own.example.take().or_else(|| counts.example.clone());
            }
        }
    }
}

pub(crate) fn add_count(sum: &mut u64, count: &u64) {
    *sum = sum.saturating_add(*count);
}

pub(crate) fn add_counts<K: Clone + Ord>(sums: &mut BTreeMap<K, u64>, counts: &BTreeMap<K, u64>) {
    counts.iter().for_each(|(key, count)| add_count(sums.entry(key.clone()).or_default(), count));
}
