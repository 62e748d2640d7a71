//! All that the mirror needs to know, with every reference resolved and every address checked.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use crate::model::{HttpGet, Key, Restraint, gateway::Matcher};

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub taps: BTreeMap<SocketAddr, Arc<Tapped>>,
    /// The shadow Services whose endpoints are needed.
    pub backends: BTreeSet<Key>,
    /// The Services that have a rule, with or without a pod here.
    pub services: BTreeSet<Key>,
}

/// One port of one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tapped {
    /// A pod can stand behind several Services, and the tap cannot tell which one a request came by.
    pub rulesets: Vec<Arc<Ruleset>>,
    /// The pod's own probes of this port.
    pub probes: Vec<HttpGet>,
}

impl Tapped {
    /// The kernel samples at the highest rate, and userspace thins.
    pub fn threshold(&self) -> u64 {
        self.rulesets.iter().map(|ruleset| ruleset.threshold()).max().unwrap_or(0)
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

    pub fn threshold(&self) -> u64 {
        self.outlets().map(|outlet| outlet.threshold).max().unwrap_or(0)
    }
}

#[derive(Debug, PartialEq)]
pub struct PlannedRule {
    pub matcher: Matcher,
    pub outlets: Arc<[Outlet]>,
}

/// Where a share of requests is copied to.
#[derive(Debug, PartialEq)]
pub struct Outlet {
    /// The backend, such as `default/shadow:80`.
    pub shadow: Arc<str>,
    pub threshold: u64,
    pub restraint: Restraint,
    /// Each copy goes to one of these.
    pub endpoints: Vec<SocketAddr>,
}
