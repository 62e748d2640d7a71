//! Letting go: whether anybody would still send a request to a pod that is leaving, or to a node that is drained.
//!
//! The state gives the [`Condition`]s. What they ask about is then observed, and [`assess`] holds one against the other.

mod awaited;

mod conditions;
mod probers;

mod assessment;

pub(crate) use assessment::{Observations, assess};
pub(crate) use awaited::{Awaited, in_words};
pub(crate) use conditions::{Condition, Leaver, ProxyQuestion, conditions, leavers};
