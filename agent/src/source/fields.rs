//! The fields of each kind that the agent reads. All others are skipped unparsed, so they cannot fail a read.
//!
//! A field that `model` starts to use must be added here.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{
    api::{core::v1 as core, discovery::v1 as discovery},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// A kind of Kubernetes object.
pub(super) trait Object: DeserializeOwned + 'static {
    /// Dotted paths, apart from the metadata's. A path leads through lists, and covers all that is below it.
    const FIELDS: &[&str];
}

const METADATA: &[&str] = &[
    "apiVersion",
    "kind",
    "metadata.annotations",
    "metadata.creationTimestamp",
    "metadata.deletionTimestamp",
    "metadata.generation",
    "metadata.labels",
    "metadata.name",
    "metadata.namespace",
    "metadata.resourceVersion",
    "metadata.uid",
];

impl Object for core::Service {
    const FIELDS: &[&str] = &[
        "spec.clusterIP",
        "spec.clusterIPs",
        "spec.externalIPs",
        "spec.externalTrafficPolicy",
        "spec.healthCheckNodePort",
        "spec.ipFamilies",
        "spec.ipFamilyPolicy",
        "spec.ports.name",
        "spec.ports.nodePort",
        "spec.ports.port",
        "spec.ports.protocol",
        "spec.type",
        "status.loadBalancer.ingress.ip",
    ];
}

impl Object for discovery::EndpointSlice {
    const FIELDS: &[&str] = &[
        "addressType",
        "endpoints.addresses",
        "endpoints.conditions",
        "endpoints.nodeName",
        "endpoints.targetRef.kind",
        "endpoints.targetRef.name",
        "ports.name",
        "ports.port",
        "ports.protocol",
    ];
}

impl Object for core::Node {
    const FIELDS: &[&str] = &["spec.taints.effect", "spec.taints.key", "spec.taints.value", "status.addresses"];
}

impl Object for core::Pod {
    const FIELDS: &[&str] = &[
        "spec.containers.livenessProbe",
        "spec.containers.name",
        "spec.containers.ports",
        "spec.containers.readinessProbe",
        "spec.containers.startupProbe",
        "spec.hostNetwork",
        "spec.initContainers.livenessProbe",
        "spec.initContainers.name",
        "spec.initContainers.ports",
        "spec.initContainers.readinessProbe",
        "spec.initContainers.restartPolicy",
        "spec.initContainers.startupProbe",
        "spec.nodeName",
        "status.containerStatuses.name",
        "status.containerStatuses.started",
        "status.containerStatuses.state.running.startedAt",
        "status.initContainerStatuses.name",
        "status.initContainerStatuses.started",
        "status.initContainerStatuses.state.running.startedAt",
        "status.phase",
        "status.podIP",
        "status.podIPs",
    ];
}

/// An object of a CRD.
#[derive(Deserialize)]
pub(super) struct Custom {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub rest: Value,
}

impl Object for Custom {
    const FIELDS: &[&str] = &["spec", "status.parents"];
}

/// The times that are read. Kubernetes stores some that `Time` refuses, such as the last day of the year 9999.
const TIMES: &[&str] = &["creationTimestamp", "deletionTimestamp", "startedAt"];
/// Stands in for such a time, since it matters more that a time is set than what it is.
const LONG_AGO: &str = "1970-01-01T00:00:00Z";
/// What is nested deeper is read as `null`. It would otherwise reach the parser's limit, and fail a whole list.
const MAX_DEPTH: u8 = 64;

/// A tree of the fields to keep. A leaf keeps all that is below it.
#[derive(Default)]
pub(super) struct Fields(BTreeMap<&'static str, Fields>);

impl Fields {
    pub fn of<K: Object>() -> Self {
        Self::default().and(METADATA).and(K::FIELDS)
    }

    pub fn and(mut self, paths: &[&'static str]) -> Self {
        for path in paths {
            path.split('.').fold(&mut self, |fields, name| fields.0.entry(name).or_default());
        }
        self
    }

    /// These fields, in an object that is itself the field `name`.
    pub fn within(self, name: &'static str) -> Self {
        Self([(name, self)].into())
    }

    /// Reads any value, and builds only these fields of it.
    pub fn filter(&self) -> Filter<'_> {
        Filter { fields: self, depth: 0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Filter<'a> {
    fields: &'a Fields,
    depth: u8,
}

impl<'de> DeserializeSeed<'de> for Filter<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.depth == MAX_DEPTH {
            return IgnoredAny::deserialize(deserializer).map(|_| Value::Null);
        }
        deserializer.deserialize_any(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> Visitor<'de> for Filter<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(name) = map.next_key::<String>()? {
            let value = if self.fields.0.is_empty() {
                map.next_value_seed(self)?
            } else if let Some(fields) = self.fields.0.get(name.as_str()) {
                let value = map.next_value_seed(Self { fields, ..self })?;
                let is_odd_time = TIMES.contains(&name.as_str()) && Option::<Time>::deserialize(&value).is_err();
                if is_odd_time { LONG_AGO.into() } else { value }
            } else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            kept.insert(name, value);
        }
        Ok(kept.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read<K: Object>(text: &str) -> K {
        let kept = Fields::of::<K>().filter().deserialize(&mut serde_json::Deserializer::from_str(text));
        K::deserialize(kept.unwrap()).unwrap()
    }

    #[test]
    fn a_time_out_of_range_is_still_set() {
        let metadata = json!({ "creationTimestamp": null, "deletionTimestamp": "9999-12-31T23:59:59Z" });
        let node: core::Node = read(&json!({ "metadata": metadata }).to_string());
        assert!(node.metadata.deletion_timestamp.is_some() && node.metadata.creation_timestamp.is_none());
    }

    #[test]
    fn nesting_fails_nothing_whether_it_is_kept_or_skipped() {
        let deep = "[".repeat(5000) + &"]".repeat(5000);
        let object: Custom = read(&format!(r#"{{"metadata": {{"managedFields": {deep}}}, "spec": [7, {deep}]}}"#));
        assert_eq!(object.rest["spec"][0], 7);
    }
}
