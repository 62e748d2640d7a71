//! One Service's mirroring. The plan and the explain tree are two views of it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use super::{Outlet, Plan, PlannedRule, Ruleset, Tapped, admission};
use crate::{
    model::{
        Action, AnnotatedMirror, Backend, Family, HttpGet, Key, MirrorOptions, Pod, ProbeKind, Rate, Restraint,
        Service,
        gateway::{Matcher, Parent, Route},
    },
    state::State,
    verdict::{Reason, Verdict},
};

pub fn plan(state: &State) -> Plan {
    let (mut plan, mut taps) = (Plan::default(), BTreeMap::<_, Tapped>::new());
    for survey in candidates(state).filter_map(|service| Survey::of(state, service)) {
        plan.services.insert(survey.service.key.clone());
        if survey.taps.is_empty() || pause(state).is_some() {
            continue;
        }
        plan.backends.extend(survey.backends);
        for (address, (pod, ruleset)) in survey.taps {
            let tapped = taps.entry(address).or_default();
            tapped.rulesets.push(ruleset);
            tapped.probes = http_probes(pod, address.port());
        }
    }
    plan.taps = taps.into_iter().map(|(address, tapped)| (address, Arc::new(tapped))).collect();
    plan
}

/// The Services that may have a rule, in order.
pub(crate) fn candidates(state: &State) -> impl Iterator<Item = &Service> {
    let keys: BTreeSet<_> = state.mirrored.iter().chain(state.routed.iter()).collect();
    keys.into_iter().filter_map(|key| state.objects.service(key))
}

/// `None` for a Service without any rule.
pub fn explain(state: &State, service: &Service) -> Option<Reason> {
    let survey = Survey::of(state, service)?;
    let (verdict, reason) = match (pause(state).or_else(|| state.tap_fault.clone()), survey.taps.len()) {
        (Some(why), _) => (Verdict::Fail, why),
        (None, 0) => (Verdict::Empty, "nothing is tapped on this node".into()),
        (None, taps) => (Verdict::Bound, format!("{taps} pod port(s) tapped")),
    };
    Some(Reason::new("mirroring", verdict, reason).with(survey.reasons))
}

/// Why nothing is mirrored now. With an old picture of the cluster, an address may have passed to someone else.
fn pause(state: &State) -> Option<String> {
    if !state.settings.mirroring {
        Some("off: the agent runs without --enable-mirroring".into())
    } else if state.is_ignored() {
        Some("off: the Node has nodepulse.io/ignore".into())
    } else if state.is_stale() {
        Some("paused until the agent is in step again".into())
    } else if let Some(cause) = &state.gateway_lost {
        // One of them may exempt requests that annotations would copy.
        Some(format!("paused while the routes are unknown: {cause}"))
    } else {
        state.pods.lost.as_ref().map(|cause| format!("paused while the Pods are unknown: {cause}"))
    }
}

fn http_probes(pod: &Pod, port: u16) -> Vec<HttpGet> {
    let probes = pod.containers.iter().flat_map(|container| ProbeKind::ALL.map(|kind| container.probe(kind)));
    let gets = probes.flatten().filter_map(|probe| match &probe.action {
        Ok(Action::Http(get)) if get.port == port => Some(get.clone()),
        _ => None,
    });
    gets.collect()
}

struct Survey<'a> {
    state: &'a State,
    service: &'a Service,
    /// From the oldest route to the annotations, which is how ties are broken.
    origins: Vec<Origin<'a>>,
    backends: Vec<Key>,
    taps: BTreeMap<SocketAddr, (&'a Pod, Arc<Ruleset>)>,
    reasons: Vec<Reason>,
}

/// The rules of one route, or of the annotations.
struct Origin<'a> {
    /// The names of the Service's ports that they are for.
    ports: BTreeSet<&'a str>,
    rules: Vec<Arc<PlannedRule>>,
}

impl<'a> Survey<'a> {
    fn of(state: &'a State, service: &'a Service) -> Option<Self> {
        let routes = if state.routed.contains(&service.key) { state.gateway.routes.as_slice() } else { &[] };
        let mut routes: Vec<_> = routes.iter().filter(|route| parents(route, service).next().is_some()).collect();
        routes.sort_by_key(|route| (route.created, &route.key));
        let options = service.options.mirror.as_deref();
        let annotated = options.and_then(MirrorOptions::rule);
        if routes.is_empty() && annotated.is_none() {
            return None;
        }

        let (origins, backends, taps, reasons) = Default::default();
        let mut survey = Self { state, service, origins, backends, taps, reasons };
        let restraint = match options {
            None => &Restraint::default(),
            Some(MirrorOptions::Valid { restraint, .. }) => restraint,
            Some(MirrorOptions::NotUnderstood) => {
                survey.reasons.push(Reason::new(
                    "annotations",
                    Verdict::Fail,
                    "not understood, which stops routes too",
                ));
                return Some(survey);
            }
        };
        routes.into_iter().for_each(|route| survey.add_route(route, &route.restraint.and(restraint)));
        if let Some(AnnotatedMirror { port, backend, rate }) = annotated {
            let outlets = [survey.outlet("annotations", "requests", backend, rate, restraint)].into();
            let rules = vec![PlannedRule { matcher: Matcher::ANY, outlets }.into()];
            survey.origins.push(Origin { ports: [&*port.name].into(), rules });
        }
        survey.place_taps();
        Some(survey)
    }

    fn add_route(&mut self, route: &'a Route, restraint: &Restraint) {
        let name = format!("HTTPRoute {}", route.key.name());
        let (mut origin, mut rules) = (Origin { ports: BTreeSet::new(), rules: Vec::new() }, &[][..]);
        let mut mesh_warning = None;
        for parent in parents(route, self.service) {
            match admission::accept(self.state, route, parent) {
                Ok(accepted) => {
                    rules = accepted;
                    mesh_warning = mesh_warning.or_else(|| admission::mesh_warning(self.state, route, parent));
                    origin.ports.extend(admission::ports(self.service, parent).map(|port| &*port.name));
                }
                Err(objection) => self.reasons.push(Reason::new(&name, Verdict::Fail, objection.message)),
            }
        }
        for rule in rules {
            let requests = rule.matchers.iter().map(Matcher::to_string).collect::<Vec<_>>().join(" and ");
            let mut outlets = Vec::new();
            for mirror in &rule.mirrors {
                match admission::permit(self.state, &route.key, mirror) {
                    Ok(backend) => outlets.push(self.outlet(&name, &requests, backend, &mirror.rate, restraint)),
                    Err(objection) => self.reasons.push(Reason::new(&name, Verdict::Fail, objection.message)),
                }
                if mirror.ambiguous {
                    self.reasons.push(Reason::new(&name, Verdict::Fail, "`percent` is ignored: `fraction` wins"));
                }
            }
            if rule.mirrors.is_empty() {
                self.reasons.push(Reason::new(&name, Verdict::Neg, format!("{requests} are not mirrored")));
            }
            let outlets: Arc<[_]> = outlets.into();
            let planned = |matcher: &Matcher| PlannedRule { matcher: matcher.clone(), outlets: outlets.clone() }.into();
            origin.rules.extend(rule.matchers.iter().map(planned));
        }
        self.reasons.extend(mesh_warning.map(|text| Reason::new(&name, Verdict::Fail, format!("warning: {text}"))));
        self.origins.push(origin);
    }

    /// An outlet that leads nowhere stays, so that its requests are counted as lost.
    fn outlet(&mut self, name: &str, requests: &str, backend: &Backend, rate: &Rate, restraint: &Restraint) -> Outlet {
        let mut text = format!("{rate} of {requests} to {backend}");
        if let Some(methods) = &restraint.methods {
            text += &format!(", only {}", methods.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" and "));
        }
        if !restraint.strip.is_empty() {
            text += &format!(
                ", without {}",
                restraint.strip.iter().map(AsRef::as_ref).collect::<Vec<&str>>().join(" and ")
            );
        }
        let (verdict, detail, endpoints) = match self.endpoints(backend) {
            Ok(endpoints) => (Verdict::Bound, format!("{} endpoint(s)", endpoints.len()), endpoints),
            Err((verdict, why)) => (verdict, why, Vec::new()),
        };
        self.reasons.push(Reason::new(name, verdict, format!("{text}: {detail}")));
        self.backends.push(backend.service.clone());
        Outlet {
            shadow: backend.to_string().into(),
            threshold: rate.threshold,
            restraint: restraint.clone(),
            endpoints,
        }
    }

    fn endpoints(&self, backend: &Backend) -> Result<Vec<SocketAddr>, (Verdict, String)> {
        let port = admission::resolve(self.state, backend).map_err(|objection| (Verdict::Fail, objection.message))?;
        let (Some(shadows), Some(network)) = (self.state.shadows.get(&backend.service), &self.state.network) else {
            return Err((Verdict::Empty, "its endpoints are fetched once a pod is tapped".into()));
        };
        let shadows = shadows.as_ref().map_err(|cause| (Verdict::Fail, cause.clone()))?;
        let reachable = shadows.owned.iter().filter(|shadow| {
            !network.is_local(shadow.address)
                && network.addresses().any(|own| Family::of(own) == Family::of(shadow.address))
        });
        let endpoints: Vec<_> = reachable
            .filter_map(|shadow| {
                Some((shadow.address, shadow.ports.iter().find(|own| own.name == port.name)?.number).into())
            })
            .collect();
        match (endpoints.len(), shadows.unowned) {
            (0, 0) => Err((Verdict::Empty, "no ready endpoint".into())),
            (0, _) => Err((Verdict::Fail, "no Pod of its namespace owns its endpoints' addresses".into())),
            _ => Ok(endpoints),
        }
    }

    fn place_taps(&mut self) {
        let (state, service) = (self.state, self.service);
        // Several of a Service's ports can lead to one of a pod's. A pod that is no longer ready still serves the
        // connections that it has.
        let mut origins_at = BTreeMap::<_, BTreeSet<_>>::new();
        for (slice, endpoint) in state.local_endpoints(service).filter(|_| state.settings.mirroring) {
            let pod = state.pod_at(&service.key, endpoint.address);
            for port in &slice.local_ports {
                let covering = (0..self.origins.len()).filter(|at| self.origins[*at].ports.contains(&*port.name));
                match (pod, covering.collect::<Vec<_>>()) {
                    (_, none) if none.is_empty() => {}
                    (Ok(_), covering) => {
                        origins_at.entry(SocketAddr::new(endpoint.address, port.number)).or_default().extend(covering);
                    }
                    (Err(why), _) => {
                        self.reasons.push(Reason::new(
                            endpoint.address.to_string(),
                            Verdict::Fail,
                            format!("not tapped: {why}"),
                        ));
                        break;
                    }
                }
            }
        }

        let mut rulesets = BTreeMap::new();
        for (address, origins) in origins_at {
            let ruleset: &Arc<_> = rulesets.entry(origins).or_insert_with_key(|origins| {
                let mut rules: Vec<_> = origins.iter().flat_map(|at| self.origins[*at].rules.clone()).collect();
                rules.sort_by_key(|rule| Reverse(rule.matcher.precedence()));
                Arc::new(Ruleset { service: service.key.clone(), rules })
            });
            if let Some(pod) = state.pod_at(&service.key, address.ip()).ok().filter(|_| ruleset.threshold() > 0) {
                self.reasons.push(Reason::new(
                    address.to_string(),
                    Verdict::Bound,
                    format!("a port of pod {}", pod.key.name()),
                ));
                self.taps.insert(address, (pod, ruleset.clone()));
            }
        }
    }
}

/// A route's references to one Service.
fn parents<'a>(route: &'a Route, service: &'a Service) -> impl Iterator<Item = &'a Parent> {
    route.parents.iter().filter(|parent| parent.service.as_ref() == Ok(&service.key))
}
