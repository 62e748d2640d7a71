//! ReferenceGrants.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{GROUP, RouteKind};
use crate::model::{Invalid, Key, invalid::field_of};

/// What a ReferenceGrant lets routes do with the Services in its namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub key: Key,
    /// The kinds and the namespaces of the routes.
    from: Vec<(RouteKind, String)>,
    /// The names of the Services. `None` stands for all.
    to: Vec<Option<String>>,
}

#[derive(Default, Deserialize)]
struct Spec {
    from: Vec<Party>,
    to: Vec<Party>,
}

/// An entry of `from` or `to`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Party {
    #[serde(default)]
    group: String,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
}

impl Grant {
    pub fn new(metadata: &ObjectMeta, object: &Value) -> Result<Self, Invalid> {
        let Spec { from, to } = field_of(object, "spec")?;
        let routes = |party: Party| {
            let kind = RouteKind::ALL.into_iter().find(|kind| party.group == GROUP && party.kind == kind.name());
            kind.zip(party.namespace)
        };
        let services = to.into_iter().filter(|party| party.group.is_empty() && party.kind == "Service");
        Ok(Self {
            key: Key::of(metadata)?,
            from: from.into_iter().filter_map(routes).collect(),
            to: services.map(|party| party.name).collect(),
        })
    }

    /// Whether this grant lets a route use a Service as its backend.
    pub(crate) fn allows(&self, kind: RouteKind, route: &Key, service: &Key) -> bool {
        self.key.namespace() == service.namespace()
            && self.from.iter().any(|(own, namespace)| *own == kind && namespace == route.namespace())
            && self.to.iter().any(|name| name.as_deref().is_none_or(|name| name == service.name()))
    }
}
