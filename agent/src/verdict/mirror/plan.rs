//! All that the mirror needs to know, with every reference resolved and every address checked.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    net::SocketAddr,
    sync::Arc,
};

use nodepulse_common::sample::Thresholds;

use crate::model::{Comparison, HttpGet, Key, Restraint, Shadow, gateway::Matcher};

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// The ports of local pods whose requests are sampled.
    pub taps: BTreeMap<SocketAddr, Arc<Tapped>>,
    /// The shadow Services whose endpoints are needed.
    pub backends: BTreeSet<Key>,
    /// The Services that have a rule, with or without a pod here.
    pub services: BTreeSet<Key>,
}

/// One port of one pod, whose requests are sampled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tapped {
    /// A pod can stand behind several Services, and the tap cannot tell which one a request came by.
    pub rulesets: Vec<Arc<Ruleset>>,
    /// The HTTP probes that the pod declares for this port. Their requests are not mirrored.
    pub probes: Vec<HttpGet>,
}

impl Tapped {
    /// The highest threshold of any rule. The kernel samples by it, and the mirror thins the samples for each rule.
    pub fn threshold(&self) -> u64 {
        self.rulesets.iter().map(|ruleset| ruleset.threshold()).max().unwrap_or(0)
    }

    /// The highest thresholds of any rule, of any that compares, and of any that compares bodies.
    pub(crate) fn thresholds(&self) -> Thresholds {
        let highest = |counts: fn(&Comparison) -> bool| {
            let outlets = self.rulesets.iter().flat_map(|ruleset| ruleset.outlets());
            let compared = outlets.filter(|outlet| outlet.comparison.as_ref().is_some_and(|own| counts(&own.options)));
            compared.map(|outlet| outlet.threshold).max().unwrap_or(0)
        };
        Thresholds { request: self.threshold(), status: highest(|_| true), response: highest(|own| own.reads_bodies) }
    }
}

/// The rules for one port of a Service. The first that matches decides.
#[derive(Debug, PartialEq)]
pub struct Ruleset {
    pub service: Key,
    pub rules: Vec<Arc<PlannedRule>>,
}

impl Ruleset {
    pub fn outlets(&self) -> impl Iterator<Item = &Outlet> {
        self.rules.iter().flat_map(|rule| rule.outlets.iter())
    }

    /// The highest threshold of any outlet.
    pub fn threshold(&self) -> u64 {
        self.outlets().map(|outlet| outlet.threshold).max().unwrap_or(0)
    }
}

#[derive(Debug, PartialEq)]
pub struct PlannedRule {
    pub matcher: Matcher,
    pub outlets: Arc<[Outlet]>,
}

/// A shadow, and the share of requests that is copied to it.
#[derive(Debug, PartialEq)]
pub struct Outlet {
    /// The backend, such as `default/shadow:80`.
    pub shadow: Arc<str>,
    /// A request is copied if its 32-bit hash is below this.
    pub threshold: u64,
    pub restraint: Restraint,
    /// Each copy goes to one of these.
    pub endpoints: Vec<SocketAddr>,
    /// The pods at those endpoints.
    #[doc(hidden)]
    pub pods: HashSet<Shadow>,
    /// It has no endpoint because none of its pods is ready.
    #[doc(hidden)]
    pub is_down: bool,
    #[doc(hidden)]
    pub comparison: Option<Box<PlannedComparison>>,
}

#[doc(hidden)]
#[derive(Debug, PartialEq)]
pub struct PlannedComparison {
    pub options: Arc<Comparison>,
    /// It gets the same copies as the shadow.
    pub control: Option<Outlet>,
}
