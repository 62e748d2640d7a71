//! The chart in a cluster, as the release `nodepulse` in `kube-system`.

use serde_json::Value;

use super::{Kubernetes, Worker, eventually_slowly};

pub const CHART: &str = "deploy/helm/nodepulse";
/// The registry in the name of the agent's image.
pub const REGISTRY: &str = "localhost";
/// The port of `--monitor-addr`, as the chart has it by default.
pub const MONITOR_PORT: u16 = 10291;

/// The query that selects the chart's objects.
const OURS: &str = "labelSelector=app.kubernetes.io/name%3Dnodepulse";

impl Kubernetes {
    /// Installs the chart with values as `--set` takes them, and waits until every node's agent is ready.
    #[track_caller]
    pub fn install_chart(&self, values: &str) {
        let values = format!("image.repository={REGISTRY}/nodepulse,{values}");
        self.api.shell(&format!("helm install nodepulse {CHART} -n kube-system --set '{values}'"));
        self.await_agents();
    }

    /// Uninstalls the chart if it is installed, and waits until every agent has ended.
    #[track_caller]
    pub fn uninstall_chart(&self) {
        self.api.shell("helm uninstall nodepulse -n kube-system --ignore-not-found");
        eventually_slowly("an agent runs", false, || self.workers.iter().any(|worker| worker.agent().is_some()));
    }

    /// Waits until every node's agent says that it is ready, which kubelet learns up to a probe's period later.
    #[track_caller]
    pub fn await_agents(&self) {
        for worker in &self.workers {
            eventually_slowly(&format!("the readiness of the agent on {}", worker.name), Ok(200), || {
                let reply = worker.lb.get(worker.v4(MONITOR_PORT), "/readyz");
                reply.map(|reply| reply.status).map_err(|error| error.kind())
            });
        }
    }

    /// Waits until each of the chart's DaemonSets has a new and ready pod wherever it wants one, and no other.
    #[track_caller]
    pub fn await_chart_rollout(&self) {
        eventually_slowly("the DaemonSets that have not rolled out", Vec::new(), || {
            let unfinished = |set: &Value| {
                let status = &set["status"];
                let count = |field: &str| set["status"][field].as_u64().unwrap_or(0);
                let wanted = count("desiredNumberScheduled");
                let is_done = status["observedGeneration"] == set["metadata"]["generation"]
                    && ["updatedNumberScheduled", "numberAvailable", "numberMisscheduled"].map(count)
                        == [wanted, wanted, 0];
                (!is_done).then(|| format!("{}: {status}", set["metadata"]["name"]))
            };
            self.list(&format!("/apis/apps/v1/daemonsets?{OURS}")).iter().filter_map(unfinished).collect()
        });
        eventually_slowly("a pod of the chart is terminating", false, || {
            self.chart_pods().iter().any(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        });
    }

    pub fn chart_pods(&self) -> Vec<Value> {
        self.list(&format!("/api/v1/pods?{OURS}"))
    }

    /// The pod of a node's agent.
    #[track_caller]
    pub fn agent_pod(&self, worker: &Worker) -> Value {
        let is_agent_here =
            |pod: &Value| pod["spec"]["nodeName"] == *worker.name && pod["spec"]["containers"][0]["name"] == "agent";
        self.chart_pods()
            .into_iter()
            .find(is_agent_here)
            .unwrap_or_else(|| panic!("{} has no agent's pod", worker.name))
    }
}

impl Worker {
    /// The lines of this node's agent's `/metrics` whose series start with this text.
    #[track_caller]
    pub fn metrics(&self, start: &str) -> Vec<String> {
        let scrape = self.lb.get(self.v4(MONITOR_PORT), "/metrics").expect("the agent's metrics").body;
        scrape.lines().filter(|line| line.starts_with(start)).map(Into::into).collect()
    }

    /// The sum of the series that [`Worker::metrics`] gives.
    #[track_caller]
    pub fn metric(&self, start: &str) -> f64 {
        self.metrics(start).iter().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }
}
