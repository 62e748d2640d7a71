//! What an input has made out of date.

use std::{collections::HashSet, ops::BitOrAssign};

use crate::model::Key;

/// What must be worked out again after the state has changed. Those of several inputs add up with `|=`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Touched {
    /// The Services whose verdict may have changed.
    pub(crate) services: HashSet<Key>,
    /// Whether the verdict of every Service with a health port may have changed too.
    pub(crate) every_health_port: bool,
    /// Whether the pod probes to run, the mirror's or the meter's plan, or a route's status may have changed.
    pub(crate) plans: bool,
}

impl Touched {
    pub(crate) fn nothing() -> Self {
        Self::default()
    }

    pub(crate) fn services(services: impl IntoIterator<Item = Key>) -> Self {
        Self { services: services.into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn every_health_port() -> Self {
        Self { every_health_port: true, ..Self::default() }
    }

    pub(crate) fn plans() -> Self {
        Self { plans: true, ..Self::default() }
    }

    #[must_use]
    pub(super) fn and_plans(self) -> Self {
        Self { plans: true, ..self }
    }

    /// All of this if something has `changed`, and otherwise nothing.
    #[must_use]
    pub(super) fn only_if(self, changed: bool) -> Self {
        if changed { self } else { Self::nothing() }
    }
}

impl BitOrAssign for Touched {
    fn bitor_assign(&mut self, other: Self) {
        if self.services.is_empty() {
            // A first sync touches every Service, and a copy of that set would add to the peak of memory.
            self.services = other.services;
        } else {
            self.services.extend(other.services);
        }
        self.every_health_port |= other.every_health_port;
        self.plans |= other.plans;
    }
}
