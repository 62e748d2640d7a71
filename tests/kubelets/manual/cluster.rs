//! The cluster of a reader of the manual. `web` has a pod on the first two of three nodes, and there is a `shadow`.

use std::{
    fs,
    io::{self, Read, Write},
};

use nodepulse_lab::{
    Lab, Process,
    client::{self, CLOUD},
    gateway,
    kubernetes::{App, HEALTH_PORT, Kubernetes, REGISTRY, Worker, eventually_slowly},
    objects::cluster_ip,
};

/// `$TAG` in the manual: a second name of the image.
pub const NEXT_TAG: &str = "next";
pub const PINS: &str = "/sys/fs/bpf/nodepulse";
/// The status and the weight on each node, when nothing has been asked for.
pub const PLAIN: [(u16, u32); 3] = [(200, 1), (200, 1), (503, 0)];
/// Values that every installation is given. At the chart's own pace, each recipe would take most of a minute.
const QUICK: &str = "minReadySeconds=0,maxUnavailable=100%";

/// Who answers a node's health checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnsweredBy {
    Agent,
    Proxy,
}

pub struct ManualCluster<'a> {
    /// Servers that stand in for other software until the recipe ends.
    pub fake_servers: Vec<Process>,
    pub web: App,
    pub kubernetes: Kubernetes,
    pub lab: &'a Lab,
}

impl<'a> ManualCluster<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let kubernetes = Kubernetes::start(lab, 3);
        kubernetes.api.install(&[&gateway::crds()[..], &[gateway::grpc_crd()]].concat());
        let monitoring = ["PodMonitor", "PrometheusRule"];
        kubernetes.api.install(&monitoring.map(|kind| gateway::any_crd("monitoring.coreos.com", "v1", kind)));
        for worker in &kubernetes.workers {
            worker.tag(&image(env!("CARGO_PKG_VERSION")), &image(NEXT_TAG));
        }
        kubernetes.kubectl("taint node worker-3 lab/no-pods:NoSchedule");
        kubernetes.await_unschedulable(&kubernetes.workers[2]);
        let web = App::deploy(&kubernetes, "web", 2);
        App::deploy_behind(&kubernetes, cluster_ip("shadow"), "record", 1);
        Self { fake_servers: Vec::new(), web, kubernetes, lab }
    }

    /// Undoes what recipes do, and leaves the chart installed with its defaults or not at all.
    pub fn reset(&mut self, installed: bool) {
        self.kubernetes.uninstall_chart();
        self.fake_servers.clear();
        let Kubernetes { workers, api, .. } = &mut self.kubernetes;
        api.shell(
            r#"kubectl patch service/web node/worker-1 --type merge \
                 -p '{"metadata": {"annotations": null, "labels": {"nodepulse.io/canary": null}}}' &&
               kubectl delete httproutes,grpcroutes --all"#,
        );
        for worker in workers {
            let _ = fs::remove_dir_all(worker.file(PINS));
            if worker.proxy.is_none() {
                worker.start_proxy(api);
            }
        }
        self.await_answered_by([AnsweredBy::Proxy; 3]);
        if installed {
            self.kubernetes.install_chart(QUICK);
            self.await_answered_by([AnsweredBy::Agent; 3]);
            // kubelet reports a pod some time after it has started, and the plugin goes by that.
            eventually_slowly("the chart's running pods", 3, || {
                self.kubernetes.chart_pods().iter().filter(|pod| pod["status"]["phase"] == "Running").count()
            });
        }
    }

    /// Runs a command of the manual, and gives its output. After Helm, waits for the pods to roll out.
    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        let mut line = format!("REGISTRY={REGISTRY} TAG={NEXT_TAG}; {command}");
        if command.starts_with("helm install") {
            line += &format!(" --set {QUICK}");
        }
        if command.contains("$POD") {
            line = format!("POD={}; {line}", self.kubernetes.agent_pod(self.first())["metadata"]["name"]);
        }
        let output = self.kubernetes.api.shell(&line);
        if command.starts_with("helm ") {
            self.kubernetes.await_chart_rollout();
        }
        output
    }

    /// The node that the manual's examples name.
    pub fn first(&self) -> &Worker {
        &self.kubernetes.workers[0]
    }

    pub fn on_each_node<T>(&self, observe: impl Fn(&Worker) -> T) -> [T; 3] {
        std::array::from_fn(|index| observe(&self.kubernetes.workers[index]))
    }

    #[track_caller]
    pub fn await_answers(&self, expected: [(u16, u32); 3]) {
        eventually_slowly("each node's status and weight", expected.map(Ok), || {
            self.on_each_node(|worker| worker.lb.health_check(worker.v4(HEALTH_PORT)))
        });
    }

    #[track_caller]
    pub fn await_answered_by(&self, expected: [AnsweredBy; 3]) {
        eventually_slowly("who answers on each node", expected.map(Ok), || {
            self.on_each_node(|worker| answered_by(worker).map_err(|error| error.kind()))
        });
    }
}

pub fn image(tag: &str) -> String {
    format!("{REGISTRY}/nodepulse:{tag}")
}

/// Who answers on a node. Asked to keep a connection alive, kube-proxy does, and the agent does not.
fn answered_by(worker: &Worker) -> io::Result<AnsweredBy> {
    let mut stream = worker.lb.run(|| client::connect(worker.v4(HEALTH_PORT)))?;
    let mut response = [0; 1024];
    stream.write_all(CLOUD)?;
    let len = client::uninterrupted(|| stream.read(&mut response))?;
    let text = String::from_utf8_lossy(&response[..len]).to_lowercase();
    if !text.starts_with("http/1.1 ") {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(if text.contains("connection: close") { AnsweredBy::Agent } else { AnsweredBy::Proxy })
}
