//! The Services that the agent has a verdict on.

use super::{InheritedService, State};
use crate::model::{Family, Key, Offer, Service};

/// A Service as far as the agent knows it.
#[derive(Clone, Copy)]
pub(crate) enum KnownService<'a> {
    /// Its object has been read from the cluster.
    Object(&'a Service),
    /// Until the first sync there is only what an earlier agent answered for it.
    Inherited(&'a InheritedService),
}

impl<'a> KnownService<'a> {
    pub fn key(self) -> &'a Key {
        match self {
            Self::Object(service) => &service.key,
            Self::Inherited(service) => &service.key,
        }
    }

    pub fn object(self) -> Option<&'a Service> {
        match self {
            Self::Object(service) => Some(service),
            Self::Inherited(_) => None,
        }
    }

    /// The health port's number, or why there is none.
    pub fn health_port(self) -> Result<u16, &'static str> {
        match self {
            Self::Object(service) => service.health_port,
            Self::Inherited(service) => Ok(service.health_port),
        }
    }

    pub fn families(self) -> Vec<Family> {
        match self {
            Self::Object(service) => service.families.clone(),
            Self::Inherited(service) => service.offers.keys().copied().collect(),
        }
    }

    /// Whether it has the `ignore` annotation. An earlier agent left no answer for a Service that had.
    pub fn is_ignored(self) -> bool {
        self.object().is_some_and(|service| service.options.ignore)
    }

    /// The count that the `assume-endpoints` annotation gives every node.
    pub fn assumed_endpoints(self) -> Option<u32> {
        let assumed = |offer: &Offer| (offer.memo.assumed != 0).then_some(offer.answer.local_endpoints);
        match self {
            Self::Object(service) => service.options.assume_endpoints,
            Self::Inherited(service) => service.offers.values().find_map(assumed),
        }
    }
}

impl State {
    pub(crate) fn known_service(&self, key: &Key) -> Option<KnownService<'_>> {
        match self.takeover.inherited() {
            Some(inherited) => inherited.service(key).map(KnownService::Inherited),
            None => self.objects.service(key).map(KnownService::Object),
        }
    }

    pub(crate) fn known_services(&self) -> impl Iterator<Item = KnownService<'_>> {
        let inherited = self.takeover.inherited().into_iter().flat_map(|inherited| inherited.services());
        inherited.map(KnownService::Inherited).chain(self.objects.services().map(KnownService::Object))
    }
}
