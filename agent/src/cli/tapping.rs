//! Starting the tap and its consumers.

use std::sync::Arc;

use tokio::sync::watch;

use super::{flags::Run, threads};
use crate::{
    engine,
    mirror::{Mirror, MirrorCounters},
    snapshot::Snapshots,
    source::Inputs,
    tap::{
        CaptureLimits, Component, Consumers, reader,
        supervisor::{keep_running, report_faults},
    },
    verdict::{self, mirror::Plan},
};

/// Starts the tap, the mirror and the mirror's planning, on one new thread.
pub fn start(
    flags: &Run,
    plans: &watch::Sender<Arc<Plan>>,
    counters: &MirrorCounters,
    snapshots: &Snapshots,
    inputs: &Inputs,
) -> anyhow::Result<()> {
    let thread = threads::start("mirror")?;
    let limits = flags.mirroring.limits();
    let status = counters.tap_status();
    let consumers = Consumers::new(CaptureLimits::for_body(limits.body));

    let mirror = Mirror { tap: consumers.clone(), plans: plans.subscribe(), limits, counters: counters.clone() };
    thread.spawn(keep_running(Component::Mirror, status.clone(), move || {
        let mirror = mirror.clone();
        async { Ok(mirror.run().await) }
    }));
    let plan = |state: &_| Arc::new(verdict::mirror::plan(state));
    thread.spawn(engine::plans::follow(snapshots.clone(), plan, plans.clone()));

    let cgroup_root = flags.cgroup_root.clone();
    let tap_status = status.clone();
    let start_tap = move || reader::load_and_run(cgroup_root.clone(), consumers.clone(), tap_status.clone());
    thread.spawn(keep_running(Component::Tap, status.clone(), start_tap));
    thread.spawn(report_faults(status.clone(), inputs.clone()));
    Ok(())
}
