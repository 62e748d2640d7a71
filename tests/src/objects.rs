//! Kubernetes objects for tests, in the `default` namespace.

use serde_json::{Value, json};

use crate::{NODE_NAME, Node, Pod};

/// A LoadBalancer Service with the Local policy.
pub fn service(name: &str, health_port: u16) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": { "name": name, "namespace": "default" },
        "spec": {
            "type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": health_port,
            "allocateLoadBalancerNodePorts": false, "ports": [{ "name": "http", "port": 80, "targetPort": 8080 }],
        },
    })
}

/// A Service without a health port.
pub fn cluster_ip(name: &str) -> Value {
    service(name, 0).with("spec", json!({ "ports": [{ "name": "http", "port": 80, "targetPort": 8080 }] }))
}

pub fn dual_stack(service: Value) -> Value {
    service.with("spec.ipFamilyPolicy", "RequireDualStack")
}

/// A slice of the family that its first endpoint has.
pub fn slice(name: &str, service: &str, endpoints: &[Value]) -> Value {
    let v6 = endpoints.first().is_some_and(|endpoint| endpoint["addresses"][0].to_string().contains(':'));
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": { "name": name, "namespace": "default", "labels": { "kubernetes.io/service-name": service } },
        "addressType": if v6 { "IPv6" } else { "IPv4" },
        "ports": [{ "name": "http", "port": 8080 }],
        "endpoints": endpoints,
    })
}

/// A ready endpoint on [`NODE_NAME`].
pub fn endpoint(address: impl ToString) -> Value {
    json!({ "addresses": [address.to_string()], "nodeName": NODE_NAME, "conditions": { "ready": true } })
}

/// A slice named after its Service, with this many ready endpoints on [`NODE_NAME`].
pub fn ready(service: &str, count: u32) -> Value {
    slice(
        service,
        service,
        &(1..=count).map(|n| endpoint(format!("198.19.{}.{}", 100 + n / 250, n % 250 + 1))).collect::<Vec<_>>(),
    )
}

/// A slice named `SERVICE-v6`, with this many ready IPv6 endpoints on [`NODE_NAME`].
pub fn ready_v6(service: &str, count: u32) -> Value {
    let endpoints: Vec<_> = (1..=count).map(|n| endpoint(format!("fd19:100::{n:x}"))).collect();
    slice(&format!("{service}-v6"), service, &endpoints).with("addressType", "IPv6")
}

pub fn container(name: &str) -> Value {
    json!({ "name": name, "image": "none" })
}

/// A Pod on [`NODE_NAME`] that has a lab pod's addresses.
pub fn pod_object(name: &str, pod: &Pod, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "namespace": "default" },
        "spec": { "nodeName": NODE_NAME, "containers": containers },
        "status": { "phase": "Running", "podIP": pod.v4, "podIPs": [{ "ip": pod.v4 }, { "ip": pod.v6 }] },
    })
}

/// The Pod and the slice behind a Service, all three of one name.
pub fn backing(name: &str, pod: &Pod) -> Vec<Value> {
    vec![pod_object(name, pod, &[container("app")]), slice(name, name, &[endpoint(pod.v4)])]
}

/// A Service, its pod and their slice, with the ports from 1 to `count`.
pub fn with_many_ports(service: Value, pod: &Pod, count: u16) -> Vec<Value> {
    let name = service["metadata"]["name"].as_str().expect("a name").to_owned();
    let ports = Value::from_iter((1..=count).map(|port| json!({ "name": format!("p{port}"), "port": port })));
    let slice = slice(&name, &name, &[endpoint(pod.v4)]).with("ports", ports.clone());
    vec![service.with("spec.ports", ports), pod_object(&name, pod, &[container("app")]), slice]
}

/// The Node object of a lab node.
pub fn node(node: &Node) -> Value {
    let addresses = [node.v4(0), node.v6(0)].map(|address| json!({ "type": "InternalIP", "address": address.ip() }));
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": node.name }, "status": { "addresses": addresses } })
}

/// Methods that give an object back with one change.
pub trait Edit {
    /// Sets the field at a dotted path. `null` removes it.
    fn with(self, path: &str, value: impl Into<Value>) -> Value;
    /// Sets `nodepulse.io/NAME`.
    fn annotated(self, name: &str, value: &str) -> Value;
    fn labelled(self, name: &str, value: &str) -> Value;
}

impl Edit for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Value {
        let (parents, field) = path.rsplit_once('.').unwrap_or(("", path));
        let parent = parents.split_terminator('.').fold(&mut self, |object, step| match step.parse::<usize>() {
            Ok(index) => &mut object[index],
            Err(_) => &mut object[step],
        });
        match (value.into(), parent) {
            (Value::Null, Value::Object(fields)) => drop(fields.remove(field)),
            (value, parent) => parent[field] = value,
        }
        self
    }

    fn annotated(mut self, name: &str, value: &str) -> Value {
        self["metadata"]["annotations"][format!("nodepulse.io/{name}")] = value.into();
        self
    }

    fn labelled(mut self, name: &str, value: &str) -> Value {
        self["metadata"]["labels"][name] = value.into();
        self
    }
}
