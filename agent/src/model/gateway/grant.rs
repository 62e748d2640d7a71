//! ReferenceGrants.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::GROUP;
use crate::model::{Invalid, Key, invalid::field_of};

/// What a ReferenceGrant lets HTTPRoutes do with the Services in its namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub key: Key,
    /// The namespaces of the routes.
    from: Vec<String>,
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
        let routes = from.into_iter().filter(|party| party.group == GROUP && party.kind == "HTTPRoute");
        let services = to.into_iter().filter(|party| party.group.is_empty() && party.kind == "Service");
        Ok(Self {
            key: Key::of(metadata)?,
            from: routes.filter_map(|party| party.namespace).collect(),
            to: services.map(|party| party.name).collect(),
        })
    }

    /// Whether this grant lets a route use a Service as its backend.
    pub fn permits(&self, route: &Key, service: &Key) -> bool {
        self.key.namespace() == service.namespace()
            && self.from.iter().any(|namespace| namespace == route.namespace())
            && self.to.iter().any(|name| name.as_deref().is_none_or(|name| name == service.name()))
    }
}
