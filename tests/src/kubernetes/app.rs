//! An application: a Deployment of the `workload` program, and a Service for it.

use std::{net::IpAddr, time::SystemTime};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::{Kubernetes, Worker, eventually_slowly, image, items};
use crate::objects::{self, Edit};

/// The ports of the Service that [`App::deploy`] makes, which are those of the manual's examples.
pub const NODE_PORT: u16 = 31080;
pub const HEALTH_PORT: u16 = 32080;

pub struct App {
    name: String,
    mode: &'static str,
    /// The Deployment, less what changes over time.
    deployment: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodState {
    pub name: String,
    /// The node's name, which is empty until the pod is scheduled.
    pub node: String,
    pub address: Option<IpAddr>,
    pub ready: bool,
    pub terminating: bool,
}

impl App {
    /// Runs pods that serve on for a while after SIGTERM, spread over the nodes, behind a LoadBalancer Service with
    /// the Local policy. Waits until they are ready.
    pub fn deploy(kubernetes: &Kubernetes, name: &str, replicas: u32) -> Self {
        let service = objects::service(name, HEALTH_PORT).with("spec.ports.0.nodePort", NODE_PORT);
        Self::deploy_behind(kubernetes, service, "linger", replicas)
    }

    /// Runs pods of the `workload` program in one of its modes, behind this Service. Waits until they are ready.
    pub fn deploy_behind(kubernetes: &Kubernetes, service: Value, mode: &'static str, replicas: u32) -> Self {
        let app = Self::create(kubernetes, service, mode, |deployment| deployment);
        app.scale(kubernetes, replicas);
        app.await_rollout(kubernetes);
        app
    }

    /// Makes the Service, and the lab's Deployment as `adapt` changes it. It does not wait.
    pub(crate) fn create(
        kubernetes: &Kubernetes,
        service: Value,
        mode: &'static str,
        adapt: impl FnOnce(Value) -> Value,
    ) -> Self {
        let name = service["metadata"]["name"].as_str().expect("a name").to_owned();
        let app = Self { deployment: adapt(deployment(&name, mode)), name, mode };
        kubernetes.api.apply(&[service.with("spec.selector", json!({ "app": app.name })), app.deployment.clone()]);
        app
    }

    pub fn scale(&self, kubernetes: &Kubernetes, replicas: u32) {
        self.amend(kubernetes, "scale", json!({ "replicas": replicas }));
    }

    /// Starts a rollout that replaces every pod, as `kubectl rollout restart` does.
    pub fn restart(&self, kubernetes: &Kubernetes) {
        let annotations = json!({ "restartedAt": format!("{:?}", SystemTime::now()) });
        self.amend(kubernetes, "restart", json!({ "template": { "metadata": { "annotations": annotations } } }));
    }

    /// Sets some fields of the Deployment's `spec`. With a manager of their own, the others stay as they are.
    fn amend(&self, kubernetes: &Kubernetes, manager: &str, spec: Value) {
        let path = format!("/apis/apps/v1/namespaces/default/deployments/{}", self.name);
        let patch = self.deployment.clone().with("spec", spec);
        kubernetes.api.must("PATCH", &format!("{path}?fieldManager={manager}&force=true"), &patch);
    }

    /// Waits until all the pods that the Deployment wants are new and ready, and all others have gone.
    #[track_caller]
    pub fn await_rollout(&self, kubernetes: &Kubernetes) {
        eventually_slowly(&format!("the rollout of {}", self.name), Ok(()), || self.rollout(kubernetes));
    }

    /// The pods, unless the rollout is over.
    pub(crate) fn rollout(&self, kubernetes: &Kubernetes) -> Result<(), Vec<PodState>> {
        let stored = kubernetes.api.fetch(&self.deployment);
        let pods = self.pods(kubernetes);
        let wanted = &stored["spec"]["replicas"];
        let status = &stored["status"];
        let is_done = status["observedGeneration"] == stored["metadata"]["generation"]
            && status["updatedReplicas"] == *wanted
            && *wanted == pods.len()
            && pods.iter().all(|pod| pod.ready && !pod.terminating);
        if is_done { Ok(()) } else { Err(pods) }
    }

    pub fn pods(&self, kubernetes: &Kubernetes) -> Vec<PodState> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let state = |pod: &Value| PodState {
            name: text(&pod["metadata"]["name"]),
            node: text(&pod["spec"]["nodeName"]),
            address: text(&pod["status"]["podIP"]).parse().ok(),
            ready: items(&pod["status"]["conditions"]).any(|own| own["type"] == "Ready" && own["status"] == "True"),
            terminating: pod["metadata"]["deletionTimestamp"].is_string(),
        };
        let path = format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{}", self.name);
        kubernetes.list(&path).iter().map(state).collect()
    }

    pub fn pods_on(&self, kubernetes: &Kubernetes, worker: &Worker) -> Vec<PodState> {
        self.pods(kubernetes).into_iter().filter(|pod| pod.node == worker.name).collect()
    }

    /// The number of endpoints on a node that the Service's EndpointSlices call ready.
    pub fn ready_endpoints_on(&self, kubernetes: &Kubernetes, worker: &Worker) -> usize {
        let selector = format!("labelSelector=kubernetes.io/service-name%3D{}", self.name);
        let slices =
            kubernetes.list(&format!("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?{selector}"));
        let endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
        endpoints.filter(|own| own["nodeName"] == worker.name && own["conditions"]["ready"] == true).count()
    }

    /// Makes the pods on a node pass or fail their readiness probes. They serve either way.
    pub fn set_ready(&self, kubernetes: &Kubernetes, worker: &Worker, ready: bool) {
        for address in self.pods_on(kubernetes, worker).iter().filter_map(|pod| pod.address) {
            let path = if ready { "/ready/on" } else { "/ready/off" };
            worker.host.get((address, 8080).into(), path).expect("switching a pod's readiness");
        }
    }

    /// The number of the application's processes on a node, which needs no API server.
    pub fn running_on(&self, worker: &Worker) -> usize {
        worker.processes(&["workload", self.mode]).len()
    }

    /// Signals the application's processes on a node. With SIGSTOP they hang.
    pub fn signal(&self, worker: &Worker, signal: Signal) {
        for pid in worker.processes(&["workload", self.mode]) {
            kill(pid, signal).expect("signalling a pod of the lab's");
        }
    }
}

fn deployment(name: &str, mode: &str) -> Value {
    let labels = json!({ "app": name });
    let container = json!({
        "name": "app", "image": image::LAB, "command": ["workload", mode],
        "readinessProbe": { "httpGet": { "path": "/ready", "port": 8080 }, "periodSeconds": 1, "failureThreshold": 2 },
    });
    let spread = json!({
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": { "matchLabels": labels }, "matchLabelKeys": ["pod-template-hash"], "nodeTaintsPolicy": "Honor",
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name, "namespace": "default" },
        "spec": {
            "selector": { "matchLabels": labels }, "minReadySeconds": 1, "revisionHistoryLimit": 0,
            "strategy": { "rollingUpdate": { "maxSurge": "100%", "maxUnavailable": 0 } },
            "template": {
                "metadata": { "labels": labels },
                "spec": {
                    "containers": [container], "topologySpreadConstraints": [spread],
                    "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 10,
                },
            },
        },
    })
}
