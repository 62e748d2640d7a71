//! Whether a route applies and its references resolve. The agents and `route-status` both go by this.

use crate::{
    model::{
        Backend, NamedPort, Service,
        gateway::{Condition, ConditionKind, Mirror, Objection, ObjectionKind, Parent, Route, Rule},
    },
    state::State,
};

/// The message of the condition that marks a route which may have lost its rate. Release 0.1.0 has no type of condition
/// for that, and both writes and knows the mark by these exact words. They must not change.
const DROPS_RATES: &str = "the HTTPRoute CRD drops `percent` and `fraction`, or did when this route was stored, which \
                           would mirror everything: install Gateway API v1.3 or later, and apply the route again with its rate";

/// Why a route that may have lost its rate is not accepted.
pub(crate) fn lost_rate_message(route: &Route) -> String {
    DROPS_RATES.replace("HTTPRoute", route.kind.name())
}

/// The rules that a route gives one of its parents, or why it gives none.
pub fn accept<'a>(state: &State, route: &'a Route, parent: &Parent) -> Result<&'a [Rule], Objection> {
    let key = parent.service.clone()?;
    let no_match = |message| ObjectionKind::NoMatchingParent.with(message);
    let service = state.objects.service(&key).ok_or_else(|| no_match(format!("there is no Service {key}")))?;
    if ports(service, parent).next().is_none() {
        return Err(no_match(format!("Service {key} has no such TCP port")));
    }
    if state.mirroring.gateway().drops_rates_of(route.kind) || has_lost_rate(state, route) {
        return Err(Objection::unsupported(lost_rate_message(route)));
    }
    route.rules.as_deref().map_err(Clone::clone)
}

/// Whether a mirror without a rate may have been written with one. A newer CRD does not bring the rate back, and nor
/// does an edit of something else, so the mark holds until every mirror has a rate.
pub(crate) fn has_lost_rate(state: &State, route: &Route) -> bool {
    let mut conditions = route.status.iter().flat_map(Condition::all_in);
    let is_marked = conditions.any(|old| old.kind == ConditionKind::RateDropped || old.message == DROPS_RATES);
    route.omits_rate && (state.mirroring.gateway().drops_rates_of(route.kind) || is_marked)
}

/// What a service mesh would do to the requests for one of a route's parents, if not simply deliver them.
pub(crate) fn mesh_warning(state: &State, route: &Route, parent: &Parent) -> Option<String> {
    let service = state.objects.service(parent.service.as_ref().ok()?)?;
    route.mesh_warning(ports(service, parent).map(|port| port.number))
}

/// The ports of a Service that a reference to it covers.
pub(super) fn ports<'a>(service: &'a Service, parent: &'a Parent) -> impl Iterator<Item = &'a NamedPort> {
    service.ports.iter().filter(|port| parent.ports.iter().all(|wanted| wanted.is(port)))
}

/// A mirror's backend, if the route may use it.
pub(super) fn permit<'a>(state: &State, route: &Route, mirror: &'a Mirror) -> Result<&'a Backend, Objection> {
    let backend = mirror.backend.as_ref().map_err(Clone::clone)?;
    let shadow = &backend.service;
    let is_granted =
        || state.mirroring.gateway().grants.iter().any(|grant| grant.allows(route.kind, &route.key, shadow));
    if shadow.namespace() == route.key.namespace() || is_granted() {
        Ok(backend)
    } else {
        Err(ObjectionKind::RefNotPermitted
            .with(format!("no ReferenceGrant lets this namespace use {shadow} in its {}s", route.kind)))
    }
}

/// The port that a backend names.
pub(super) fn resolve<'a>(state: &'a State, backend: &Backend) -> Result<&'a NamedPort, Objection> {
    let Backend { service: key, port: wanted } = backend;
    let not_found = |message| ObjectionKind::BackendNotFound.with(message);
    let service = state.objects.service(key).ok_or_else(|| not_found(format!("there is no Service {key}")))?;
    if service.families.is_empty() {
        let cause = format!("{key} is an ExternalName Service, and copies go only to pods");
        return Err(ObjectionKind::InvalidKind.with(cause));
    }
    let port = service.ports.iter().find(|port| wanted.is(port));
    port.ok_or_else(|| not_found(format!("Service {key} has no TCP port {wanted}")))
}

/// The objection to the first of a route's mirrors whose backend cannot be used. The others work regardless.
pub fn unresolved(state: &State, route: &Route) -> Option<Objection> {
    route.mirrors().find_map(|mirror| permit(state, route, mirror).and_then(|backend| resolve(state, backend)).err())
}
