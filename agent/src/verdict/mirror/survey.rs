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
        Action, AnnotatedMirror, Backend, Family, HttpGet, Key, NamedPort, Pod, ProbeKind, Rate, Restraint, Service,
        gateway::{Matcher, Parent, Route},
    },
    state::State,
    verdict::{Reason, Verdict},
};

pub fn plan(state: &State) -> Plan {
    let (mut plan, mut taps) = (Plan::default(), BTreeMap::<_, Tapped>::new());
    let keys: BTreeSet<_> = state.opted_in.iter().chain(&state.routed).collect();
    for survey in keys.into_iter().filter_map(|key| Survey::of(state, state.objects.service(key)?)) {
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

/// `None` for a Service without any rule.
pub fn explain(state: &State, service: &Service) -> Option<Reason> {
    let survey = Survey::of(state, service)?;
    let (verdict, reason) = match (pause(state), survey.taps.len()) {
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
    } else if state.is_stale() {
        Some("paused until the agent is in step again".into())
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
    /// By the name of the Service's port.
    rules: BTreeMap<&'a str, Vec<PlannedRule>>,
    backends: Vec<Key>,
    taps: BTreeMap<SocketAddr, (&'a Pod, Arc<Ruleset>)>,
    reasons: Vec<Reason>,
}

impl<'a> Survey<'a> {
    fn of(state: &'a State, service: &'a Service) -> Option<Self> {
        let routes = if state.routed.contains(&service.key) { state.gateway.routes.as_slice() } else { &[] };
        let mut parents: Vec<_> = (routes.iter())
            .flat_map(|route| route.parents.iter().map(move |parent| (route, parent)))
            .filter(|(_, parent)| parent.service.as_ref() == Ok(&service.key))
            .collect();
        if parents.is_empty() && service.options.mirror.is_none() {
            return None;
        }

        let (rules, backends, taps, reasons) = Default::default();
        let mut survey = Self { state, service, rules, backends, taps, reasons };
        // The order in which ties are broken.
        parents.sort_by_key(|(route, _)| (route.created, &route.key));
        parents.into_iter().for_each(|(route, parent)| survey.add_route(route, parent));
        service.options.mirror.iter().for_each(|mirror| survey.add_annotations(mirror));
        survey.place_taps();
        Some(survey)
    }

    fn add_route(&mut self, route: &Route, parent: &'a Parent) {
        let name = format!("HTTPRoute {}", route.key.name());
        let rules = match admission::accept(self.state, route, parent) {
            Ok(rules) => rules,
            Err(objection) => return self.reasons.push(Reason::new(name, Verdict::Fail, objection.message)),
        };
        for rule in rules {
            let requests = rule.matchers.iter().map(Matcher::to_string).collect::<Vec<_>>().join(" and ");
            let mut outlets = Vec::new();
            for mirror in &rule.mirrors {
                match admission::permit(self.state, &route.key, mirror) {
                    Ok(backend) => outlets.push(self.outlet(&name, &requests, backend, &mirror.rate, &route.restraint)),
                    Err(objection) => self.reasons.push(Reason::new(&name, Verdict::Fail, objection.message)),
                }
                if mirror.ambiguous {
                    self.reasons.push(Reason::new(&name, Verdict::Fail, "`percent` is ignored: `fraction` wins"));
                }
            }
            if rule.mirrors.is_empty() {
                self.reasons.push(Reason::new(&name, Verdict::Neg, format!("{requests} are not mirrored")));
            }
            for port in admission::ports(self.service, parent) {
                let planned = |matcher: &Matcher| PlannedRule { matcher: matcher.clone(), outlets: outlets.clone() };
                self.rules.entry(&port.name).or_default().extend(rule.matchers.iter().map(planned));
            }
        }
    }

    /// The rule covers the Service's port that is like the shadow's, or else all of them.
    fn add_annotations(&mut self, AnnotatedMirror { backend, rate, restraint }: &AnnotatedMirror) {
        let outlets = vec![self.outlet("annotations", "requests", backend, rate, restraint)];
        let ports = &self.service.ports;
        let like: Option<&NamedPort> = ports.iter().find(|port| backend.port.is(port));
        for port in ports.iter().filter(|port| like.is_none_or(|like| like == *port)) {
            let rule = PlannedRule { matcher: Matcher::ANY, outlets: outlets.clone() };
            self.rules.entry(&port.name).or_default().push(rule);
        }
    }

    /// An outlet that leads nowhere stays, so that its requests are counted as lost.
    fn outlet(&mut self, name: &str, requests: &str, backend: &Backend, rate: &Rate, restraint: &Restraint) -> Outlet {
        let mut text = format!("{rate} of {requests} to {backend}");
        if !restraint.methods.is_empty() {
            text +=
                &format!(", only {}", restraint.methods.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" and "));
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
        for (port_name, mut rules) in std::mem::take(&mut self.rules) {
            rules.sort_by_key(|rule| Reverse(rule.matcher.precedence()));
            let ruleset = Arc::new(Ruleset { service: service.key.clone(), rules });
            // A pod that is no longer ready still serves the connections that it has.
            for (slice, endpoint) in state.local_endpoints(service).filter(|_| ruleset.threshold() > 0) {
                let Some(port) = slice.local_ports.iter().find(|port| *port.name == *port_name) else { continue };
                let address = SocketAddr::new(endpoint.address, port.number);
                let (verdict, reason) = match state.pod_at(&service.key, endpoint.address) {
                    Ok(_) if self.taps.contains_key(&address) => continue,
                    Ok(pod) => {
                        self.taps.insert(address, (pod, ruleset.clone()));
                        (Verdict::Bound, format!("a port of pod {}", pod.key.name()))
                    }
                    Err(why) => (Verdict::Fail, format!("not tapped: {why}")),
                };
                self.reasons.push(Reason::new(address.to_string(), verdict, reason));
            }
        }
    }
}
