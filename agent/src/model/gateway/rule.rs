//! A route's rules. Whatever a passive tap cannot do is an objection, and is never skipped.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Matcher, Objection, ObjectionKind, RouteKind};
use crate::model::{Backend, Invalid, Key, PortRef, Rate, quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// A request must meet any one of these.
    pub matchers: Vec<Matcher>,
    /// A rule without mirrors exempts the requests that it matches from wider rules.
    pub mirrors: Vec<Mirror>,
    /// Why a tap cannot follow the rule, which then has no mirrors.
    #[doc(hidden)]
    pub refusal: Option<Invalid>,
}

/// A `RequestMirror` filter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    pub backend: Result<Backend, Objection>,
    pub rate: Rate,
    /// Whether it gives both a fraction and a percentage. The fraction wins.
    pub ambiguous: bool,
}

/// `M` is a match of the route's kind.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WrittenRule<M> {
    #[serde(default = "Vec::new")]
    matches: Vec<M>,
    #[serde(default)]
    filters: Vec<Filter>,
    #[serde(default)]
    backend_refs: Vec<BackendRef>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    #[serde(rename = "type")]
    kind: String,
    request_mirror: Option<WrittenMirror>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// An unknown field is refused: a misspelt rate would be taken for none, which mirrors every request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenMirror {
    backend_ref: BackendRef,
    percent: Option<f64>,
    fraction: Option<Fraction>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fraction {
    numerator: u32,
    denominator: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BackendRef {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    port: Option<u16>,
    weight: Option<u32>,
    #[serde(default)]
    filters: Vec<Value>,
}

impl BackendRef {
    fn service(&self, route: &Key) -> Result<Key, Objection> {
        if !matches!(self.group.as_deref(), None | Some("" | "core"))
            || self.kind.as_deref().is_some_and(|kind| kind != "Service")
        {
            return Err(ObjectionKind::InvalidKind.with(format!("{} is not a Service", quoted(&self.name))));
        }
        Key::new(self.namespace.as_deref().unwrap_or(route.namespace()), &self.name)
            .map_err(|invalid| ObjectionKind::BackendNotFound.with(invalid.cause))
    }
}

impl<M: Into<Matcher>> WrittenRule<M> {
    /// `field` is the rule's place in the route.
    pub(super) fn read(mut self, kind: RouteKind, route: &Key, parents: &[&Key], field: String) -> Rule {
        let mut matchers: Vec<_> = self.matches.drain(..).map(M::into).collect();
        if matchers.is_empty() {
            matchers.push(Matcher::any(kind));
        }
        match self.mirrors(route, parents) {
            Ok(mirrors) => Rule { matchers, mirrors, refusal: None },
            Err(cause) => Rule { matchers, mirrors: Vec::new(), refusal: Some(Invalid::new(field, cause)) },
        }
    }

    fn mirrors(self, route: &Key, parents: &[&Key]) -> Result<Vec<Mirror>, String> {
        if let Some(field) = self.others.keys().find(|field| *field != "name") {
            return Err(format!("a passive tap cannot apply {}", quoted(field)));
        }
        for backend in &self.backend_refs {
            let is_parent = backend.service(route).is_ok_and(|service| parents.contains(&&service));
            if !is_parent || backend.weight == Some(0) || !backend.filters.is_empty() {
                return Err("a passive tap cannot route: backendRefs may only name the parent, plainly".into());
            }
        }
        self.filters.into_iter().map(|filter| filter.read(route)).collect()
    }
}

impl Filter {
    fn read(self, route: &Key) -> Result<Mirror, String> {
        if self.kind != "RequestMirror" {
            return Err(format!("a passive tap cannot apply the filter {}", quoted(&self.kind)));
        }
        if let Some(field) = self.others.keys().next() {
            return Err(format!("a RequestMirror filter has no field {}", quoted(field)));
        }
        let WrittenMirror { backend_ref, percent, fraction } = self.request_mirror.ok_or("requestMirror is missing")?;
        let rate = match &fraction {
            Some(Fraction { numerator, denominator }) => Rate::fraction(*numerator, denominator.unwrap_or(100)),
            None => Rate::percent(percent.unwrap_or(100.0)),
        };
        let backend = backend_ref.service(route).and_then(|service| match backend_ref.port {
            Some(number) => Ok(Backend { service, port: PortRef::Number(number) }),
            None => Err(ObjectionKind::BackendNotFound.with(format!("no port of {service} is named"))),
        });
        let rate = rate.ok_or("the rate is not from 0 to 100%")?;
        Ok(Mirror { backend, rate, ambiguous: percent.is_some() && fraction.is_some() })
    }
}
