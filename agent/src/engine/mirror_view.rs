//! What the engine shows of mirroring.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::{
    mirror::{Counts, Tally},
    model::Key,
    verdict::{self, Reason, Verdict},
};

/// One Service's rules, and what has come of them on this node.
#[derive(Debug, Serialize, Deserialize)]
pub struct MirrorStatus {
    pub namespace: String,
    pub name: String,
    pub rules: Reason,
    pub sampled: u64,
    pub outcomes: Vec<OutcomeCount>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutcomeCount {
    /// Empty for a request that ended before a shadow was chosen.
    pub shadow: String,
    pub outcome: String,
    pub count: u64,
}

impl Engine {
    pub fn tally(&self) -> &Tally {
        &self.errands.tally
    }

    /// Every Service that has a rule.
    pub fn mirrors(&self) -> Vec<MirrorStatus> {
        self.errands.plan.borrow().services.iter().filter_map(|key| self.mirror(key)).collect()
    }

    pub(super) fn mirror(&self, key: &Key) -> Option<MirrorStatus> {
        let mut rules = verdict::mirror::explain(&self.state, self.state.objects.service(key)?)?;
        if let Some(fault) = self.tally().fault() {
            (rules.verdict, rules.reason) = (Verdict::Fail, fault);
        }
        let Counts { sampled, outcomes } = self.tally().counts(key);
        let outcomes = outcomes.into_iter().map(|((shadow, outcome), count)| OutcomeCount {
            shadow: shadow.to_string(),
            outcome: outcome.name(),
            count,
        });
        Some(MirrorStatus {
            namespace: key.namespace().into(),
            name: key.name().into(),
            rules,
            sampled,
            outcomes: outcomes.collect(),
        })
    }

    /// The endpoints that this node's copies may go to.
    pub fn shadow_addresses(&self) -> BTreeSet<IpAddr> {
        let plan = self.errands.plan.borrow();
        let outlets = plan.taps.values().flat_map(|tapped| &tapped.rulesets).flat_map(|ruleset| ruleset.outlets());
        outlets.flat_map(|outlet| &outlet.endpoints).map(|endpoint| endpoint.ip()).collect()
    }
}
