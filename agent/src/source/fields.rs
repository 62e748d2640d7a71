//! The fields of each kind that the agent reads. All others are skipped unparsed, so they cannot fail a read.
//!
//! A field that `model` starts to use must be added here.

use std::borrow::Cow;

use k8s_openapi::{
    api::{core::v1 as core, discovery::v1 as discovery},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::field_filter::FieldTree;

/// A kind of Kubernetes object.
pub(super) trait Kind: DeserializeOwned + 'static {
    /// Dotted paths, apart from those in [`METADATA`]. A path leads through lists, and covers all that is below it.
    const FIELDS: &[&str];

    fn field_tree() -> FieldTree {
        FieldTree::default().with_paths(METADATA).with_paths(Self::FIELDS)
    }

    /// The object without what would be misread, since its meaning depends on a field that the agent does not know.
    fn supported_part(object: &Value) -> Cow<'_, Value> {
        Cow::Borrowed(object)
    }
}

/// The fields that are read of every kind.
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

impl Kind for core::Service {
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

impl Kind for discovery::EndpointSlice {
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

impl Kind for core::Node {
    const FIELDS: &[&str] = &["spec.taints.effect", "spec.taints.key", "spec.taints.value", "status.addresses"];
}

impl Kind for core::Pod {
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

    fn supported_part(pod: &Value) -> Cow<'_, Value> {
        let mut pod = pod.clone();
        let lists = pod.get_mut("spec").and_then(Value::as_object_mut).into_iter().flat_map(|spec| spec.values_mut());
        let containers = lists.filter_map(Value::as_array_mut).flatten().filter_map(Value::as_object_mut);
        for probe in containers.flat_map(|container| container.values_mut()).filter_map(Value::as_object_mut) {
            let is_set =
                |value: Option<&Value>, default: &str| value.is_some_and(|value| !value.is_null() && value != default);
            probe.retain(|_, action| {
                !is_set(action.get("protocol"), "HTTP1") && !is_set(action.get("mode"), "Plaintext")
            });
        }
        Cow::Owned(pod)
    }
}

/// An object of a CRD.
#[derive(Deserialize)]
pub(super) struct CustomObject {
    pub metadata: ObjectMeta,
    /// All fields but `metadata`.
    #[serde(flatten)]
    pub rest: Value,
}

impl Kind for CustomObject {
    const FIELDS: &[&str] = &["spec", "status.parents"];
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeSeed;
    use serde_json::json;

    use super::*;

    fn read<K: Kind>(text: &str) -> K {
        let kept = K::field_tree().filter().deserialize(&mut serde_json::Deserializer::from_str(text));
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
        let object: CustomObject =
            read(&format!(r#"{{"metadata": {{"managedFields": {deep}}}, "spec": [7, {deep}]}}"#));
        assert_eq!(object.rest["spec"][0], 7);
    }
}
