//! HTTPRoutes and GRPCRoutes.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    LABEL, Matcher, Mirror, Objection, ObjectionKind, RouteKind, Rule, matcher::GrpcMatcher, rule::WrittenRule,
};
use crate::model::{
    Backend, Comparison, Invalid, Key, PortRef, Restraint, invalid::field_of, reader::AnnotationReader,
};

/// An HTTPRoute or a GRPCRoute.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub(crate) kind: RouteKind,
    pub key: Key,
    pub created: Option<Timestamp>,
    /// The parents that are Services. Empty for a route without our label.
    pub parents: Vec<Parent>,
    /// A route is refused if it cannot be read, or if none of its rules is one that a tap can follow.
    pub rules: Result<Vec<Rule>, Objection>,
    pub restraint: Restraint,
    pub(crate) comparison: Option<Arc<Comparison>>,
    pub generation: Option<i64>,
    pub resource_version: Option<String>,
    /// `status.parents`, with every controller's entries.
    pub status: Vec<Value>,
    /// Whether some mirror has neither `percent` nor `fraction`. This is read for a route without our label too.
    pub(crate) omits_rate: bool,
    /// The port of each of the rules' `backendRefs`, or `None` for a rule that names no backend with a port.
    backend_ports: Vec<Option<u16>>,
}

/// A route's reference to the Service whose requests it mirrors.
#[derive(Clone, Debug, PartialEq)]
pub struct Parent {
    /// The reference as it was written, to be repeated in the status.
    pub reference: Value,
    pub service: Result<Key, Objection>,
    /// The reference's `port` and `sectionName`. It covers the Service's ports that match all that are given.
    pub ports: Vec<PortRef>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParentRef {
    group: Option<String>,
    kind: String,
    namespace: Option<String>,
    name: String,
    port: Option<u16>,
    section_name: Option<String>,
}

impl Route {
    /// Reads an HTTPRoute.
    pub fn new(metadata: &ObjectMeta, object: &Value) -> Result<Self, Invalid> {
        Self::of_kind(RouteKind::Http, metadata, object)
    }

    pub(crate) fn of_kind(kind: RouteKind, metadata: &ObjectMeta, object: &Value) -> Result<Self, Invalid> {
        let key = Key::of(metadata)?;
        let mut route = Self {
            kind,
            key: key.clone(),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            parents: Vec::new(),
            rules: Ok(Vec::new()),
            restraint: Restraint::default(),
            comparison: None,
            generation: metadata.generation,
            resource_version: metadata.resource_version.clone(),
            status: field_of(object, "status.parents")?,
            omits_rate: omits_rate(object),
            backend_ports: backend_ports(object),
        };
        if !Self::is_labelled(metadata) {
            return Ok(route);
        }

        let references: Vec<ParentRef> = field_of(object, "spec.parentRefs")?;
        let written = references.into_iter().zip(field_of::<Vec<Value>>(object, "spec.parentRefs")?);
        let services = written.filter(|(reference, _)| reference.kind == "Service");
        route.parents = services.map(|(reference, written)| reference.parent(&key, written)).collect();

        let mut reader = AnnotationReader::new(metadata);
        route.restraint = Restraint::read(&mut reader);
        route.comparison = Comparison::read(&mut reader, key.namespace()).map(Arc::new);
        let rules = match kind {
            RouteKind::Http => route.read_rules::<Matcher>(object),
            RouteKind::Grpc => route.read_rules::<GrpcMatcher>(object),
        };
        route.rules = match reader.finish("route").into_iter().next() {
            Some(problem) => Err(Objection::unsupported(problem.message)),
            None => rules.map_err(|invalid| Objection::unsupported(invalid.to_string())),
        };
        Ok(route)
    }

    pub fn is_labelled(metadata: &ObjectMeta) -> bool {
        metadata.labels.as_ref().and_then(|labels| labels.get(LABEL)).is_some_and(|value| value == "true")
    }

    pub fn mirrors(&self) -> impl Iterator<Item = &Mirror> {
        self.rules.iter().flatten().flat_map(|rule| &rule.mirrors)
    }

    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.mirrors().flat_map(|mirror| &mirror.backend)
    }

    /// What a service mesh would do to production's requests. A mesh takes every route whose parent is a Service,
    /// whatever its labels, and routes by it. `covered` has the numbers of the parent's ports, if they are known.
    pub(crate) fn mesh_warning(&self, covered: impl IntoIterator<Item = u16>) -> Option<String> {
        let mut matchers = self.rules.as_ref().ok()?.iter().flat_map(|rule| &rule.matchers);
        let parents: BTreeSet<_> = self.parents.iter().flat_map(|parent| &parent.service).collect();
        let named = self.parents.iter().flat_map(|parent| &parent.ports).filter_map(|port| match port {
            PortRef::Number(number) => Some(*number),
            PortRef::Name(_) => None,
        });
        let ports: BTreeSet<_> = named.chain(covered).chain(self.backend_ports.iter().flatten().copied()).collect();
        if parents.is_empty() {
            return None;
        }
        let harm = if self.backend_ports.contains(&None) {
            "answer 500 for a rule without a backend: give every rule the parent and its port as backendRefs"
        } else if !matchers.any(|matcher| *matcher == Matcher::any(self.kind)) {
            "answer 404 to requests that no route matches: add a rule without matches, with the parent as backendRefs"
        } else if parents.len() > 1 || ports.len() > 1 {
            "send requests to another Service or port than they were for: write one route for each port"
        } else {
            return None;
        };
        Some(format!("a service mesh would apply this route too, and {harm}"))
    }

    fn read_rules<M: DeserializeOwned + Into<Matcher>>(&self, object: &Value) -> Result<Vec<Rule>, Invalid> {
        if !field_of::<Vec<Value>>(object, "spec.hostnames")?.is_empty() {
            return Err(Invalid::new("spec.hostnames", "not supported for a Service: match the Host header instead"));
        }
        let parents: Vec<_> = self.parents.iter().filter_map(|parent| parent.service.as_ref().ok()).collect();
        let read =
            |(at, rule): (_, WrittenRule<M>)| rule.read(self.kind, &self.key, &parents, format!("spec.rules[{at}]"));
        let rules: Vec<_> =
            field_of::<Vec<WrittenRule<M>>>(object, "spec.rules")?.into_iter().enumerate().map(read).collect();
        match rules.first().and_then(|first| first.refusal.clone()) {
            Some(refusal) if rules.iter().all(|rule| rule.refusal.is_some()) => Err(refusal),
            _ => Ok(rules),
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn omits_rate(object: &Value) -> bool {
    let filters = items(&object["spec"]["rules"]).flat_map(|rule| items(&rule["filters"]));
    let mut mirrors = filters.filter_map(|filter| filter.get("requestMirror"));
    mirrors.any(|mirror| mirror["percent"].is_null() && mirror["fraction"].is_null())
}

fn backend_ports(object: &Value) -> Vec<Option<u16>> {
    let mut ports = Vec::new();
    for backends in items(&object["spec"]["rules"]).map(|rule| &rule["backendRefs"]) {
        ports.extend(items(backends).map(|backend| u16::deserialize(&backend["port"]).ok()));
        if items(backends).next().is_none() {
            ports.push(None);
        }
    }
    ports
}

impl ParentRef {
    fn parent(self, route: &Key, reference: Value) -> Parent {
        let service = if !matches!(self.group.as_deref(), Some("" | "core")) {
            Err(ObjectionKind::NoMatchingParent.with("a Service as a parent needs `group: \"\"`"))
        } else if self.namespace.is_some_and(|namespace| namespace != route.namespace()) {
            Err(ObjectionKind::NotAllowedByListeners.with("a route may only mirror a Service in its own namespace"))
        } else {
            Key::new(route.namespace(), &self.name)
                .map_err(|invalid| ObjectionKind::NoMatchingParent.with(invalid.cause))
        };
        let ports = self.port.map(PortRef::Number).into_iter().chain(self.section_name.map(PortRef::Name)).collect();
        Parent { reference, service, ports }
    }
}
