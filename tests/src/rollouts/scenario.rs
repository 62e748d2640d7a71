//! Playing rollouts and drains, and counting the requests that fail.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{
    Case,
    balancers::{self, Balancers},
};
use crate::{
    Lab,
    kubernetes::{App, Kubernetes, eventually_slowly},
    load::Load,
    objects::{self, Edit},
};

/// Each load balancer gets 20 requests a second.
const PERIOD: Duration = Duration::from_millis(50);

/// What one event has cost one case.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub sent: usize,
    pub failed: usize,
    /// Until the new pods were ready and the old ones gone.
    pub took: Duration,
}

pub struct Scenario {
    balancers: Balancers,
    /// One for each case.
    apps: Vec<App>,
    pub kubernetes: Kubernetes,
    /// The index of the node that has no pod.
    spare: usize,
    lab: Lab,
}

impl Scenario {
    /// Starts a cluster with the chart's defaults, and an application for each case, whose Deployment `adapt` may change.
    pub fn start(cases: &[Case], adapt: impl Fn(Value) -> Value) -> Self {
        let lab = Lab::new();
        let kubernetes = Kubernetes::start(&lab, 3);
        let spare = 2;
        kubernetes.set_cordon(spare, true);
        kubernetes.install_chart("");
        kubernetes.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted");
        let create = |(index, case): (usize, &Case)| {
            let (node_port, health_port) = balancers::ports(index);
            let service =
                objects::service(&format!("web-{index}"), health_port).with("spec.ports.0.nodePort", node_port);
            App::create(&kubernetes, service, "prompt", |lab| adapt(case.deployment(&lab)))
        };
        let apps = cases.iter().enumerate().map(create).collect();
        let balancers = Balancers::start(&lab.lb, &kubernetes.workers, cases);
        let scenario = Self { balancers, apps, kubernetes, spare, lab };
        scenario.settle(Instant::now());
        scenario
    }

    /// Replaces every pod. Gives an outcome for each case.
    pub fn roll_out(&mut self) -> Vec<Outcome> {
        self.play(|scenario| scenario.apps.iter().for_each(|app| app.restart(&scenario.kubernetes)))
    }

    /// Drains a node with kubectl. Gives an outcome for each case.
    pub fn drain(&mut self) -> Vec<Outcome> {
        self.play(|Self { kubernetes, spare, .. }| {
            let node = &kubernetes.workers[*spare].name;
            kubernetes.kubectl(&format!("drain {node} --ignore-daemonsets --delete-emptydir-data --timeout 150s"));
        })
    }

    fn play(&mut self, event: impl FnOnce(&Self)) -> Vec<Outcome> {
        self.kubernetes.set_cordon(self.spare, false);
        self.spare = (self.spare + 1) % self.kubernetes.workers.len();
        self.kubernetes.set_cordon(self.spare, true);

        let frontends = &self.balancers.frontends;
        let load = Load::start(&self.lab.lb, frontends.iter().map(|(_, frontend)| *frontend).collect(), PERIOD);
        let began = Instant::now();
        event(self);
        let mut outcomes: Vec<_> =
            self.settle(began).into_iter().map(|took| Outcome { took, ..Outcome::default() }).collect();
        for ((case, _), failed) in load.finish().into_iter().flat_map(|round| frontends.iter().zip(round.failed)) {
            outcomes[*case].sent += 1;
            outcomes[*case].failed += usize::from(failed);
        }
        outcomes
    }

    /// Waits until all pods are in their places, and every balancer uses those nodes alone. Gives the time from `began`
    /// that each application has taken.
    fn settle(&self, began: Instant) -> Vec<Duration> {
        let mut took = vec![None; self.apps.len()];
        eventually_slowly("the rollouts that are under way", Vec::new(), || {
            let mut under_way = Vec::new();
            for (app, took) in self.apps.iter().zip(&mut took).filter(|(_, took)| took.is_none()) {
                match app.rollout(&self.kubernetes) {
                    Ok(()) => *took = Some(began.elapsed()),
                    Err(pods) => under_way.push(pods),
                }
            }
            under_way
        });
        let mut serving: Vec<_> = self.kubernetes.workers.iter().map(|worker| worker.name.as_str()).collect();
        serving.remove(self.spare);
        eventually_slowly(&format!("the balancers that use {serving:?}"), self.balancers.frontends.len(), || {
            self.balancers.using_exactly(&serving)
        });
        took.into_iter().flatten().collect()
    }
}
