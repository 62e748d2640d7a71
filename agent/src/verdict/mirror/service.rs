//! One Service's mirroring. The plan and the explain tree are two views of it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use super::{
    Outlet, PlannedRule, Ruleset, admission,
    plan::PlannedComparison,
    shadows::{self, NoEndpoint},
};
use crate::{
    model::{
        AnnotatedMirror, Backend, Comparison, Key, MirrorOptions, Pod, Rate, Restraint, Service,
        gateway::{Matcher, Parent, Route, Rule},
        quoted,
    },
    state::State,
    verdict::{Reason, Verdict},
};

pub(super) struct ServiceMirroring<'a> {
    /// The shadow Services that its rules name.
    pub backends: Vec<Key>,
    /// The pod ports to tap, each with its Pod and the rules for its requests.
    pub taps: BTreeMap<SocketAddr, (&'a Pod, Arc<Ruleset>)>,
    pub reasons: Vec<Reason>,
    /// Whether any rule compares a shadow with production.
    pub is_compared: bool,
    state: &'a State,
    service: &'a Service,
    /// From the oldest route to the annotations, which is how ties are broken.
    sources: Vec<RuleSource<'a>>,
}

/// The rules of one route, or of the annotations.
struct RuleSource<'a> {
    /// The names of the Service's ports that the rules are for.
    ports: BTreeSet<&'a str>,
    rules: Vec<Arc<PlannedRule>>,
}

/// What holds for all rules of one source.
struct Terms<'a> {
    restraint: Restraint,
    comparison: Option<&'a Arc<Comparison>>,
}

impl<'a> ServiceMirroring<'a> {
    /// `None` for a Service without any rule.
    pub fn new(state: &'a State, service: &'a Service) -> Option<Self> {
        let routes: Vec<_> = state.mirroring.routes_of(&service.key).collect();
        let options = service.options.mirror.as_deref();
        let annotated = options.and_then(MirrorOptions::rule);
        if routes.is_empty() && annotated.is_none() {
            return None;
        }

        let mut mirroring = Self {
            backends: Vec::new(),
            taps: BTreeMap::new(),
            reasons: Vec::new(),
            is_compared: false,
            state,
            service,
            sources: Vec::new(),
        };
        let restraint = match options {
            None => &Restraint::default(),
            Some(MirrorOptions::Valid { restraint, .. }) => restraint,
            Some(MirrorOptions::NotUnderstood) => {
                mirroring.note("annotations", Verdict::Fail, "not understood, which stops routes too");
                return Some(mirroring);
            }
        };
        let comparison = service.options.comparison.as_ref();
        for route in routes {
            let comparison = route.comparison.as_ref().or(comparison);
            mirroring.add_route(route, &Terms { restraint: route.restraint.and(restraint), comparison });
        }
        if let Some(annotated) = annotated {
            mirroring.add_annotations(annotated, &Terms { restraint: restraint.clone(), comparison });
        }
        mirroring.place_taps();
        Some(mirroring)
    }

    fn note(&mut self, name: impl Into<String>, verdict: Verdict, reason: impl Into<String>) {
        self.reasons.push(Reason::new(name, verdict, reason));
    }

    fn add_annotations(&mut self, AnnotatedMirror { port, backend, rate }: &'a AnnotatedMirror, terms: &Terms) {
        let outlet = self.outlet("annotations", "requests", backend, rate, terms);
        let rule = PlannedRule { matcher: Matcher::ANY, outlets: [outlet].into() };
        self.sources.push(RuleSource { ports: [&*port.name].into(), rules: vec![rule.into()] });
    }

    fn add_route(&mut self, route: &'a Route, terms: &Terms) {
        let name = format!("{} {}", route.kind, route.key.name());
        let mut ports = BTreeSet::new();
        let mut accepted_rules = &[][..];
        let mut mesh_warning = None;
        for parent in parents(route, self.service) {
            match admission::accept(self.state, route, parent) {
                Ok(rules) => {
                    accepted_rules = rules;
                    mesh_warning = mesh_warning.or_else(|| admission::mesh_warning(self.state, route, parent));
                    ports.extend(admission::ports(self.service, parent).map(|port| &*port.name));
                }
                Err(objection) => self.note(&name, Verdict::Fail, objection.message),
            }
        }
        let rules = accepted_rules.iter().flat_map(|rule| self.plan_rule(&name, route, rule, terms)).collect();
        if let Some(warning) = mesh_warning {
            self.note(&name, Verdict::Fail, format!("warning: {warning}"));
        }
        self.sources.push(RuleSource { ports, rules });
    }

    /// One planned rule for each of the `matches` of a route's rule.
    fn plan_rule(&mut self, name: &str, route: &Route, rule: &Rule, terms: &Terms) -> Vec<Arc<PlannedRule>> {
        let requests = rule.matchers.iter().map(Matcher::to_string).collect::<Vec<_>>().join(" and ");
        let mut outlets = Vec::new();
        for mirror in &rule.mirrors {
            match admission::permit(self.state, route, mirror) {
                Ok(backend) => outlets.push(self.outlet(name, &requests, backend, &mirror.rate, terms)),
                Err(objection) => self.note(name, Verdict::Fail, objection.message),
            }
            if mirror.ambiguous {
                self.note(name, Verdict::Fail, "`percent` is ignored: `fraction` wins");
            }
        }
        if let Some(refusal) = &rule.refusal {
            self.note(name, Verdict::Fail, format!("{refusal}, so {requests} are not mirrored"));
        } else if rule.mirrors.is_empty() {
            self.note(name, Verdict::Neg, format!("{requests} are not mirrored"));
        }
        let outlets: Arc<[_]> = outlets.into();
        let planned = |matcher: &Matcher| Arc::new(PlannedRule { matcher: matcher.clone(), outlets: outlets.clone() });
        rule.matchers.iter().map(planned).collect()
    }

    /// The outlet for a shadow, with that of any control.
    fn outlet(&mut self, name: &str, requests: &str, backend: &Backend, rate: &Rate, terms: &Terms) -> Outlet {
        let mut outlet = self.plain_outlet(name, &format!("{rate} of {requests}"), backend, rate, &terms.restraint);
        let Some(options) = terms.comparison.cloned() else { return outlet };
        if options.control.as_ref() == Some(backend) {
            self.note(name, Verdict::Fail, format!("{backend} is not compared, since it is its own control"));
            return outlet;
        }
        let depth = if options.reads_bodies { "statuses, times and bodies" } else { "statuses and times" };
        self.note(name, Verdict::Bound, format!("the {depth} of {backend} are compared with production's"));
        let control = (options.control.as_ref())
            .map(|control| self.plain_outlet(name, "as a control, the same copies", control, rate, &terms.restraint));
        outlet.comparison = Some(PlannedComparison { options, control }.into());
        self.is_compared = true;
        outlet
    }

    /// The outlet for a backend. One without endpoints stays, so that its requests are counted as lost.
    fn plain_outlet(
        &mut self,
        name: &str,
        what: &str,
        backend: &Backend,
        rate: &Rate,
        restraint: &Restraint,
    ) -> Outlet {
        let (verdict, detail, endpoints, is_down) = match shadows::endpoints(self.state, backend) {
            Ok(endpoints) => (Verdict::Bound, format!("{} endpoint(s)", endpoints.len()), endpoints, false),
            Err(NoEndpoint { verdict, reason, is_down }) => (verdict, reason, Vec::new(), is_down),
        };
        self.note(name, verdict, format!("{what} to {backend}{}: {detail}", describe(restraint)));
        self.backends.push(backend.service.clone());
        let known = self.state.mirroring.shadows(&backend.service).into_iter().flatten();
        Outlet {
            shadow: backend.to_string().into(),
            threshold: rate.threshold,
            restraint: restraint.clone(),
            endpoints,
            pods: known.flat_map(|shadows| shadows.owned.iter().cloned()).collect(),
            is_down,
            comparison: None,
        }
    }

    fn place_taps(&mut self) {
        // Pod ports that have the same sources share one ruleset.
        let mut rulesets = BTreeMap::new();
        for (address, sources) in self.sources_by_pod_port() {
            let ruleset = rulesets.entry(sources).or_insert_with_key(|sources| self.ruleset(sources));
            if ruleset.threshold() > 0
                && let Ok(pod) = self.state.pod_at(&self.service.key, address.ip())
            {
                self.note(address.to_string(), Verdict::Bound, format!("a port of pod {}", pod.key.name()));
                self.taps.insert(address, (pod, ruleset.clone()));
            }
        }
    }

    /// The indices of the sources that cover each port of each local pod. Several of a Service's ports can lead to one
    /// of a pod's, and a pod that is no longer ready still serves the connections that it has.
    fn sources_by_pod_port(&mut self) -> BTreeMap<SocketAddr, BTreeSet<usize>> {
        let (state, service) = (self.state, self.service);
        let mut by_pod_port = BTreeMap::<_, BTreeSet<_>>::new();
        if !state.settings.mirroring {
            return by_pod_port;
        }
        for (slice, endpoint) in state.local_endpoints(service) {
            for port in &slice.local_ports {
                let covers = |index: &usize| self.sources[*index].ports.contains(&*port.name);
                let covering: Vec<_> = (0..self.sources.len()).filter(covers).collect();
                if covering.is_empty() {
                    continue;
                }
                if let Err(why) = state.pod_at(&service.key, endpoint.address) {
                    self.note(endpoint.address.to_string(), Verdict::Fail, format!("not tapped: {why}"));
                    break;
                }
                by_pod_port.entry(SocketAddr::new(endpoint.address, port.number)).or_default().extend(covering);
            }
        }
        by_pod_port
    }

    /// The rules of these sources, in the Gateway API's order of precedence.
    fn ruleset(&self, sources: &BTreeSet<usize>) -> Arc<Ruleset> {
        let mut rules: Vec<_> = sources.iter().flat_map(|index| self.sources[*index].rules.clone()).collect();
        rules.sort_by_key(|rule| Reverse(rule.matcher.rank()));
        Arc::new(Ruleset { service: self.service.key.clone(), rules })
    }
}

/// A route's references to one Service.
fn parents<'a>(route: &'a Route, service: &'a Service) -> impl Iterator<Item = &'a Parent> {
    route.parents.iter().filter(|parent| parent.service.as_ref() == Ok(&service.key))
}

/// Such as ", only GET and HEAD, without cookie". Empty if nothing is kept from the shadow.
fn describe(restraint: &Restraint) -> String {
    fn list(items: &[impl AsRef<str>]) -> String {
        items.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" and ")
    }
    let mut text = String::new();
    if let Some(methods) = &restraint.methods {
        text += &format!(", only {}", list(methods));
    }
    if !restraint.excluded_paths.is_empty() {
        let paths: Vec<_> = restraint.excluded_paths.iter().map(|path| quoted(&format!("{path}/"))).collect();
        text += &format!(", none under {}", paths.join(" or "));
    }
    if !restraint.strip.is_empty() {
        text += &format!(", without {}", list(&restraint.strip));
    }
    text
}
