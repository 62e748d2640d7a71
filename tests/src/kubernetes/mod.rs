//! A whole cluster: the control plane with its scheduler and controllers, and nodes that run pods with kubelet,
//! containerd and kube-proxy.
//!
//! ```no_run
//! # use nodepulse_lab::{Lab, kubernetes::{App, Kubernetes}};
//! let lab = Lab::new();
//! let kubernetes = Kubernetes::start(&lab, 3);
//! let web = App::deploy(&kubernetes, "web", 2);
//! kubernetes.install_chart("probes.enabled=true");
//! web.restart(&kubernetes);
//! web.await_rollout(&kubernetes);
//! ```
//!
//! Each node's processes share a PID namespace, so all of them end with the first. Their mounts end with them.

mod app;
mod chart;
mod hierarchies;
mod image;
mod worker;

use std::{fmt::Debug, thread::sleep, time::Duration};

pub use app::{App, HEALTH_PORT, NODE_PORT, PodState};
pub use chart::{CHART, MONITOR_PORT, REGISTRY};
use serde_json::{Value, json};
pub use worker::Worker;

use crate::{Cluster, Lab, Process, eventually_within};

pub struct Kubernetes {
    /// `worker-1` and so on.
    pub workers: Vec<Worker>,
    _controllers: [Process; 2],
    pub api: Cluster,
}

impl Kubernetes {
    /// Starts a cluster, and waits until its nodes can run pods. They hold the agent's image and the lab's.
    pub fn start(lab: &Lab, workers: usize) -> Self {
        lab.lb.sysctl("ipv4/ip_forward", "1");
        lab.serve_dns();
        let images = [image::lab(lab), image::agent(lab)];
        let api = Cluster::start_empty(lab, "--kubelet-preferred-address-types InternalIP");
        let common = format!("--kubeconfig {} --leader-elect=false --secure-port 0", api.kubeconfig.display());
        let controllers = [
            lab.lb.start(&format!("kube-scheduler {common}")),
            lab.lb.start(&format!(
                "kube-controller-manager {common} --root-ca-file {} --service-account-private-key-file {} \
                 --flex-volume-plugin-dir {} --controllers {CONTROLLERS}",
                api.certificate.display(),
                api.certificate.with_file_name("key.pem").display(),
                lab.folder("volume-plugins").display(),
            )),
        ];
        let mut workers: Vec<_> = (0..workers).map(|_| Worker::boot(lab, &api)).collect();
        for worker in &mut workers {
            for image in &images {
                worker.import(image);
            }
            worker.start_proxy(&api);
        }
        let kubernetes = Self { workers, _controllers: controllers, api };
        eventually_slowly("the nodes that are ready and untainted", kubernetes.workers.len(), || {
            let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            let is_usable =
                |node: &&Value| node["spec"]["taints"].is_null() && items(&node["status"]["conditions"]).any(is_ready);
            kubernetes.list("/api/v1/nodes").iter().filter(is_usable).count()
        });
        kubernetes
    }

    /// Cordons or uncordons the node with this index, and waits until that has taken effect.
    pub(crate) fn set_cordon(&self, node: usize, cordoned: bool) {
        let metadata = json!({ "name": self.workers[node].name });
        let object =
            json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": { "unschedulable": cordoned } });
        self.api.apply(std::slice::from_ref(&object));
        eventually_slowly("the node is tainted", cordoned, || self.api.fetch(&object)["spec"]["taints"].is_array());
        if cordoned {
            self.await_unschedulable(&self.workers[node]);
        }
    }

    /// Waits until the scheduler refuses a node a pod. It can hear of a taint long after the API server has stored it.
    #[doc(hidden)]
    pub fn await_unschedulable(&self, worker: &Worker) {
        let spec = json!({
            "nodeSelector": { "kubernetes.io/hostname": worker.name }, "automountServiceAccountToken": false,
            "containers": [{ "name": "none", "image": "none", "imagePullPolicy": "Never" }],
        });
        let metadata = json!({ "name": "trial", "namespace": "kube-system" });
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
        eventually_slowly("the scheduler uses the node", false, || {
            self.api.apply(std::slice::from_ref(&pod));
            eventually_slowly("the scheduler has decided", true, || {
                self.api.fetch(&pod)["status"]["conditions"].is_array()
            });
            let path = "/api/v1/namespaces/kube-system/pods/trial?gracePeriodSeconds=0";
            self.api.must("DELETE", path, &Value::Null)["spec"]["nodeName"].is_string()
        });
    }

    /// Runs kubectl as an administrator, with arguments as a shell takes them.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.api.shell(&format!("kubectl {arguments}"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api.must("GET", path, &Value::Null)
    }

    /// The objects of a collection.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        items(&self.get(path)["items"]).cloned().collect()
    }
}

/// The controllers that pods, Services and rollouts need. Any other would cost time at every start of the API server.
const CONTROLLERS: &str = "daemonset,deployment,replicaset,endpointslice,garbagecollector,nodelifecycle,disruption,\
                           serviceaccount,root-ca-cert-publisher";

/// Waits until `observe` gives `expected`. It asks less often and waits longer than [`crate::eventually`], for a
/// condition that is costly to observe or slow to come about.
#[track_caller]
pub fn eventually_slowly<T: PartialEq + Debug>(what: &str, expected: T, mut observe: impl FnMut() -> T) {
    let mut pause = Duration::ZERO;
    eventually_within(Duration::from_secs(150), what, expected, || {
        sleep(pause);
        pause = Duration::from_millis(200);
        observe()
    });
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
