//! The meter's task: each second it turns the kernel's counts into measurements for the engine.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Context;
use nodepulse_common::meter::{Counts, Protocol};
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep},
};
use tracing::{debug, warn};

use crate::{
    kernel::{self, EstimateStore, Meter},
    model::{Estimate, Input, Measurement, Measurements, MovingAverage, PodId},
    source::{Inputs, backoff::Backoff},
    verdict::adaptive::{Estimator, Plan, share_of},
};

const PERIOD: Duration = Duration::from_secs(1);
/// The time constant of the rates that are shown, in seconds.
const RATE_SPAN: f64 = 5.0;

pub struct Metering {
    ports: BTreeMap<SocketAddr, MeteredPort>,
    /// `None` without a pin directory.
    store: Option<EstimateStore>,
}

struct MeteredPort {
    pod: PodId,
    latency_target: Option<Duration>,
    estimator: Estimator,
    connection_rate: MovingAverage,
    exchange_rate: MovingAverage,
    protocol: Option<Protocol>,
}

impl Metering {
    /// Starts from what an earlier agent has left in the store.
    pub fn new(store: Option<EstimateStore>) -> Self {
        let earlier = store.iter().flat_map(EstimateStore::recent);
        let ports = earlier.map(|(port, pod, estimate)| (port, MeteredPort::new(pod, Some(estimate)))).collect();
        Self { ports, store }
    }

    pub fn measurements(&self) -> Measurements {
        self.ports.iter().map(|(port, metered)| (*port, metered.measurement())).collect()
    }

    /// Meters the pods under `cgroup_root`. A fault is an input too, and returns every endpoint to its full weight.
    pub async fn run(
        mut self,
        cgroup_root: Option<PathBuf>,
        mut plans: watch::Receiver<Option<Plan>>,
        inputs: Inputs,
    ) -> Infallible {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        loop {
            let Err(error) = match kernel::cgroup_root(cgroup_root.as_deref()).and_then(|root| Meter::load(&root)) {
                Ok(meter) => self.run_on(meter, &mut plans, &inputs).await,
                Err(error) => Err(error).context("cannot load the meter"),
            };
            warn!("every endpoint has its full weight: {error:#}");
            self.ports.clear();
            inputs.send(Input::Measured(Err(format!("{error:#}")))).await;
            sleep(backoff.next_wait()).await;
        }
    }

    async fn run_on(
        &mut self,
        mut meter: Meter,
        plans: &mut watch::Receiver<Option<Plan>>,
        inputs: &Inputs,
    ) -> anyhow::Result<Infallible> {
        let mut ticks = interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut read_at = Instant::now();
        plans.mark_changed();
        loop {
            tokio::select! {
                Ok(()) = plans.changed() => {
                    if let Some(plan) = &*plans.borrow_and_update() {
                        self.follow(plan, &mut meter)?;
                    }
                }
                _ = ticks.tick() => {
                    let elapsed = std::mem::replace(&mut read_at, Instant::now()).elapsed();
                    for (port, metered) in &mut self.ports {
                        metered.observe(&meter.take_counts(*port)?, elapsed);
                    }
                    inputs.send(Input::Measured(Ok(self.save()))).await;
                }
            }
        }
    }

    fn follow(&mut self, plan: &Plan, meter: &mut Meter) -> anyhow::Result<()> {
        self.ports.retain(|port, metered| plan.ports.get(port).is_some_and(|planned| planned.pod == metered.pod));
        for (port, planned) in &plan.ports {
            let metered = self.ports.entry(*port).or_insert_with(|| MeteredPort::new(planned.pod, None));
            metered.latency_target = planned.latency_target;
        }
        meter.set_left_out(&plan.left_out)?;
        meter.set_ports(&plan.ports.keys().copied().collect())
    }

    fn save(&mut self) -> Measurements {
        let measurements = self.measurements();
        if let Some(Err(error)) = self.store.as_mut().map(|store| store.save(&measurements)) {
            debug!("the next agent will have to measure the pods anew: {error:#}");
        }
        measurements
    }
}

impl MeteredPort {
    fn new(pod: PodId, earlier: Option<Estimate>) -> Self {
        let no_rate = MovingAverage::default();
        Self {
            pod,
            latency_target: None,
            estimator: Estimator::new(earlier),
            connection_rate: no_rate,
            exchange_rate: no_rate,
            protocol: None,
        }
    }

    fn observe(&mut self, counts: &Counts, elapsed: Duration) {
        self.estimator.observe(counts, elapsed, self.latency_target);
        let seconds = elapsed.as_secs_f64().max(f64::EPSILON);
        let exchanges: f64 = counts.exchanges.map(f64::from).iter().sum();
        self.connection_rate.add(Some(f64::from(counts.connections) / seconds), share_of(RATE_SPAN, seconds));
        self.exchange_rate.add(Some(exchanges / seconds), share_of(RATE_SPAN, seconds));
        if exchanges > 0.0 {
            self.protocol = Protocol::ALL.into_iter().max_by_key(|protocol| counts.exchanges[*protocol as usize]);
        }
    }

    fn measurement(&self) -> Measurement {
        Measurement {
            pod: self.pod,
            estimate: self.estimator.estimate,
            connection_rate: self.connection_rate.mean().unwrap_or(0.0),
            exchange_rate: self.exchange_rate.mean().unwrap_or(0.0),
            protocol: self.protocol,
        }
    }
}
