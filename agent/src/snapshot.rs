//! What the engine publishes after each step. Everything that reads the state reads this, on a thread of its own, so
//! that no reader can delay the engine.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rpds::HashTrieMapSync;
use tokio::{sync::watch, time::timeout};

use crate::{
    kernel::{Maps, since_boot},
    model::Port,
    state::State,
    verdict::{Continuity, PortDecision, VerdictLog},
};

#[derive(Clone)]
pub struct Snapshot {
    pub state: State,
    /// What each health port answers.
    pub ports: HashTrieMapSync<Port, PortDecision>,
    pub continuity: Continuity,
    pub verdict_log: VerdictLog,
    /// When the long lease ends, on the clock of [`since_boot`].
    pub lease_ends: Duration,
    pub taken_at: Instant,
    /// Rises when the pod probes to run, or the mirror's or the meter's plan, may have changed.
    pub plan_version: u64,
    /// The number of ports on which `--observe` sees a lasting difference.
    pub differences: usize,
    /// `None` without kernel programs.
    pub maps: Option<Arc<Maps>>,
    pub map_usage: Vec<MapUsage>,
    /// Whether the kernel's maps and the listeners have caught up with this snapshot.
    pub applied: bool,
}

/// How full a kernel map is that can fill up.
#[derive(Clone, Copy)]
pub struct MapUsage {
    pub name: &'static str,
    pub entries: usize,
    pub capacity: u32,
}

impl Snapshot {
    /// Whether the snapshot's answers may still be given. Hyper's answers end with the lease, as the kernel's do.
    pub fn is_within_lease(&self) -> bool {
        since_boot() < self.lease_ends
    }
}

pub type Sender = watch::Sender<Option<Arc<Snapshot>>>;

/// The way to the latest snapshot. There is none until the engine has started.
#[derive(Clone)]
pub struct Snapshots(watch::Receiver<Option<Arc<Snapshot>>>);

pub fn channel() -> (Sender, Snapshots) {
    let (sender, receiver) = watch::channel(None);
    (sender, Snapshots(receiver))
}

impl Snapshots {
    pub fn latest(&self) -> Option<Arc<Snapshot>> {
        self.0.borrow().clone()
    }

    /// The latest snapshot once the kernel answers by it, so that what is reported is never ahead of what is answered.
    pub async fn applied(&self) -> Option<Arc<Snapshot>> {
        let mut receiver = self.0.clone();
        let is_applied = receiver.wait_for(|latest| latest.as_ref().is_none_or(|snapshot| snapshot.applied));
        // An engine that is stuck must not hide what it knows.
        let _ = timeout(Duration::from_secs(1), is_applied).await.map(drop);
        self.latest()
    }

    /// Waits for a snapshot that is `wanted`, which may be the latest.
    pub async fn wait_for(&mut self, mut wanted: impl FnMut(&Snapshot) -> bool) -> Arc<Snapshot> {
        let (snapshot, ()) = self.wait_for_some(|snapshot| wanted(snapshot).then_some(())).await;
        snapshot
    }

    /// Waits for a snapshot in which `find` finds something, and gives both.
    pub async fn wait_for_some<T>(&mut self, mut find: impl FnMut(&Snapshot) -> Option<T>) -> (Arc<Snapshot>, T) {
        loop {
            let latest = self.0.borrow_and_update().clone();
            if let Some(snapshot) = latest
                && let Some(found) = find(&snapshot)
            {
                return (snapshot, found);
            }
            // The engine goes away only when the process is about to.
            if self.0.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
