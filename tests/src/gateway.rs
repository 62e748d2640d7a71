//! Gateway API objects and CRDs for tests.

use std::{env, fs, path::Path};

use serde_json::{Value, json};

use crate::{Cluster, eventually, objects::Edit};

const GROUP: &str = "gateway.networking.k8s.io";

/// A labelled route whose parent is the Service `web`.
pub fn route(name: &str, rules: Value) -> Value {
    json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": "HTTPRoute",
        "metadata": { "name": name, "namespace": "default", "labels": { "nodepulse.io/mirror": "true" } },
        "spec": { "parentRefs": [{ "group": "", "kind": "Service", "name": "web" }], "rules": rules },
    })
}

/// A filter that mirrors everything to port 80 of a Service.
pub fn mirror(service: &str) -> Value {
    json!({ "type": "RequestMirror", "requestMirror": { "backendRef": { "name": service, "port": 80 } } })
}

/// Lets routes in `default` use the Services of a namespace.
pub fn grant(namespace: &str) -> Value {
    json!({
        "apiVersion": format!("{GROUP}/v1beta1"), "kind": "ReferenceGrant",
        "metadata": { "name": "mirrors", "namespace": namespace },
        "spec": {
            "from": [{ "group": GROUP, "kind": "HTTPRoute", "namespace": "default" }],
            "to": [{ "group": "", "kind": "Service" }],
        },
    })
}

/// Those of HTTPRoutes and of ReferenceGrants.
pub fn crds() -> [Value; 2] {
    [crd("v1", "HTTPRoute"), crd("v1beta1", "ReferenceGrant")]
}

#[doc(hidden)]
pub fn grpc_crd() -> Value {
    crd("v1", "GRPCRoute")
}

/// The real CRD if `GATEWAY_API_CRDS` names its folder, or else a minimal one.
fn crd(version: &str, kind: &str) -> Value {
    let Some(folder) = env::var_os("GATEWAY_API_CRDS") else { return any_crd(GROUP, version, kind) };
    let path = Path::new(&folder).join(format!("{}s.yaml", kind.to_lowercase()));
    let text = fs::read_to_string(path).expect("a CRD in GATEWAY_API_CRDS");
    serde_saphyr::from_str::<Value>(&text).expect("a CRD").with("status", Value::Null)
}

/// An HTTPRoute CRD that drops `percent` and `fraction`, as the standard ones did before v1.3.
pub fn crd_without_rates() -> Value {
    let list = |properties| json!({ "type": "array", "items": open(properties) });
    let mirror = json!({ "type": "object", "properties": { "backendRef": open(json!({})) } });
    let rules = list(json!({ "filters": list(json!({ "requestMirror": mirror })) }));
    let schema = open(json!({ "spec": open(json!({ "rules": rules })) }));
    any_crd(GROUP, "v1", "HTTPRoute").with("spec.versions.0.schema.openAPIV3Schema", schema)
}

/// The schema of an object that has these properties, and keeps any others.
fn open(properties: Value) -> Value {
    json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties })
}

/// A CRD that takes any object.
pub fn any_crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({
        "name": version, "served": true, "storage": true,
        "schema": { "openAPIV3Schema": open(json!({})) }, "subresources": { "status": {} },
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}"), "annotations": { "api-approved.kubernetes.io": "unapproved, for tests" } },
        "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [version] },
    })
}

impl Cluster {
    /// Installs CRDs, and waits until their objects are served.
    pub fn install(&self, crds: &[Value]) {
        self.apply(crds);
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            let parts = [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]];
            let path = format!("/apis/{}", parts.map(|part| part.as_str().unwrap_or_default()).join("/"));
            eventually("the CRD is served", Ok(()), || self.request("GET", &path, &Value::Null).map(drop));
        }
    }
}
