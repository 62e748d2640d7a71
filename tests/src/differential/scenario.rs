//! Playing events on a cluster of three nodes. Two have a pod each, and the third is cordoned as a spare.

use std::{
    ops::Range,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{sys::signal::Signal, unistd::Pid};
use serde_json::{Value, json};

use super::{
    Event, Report,
    balancer::{Balancer, CHECK_INTERVAL, FALL, Side},
    event::{Change, Fault},
    report::{PERIOD, Pair, PlayedEvent},
};
use crate::{
    Lab,
    kubernetes::{App, HEALTH_PORT, Kubernetes, Worker, eventually_slowly},
    load::Load,
};

const VALUES: &str = "interfaces={eth0},drainOnTaints={node.kubernetes.io/unschedulable}";
const REPLICAS: u32 = 2;
const FIRST_SPARE: usize = 2;

/// How long the manual lets answers be out of date after an agent dies or hangs, or its connection goes silent.
const BOUND: Duration = Duration::from_secs(5);
/// HAProxy acts on the right answer only after the check that is under way, and its threshold.
const BALANCER_DELAY: Duration = CHECK_INTERVAL.saturating_mul(FALL + 1);
/// How long a fault lasts after the change has taken effect, and after any bound, so that a wrong answer shows.
const EXPOSURE: Duration = Duration::from_millis(1500);
/// How long the manual gives the agent to notice that kube-proxy is back.
const PROXY_RETURN_NOTICED: Duration = Duration::from_secs(3);
/// How long the API server is cut off.
const API_OUTAGE: Duration = Duration::from_secs(3);

/// The cluster and its load balancer.
pub struct Scenario {
    balancer: Balancer,
    web: App,
    kubernetes: Kubernetes,
    /// The index of the node that has no pod.
    spare: usize,
    lab: Lab,
}

impl Scenario {
    /// Starts a cluster with the chart installed, for any number of seeds.
    pub fn start() -> Self {
        let lab = Lab::new();
        let kubernetes = Kubernetes::start(&lab, 3);
        let spare = FIRST_SPARE;
        let balancer = Balancer::start(&lab, &kubernetes.workers);
        kubernetes.set_cordon(spare, true);
        kubernetes.install_chart(VALUES);
        let web = App::deploy(&kubernetes, "web", REPLICAS);
        let scenario = Self { balancer, web, kubernetes, spare, lab };
        scenario.await_recovery();
        scenario.spread_pods();
        scenario.assert_sides_are_apart();
        scenario
    }

    /// Plays the first `length` events of a seed under load.
    pub fn run(&mut self, seed: u64, length: usize) -> Report {
        // Every seed starts from the same layout, so that it can be played again on its own.
        if self.spare != FIRST_SPARE {
            self.play(Event { fault: Fault::None, change: Change::Rollout, target: 1 });
            self.spread_pods();
        }
        let mut played = Vec::new();
        let mut pairs = Vec::new();
        for event in Event::sequence(seed, length) {
            // Each event has a load of its own, or the next one could fail a request that is counted for this one.
            let load = Load::start(&self.lab.lb, Side::BOTH.map(Side::frontend).into(), PERIOD);
            played.push(self.play(event));
            pairs.extend(load.finish().into_iter().map(Pair::from));
            self.spread_pods();
        }
        Report::new(seed, played, &pairs, self.balancer.log())
    }

    /// Checks that the agent answers one side and is not on the other's link, without which nothing is compared.
    fn assert_sides_are_apart(&self) {
        for worker in &self.kubernetes.workers {
            let hooks = worker.metrics("nodepulse_attached");
            assert!(!hooks.is_empty() && hooks.iter().all(|hook| hook.contains("\"eth0\"")), "{hooks:?}");
            eventually_slowly("the agent answers checks", true, || worker.metric("nodepulse_probes_total") > 0.0);
        }
    }

    /// The indices of the nodes that have pods.
    fn serving(&self) -> impl Iterator<Item = usize> {
        (0..self.kubernetes.workers.len()).filter(|node| *node != self.spare)
    }

    fn play(&mut self, Event { fault, change, target }: Event) -> PlayedEvent {
        let started = Instant::now();
        let node = self.serving().nth(target).expect("two nodes have pods");
        if change == Change::Scaling {
            self.add_pod(node);
        }
        let bound = if fault.stops_api() {
            // No change can be asked for, or be seen through, without the API server.
            self.begin_change(change, node);
            let bound = self.begin_fault(fault, node);
            self.end_fault(fault, node);
            self.await_change(change, node);
            run_load_past(bound.as_ref());
            bound
        } else {
            let mut bound = self.begin_fault(fault, node);
            self.begin_change(change, node);
            if fault == Fault::ProxyRestarted {
                bound = Some(started..self.await_slices(change, node) + BALANCER_DELAY);
            }
            self.await_change(change, node);
            run_load_past(bound.as_ref());
            self.end_fault(fault, node);
            bound
        };
        self.end_change(change, node);
        self.await_recovery();
        PlayedEvent { event: Event { fault, change, target }, during: started..Instant::now(), bound }
    }

    /// Brings a fault about, and gives the span in which it allows answers that are out of date.
    fn begin_fault(&mut self, fault: Fault, node: usize) -> Option<Range<Instant>> {
        let started = Instant::now();
        let worker = &self.kubernetes.workers[node];
        match fault {
            Fault::None => {}
            Fault::AgentKilled => {
                let first = worker.signal_agent(Signal::SIGKILL);
                eventually_slowly("kubelet starts the agent again", true, || {
                    worker.agent().is_some_and(|pid| pid != first)
                });
                worker.signal_agent(Signal::SIGKILL);
            }
            Fault::AgentStopped => {
                worker.signal_agent(Signal::SIGSTOP);
            }
            Fault::AgentUninstalled => self.kubernetes.uninstall_chart(),
            Fault::AgentCutOff => silence_connections(worker, worker.agent().expect("an agent runs")),
            Fault::ProxyRestarted => self.kubernetes.workers[node].proxy = None,
            Fault::ProxyCutOff => silence_connections(worker, worker.proxy.as_ref().expect("kube-proxy runs").pid()),
            Fault::ApiRestarted => self.kubernetes.api.kill_api(),
            Fault::ApiCutOff => {
                self.lab.lb.nft(&drop_rule("iifname \"node*\" tcp dport 6443"));
                sleep(API_OUTAGE);
            }
            Fault::ConntrackFlushed => {
                worker.host.sh("conntrack -F");
            }
        }
        let since = match fault {
            Fault::AgentKilled | Fault::AgentStopped | Fault::AgentCutOff | Fault::ConntrackFlushed => Instant::now(),
            Fault::ApiCutOff => started,
            Fault::None
            | Fault::AgentUninstalled
            | Fault::ProxyRestarted
            | Fault::ProxyCutOff
            | Fault::ApiRestarted => {
                return None;
            }
        };
        Some(started..since + BOUND + BALANCER_DELAY)
    }

    fn end_fault(&mut self, fault: Fault, node: usize) {
        let Kubernetes { workers, api, .. } = &mut self.kubernetes;
        match fault {
            Fault::None | Fault::ConntrackFlushed => {}
            Fault::AgentKilled => {
                // A new pod starts at once, and kubelet's back-off does not grow from one event to the next.
                let pod = self.kubernetes.agent_pod(&self.kubernetes.workers[node]);
                let name = pod["metadata"]["name"].as_str().expect("a name");
                self.kubernetes.api.must(
                    "DELETE",
                    &format!("/api/v1/namespaces/kube-system/pods/{name}"),
                    &Value::Null,
                );
                eventually_slowly("the old pod is there", false, || {
                    self.kubernetes.chart_pods().iter().any(|pod| pod["metadata"]["name"] == name)
                });
            }
            Fault::AgentStopped => {
                workers[node].signal_agent(Signal::SIGCONT);
            }
            Fault::AgentUninstalled => self.kubernetes.install_chart(VALUES),
            Fault::AgentCutOff | Fault::ProxyCutOff => {
                workers[node].host.sh("nft delete table inet outage");
            }
            Fault::ProxyRestarted => {
                workers[node].start_proxy(api);
                // Until then its ports have the long lease, which is not the bound of the next event's fault.
                sleep(PROXY_RETURN_NOTICED);
            }
            Fault::ApiRestarted => api.restart_api(),
            Fault::ApiCutOff => {
                self.lab.lb.sh("nft delete table inet outage");
            }
        }
    }

    /// Scales up by a pod on this node. A taint keeps it off the other.
    fn add_pod(&self, node: usize) {
        let other = self.serving().find(|other| *other != node).expect("two nodes have pods");
        let taint = format!("taint node {} lab/full:NoSchedule", self.kubernetes.workers[other].name);
        self.kubernetes.kubectl(&taint);
        self.kubernetes.await_unschedulable(&self.kubernetes.workers[other]);
        self.web.scale(&self.kubernetes, REPLICAS + 1);
        self.web.await_rollout(&self.kubernetes);
        self.kubernetes.kubectl(&format!("{taint}-"));
        let worker = &self.kubernetes.workers[node];
        eventually_slowly("kube-proxy's count", Ok((200, 2)), || worker.host.health_check(worker.v4(HEALTH_PORT)));
    }

    fn begin_change(&mut self, change: Change, node: usize) {
        let kubernetes = &self.kubernetes;
        let worker = &self.kubernetes.workers[node];
        match change {
            Change::Rollout => {
                kubernetes.set_cordon(self.spare, false);
                kubernetes.set_cordon(node, true);
                self.web.restart(kubernetes);
                self.spare = node;
            }
            // The controller takes the pod from the node that has most.
            Change::Scaling => self.web.scale(kubernetes, REPLICAS),
            Change::Drain => {
                kubernetes.set_cordon(self.spare, false);
                kubernetes.set_cordon(node, true);
                for pod in self.web.pods_on(kubernetes, worker) {
                    let eviction =
                        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod.name } });
                    let path = format!("/api/v1/namespaces/default/pods/{}/eviction", pod.name);
                    kubernetes.api.must("POST", &path, &eviction);
                }
                self.spare = node;
            }
            Change::Hang => self.web.signal(worker, Signal::SIGSTOP),
            Change::Unready => self.web.set_ready(kubernetes, worker, false),
        }
    }

    /// Waits until a node that is still sent requests for the pods that have gone would fail them.
    fn await_change(&self, change: Change, node: usize) {
        let kubernetes = &self.kubernetes;
        let worker = &self.kubernetes.workers[node];
        match change {
            Change::Rollout | Change::Drain => {
                eventually_slowly("the pods left on the node", 0, || self.web.running_on(worker));
            }
            Change::Scaling => eventually_slowly("the pods left on the node", 1, || self.web.running_on(worker)),
            Change::Hang | Change::Unready => eventually_slowly("a pod on the node is ready", false, || {
                self.web.pods_on(kubernetes, worker).iter().any(|pod| pod.ready)
            }),
        }
    }

    /// Waits until the EndpointSlices show the change, and gives that moment. The agent keeps a node in service through
    /// kube-proxy's restart, and cannot know sooner that its pods have failed.
    fn await_slices(&self, change: Change, node: usize) -> Instant {
        let worker = &self.kubernetes.workers[node];
        let left = usize::from(change == Change::Scaling);
        eventually_slowly("the ready endpoints on the node", left, || {
            self.web.ready_endpoints_on(&self.kubernetes, worker)
        });
        Instant::now()
    }

    fn end_change(&self, change: Change, node: usize) {
        let worker = &self.kubernetes.workers[node];
        match change {
            Change::Rollout | Change::Scaling | Change::Drain => {}
            Change::Hang => self.web.signal(worker, Signal::SIGCONT),
            Change::Unready => self.web.set_ready(&self.kubernetes, worker, true),
        }
    }

    /// Gives each serving node one pod again. After a long outage of the API server, the scheduler may have taken a
    /// node for dead and used the other twice.
    ///
    /// Requests must not be counted meanwhile. A kube-proxy that lags sends them to the deleted pod at random, so the
    /// sides would differ by chance, and the failures of one could hide the other's from the event itself.
    fn spread_pods(&self) {
        for node in self.serving() {
            let worker = &self.kubernetes.workers[node];
            if let [pod, _] = &self.web.pods_on(&self.kubernetes, worker)[..] {
                eventually_slowly("a node is taken for dead", false, || {
                    let nodes = self.kubernetes.get("/api/v1/nodes").to_string();
                    ["unreachable", "not-ready"]
                        .iter()
                        .any(|taint| nodes.contains(&format!("node.kubernetes.io/{taint}")))
                });
                self.kubernetes.kubectl(&format!("delete pod {}", pod.name));
                self.await_recovery();
                eventually_slowly("kube-proxy's count", Ok((200, 1)), || {
                    worker.host.health_check(worker.v4(HEALTH_PORT))
                });
            }
        }
        let pods_on = |node: usize| self.web.pods_on(&self.kubernetes, &self.kubernetes.workers[node]).len();
        assert_eq!(self.serving().map(pods_on).collect::<Vec<_>>(), [1, 1], "the pods on each serving node");
    }

    /// Waits until all pods and agents are ready, and both sides use exactly the nodes that have a pod.
    fn await_recovery(&self) {
        self.web.await_rollout(&self.kubernetes);
        self.kubernetes.await_agents();
        let pods = self.web.pods(&self.kubernetes);
        let names = self.kubernetes.workers.iter().map(|worker| worker.name.clone());
        let with_pods: Vec<_> = names.filter(|name| pods.iter().any(|pod| pod.node == *name)).collect();
        for side in Side::BOTH {
            eventually_slowly(
                &format!("the nodes that are up on the side {side:?}, with {pods:?}"),
                with_pods.clone(),
                || self.balancer.nodes_up(side),
            );
        }
    }
}

/// Lets the load run against the cluster as it is now, until [`EXPOSURE`] after the end of any bound.
fn run_load_past(bound: Option<&Range<Instant>>) {
    sleep(bound.map_or(Duration::ZERO, |bound| bound.end.saturating_duration_since(Instant::now())) + EXPOSURE);
}

/// Drops all that comes for a process on the connections that it has open to the API server.
fn silence_connections(worker: &Worker, process: Pid) {
    let mut ports = Vec::new();
    eventually_slowly("the process is connected to the API server", true, || {
        let sockets = worker.host.sh("ss -Htnp state established ( dport = :443 or dport = :6443 )");
        let own = sockets.lines().filter(|line| line.contains(&format!("pid={process},")));
        ports = own.filter_map(|line| Some(line.split_whitespace().nth(2)?.rsplit_once(':')?.1.to_owned())).collect();
        !ports.is_empty()
    });
    worker.host.nft(&drop_rule(&format!("tcp dport {{ {} }}", ports.join(", "))));
}

/// An nftables script that drops the incoming packets that match, until the table `outage` is deleted.
fn drop_rule(matching: &str) -> String {
    format!("table inet outage {{\n chain lose {{\n type filter hook input priority 0\n {matching} drop\n }}\n}}")
}
