//! Working out what the pod probes, the mirror and the meter must do. That can take long in a large cluster, so it is done from
//! snapshots, away from the engine.

use std::convert::Infallible;

use tokio::{sync::watch, task::spawn_blocking};

use crate::{snapshot::Snapshots, state::State};

/// Keeps `plans` up to date with what `plan` makes of the state.
pub async fn follow<T>(mut snapshots: Snapshots, plan: fn(&State) -> T, plans: watch::Sender<T>) -> Infallible
where
    T: PartialEq + Send + Sync + 'static,
{
    let mut version = 0;
    loop {
        let snapshot = snapshots.wait_for(|snapshot| snapshot.plan_version != version).await;
        version = snapshot.plan_version;
        // A panic has been logged, and the next change is another try.
        if let Ok(new) = spawn_blocking(move || plan(&snapshot.state)).await
            && *plans.borrow() != new
        {
            plans.send_replace(new);
        }
    }
}
