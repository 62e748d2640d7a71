//! A bounded set of tasks.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::task::AbortHandle;

/// When it is full the oldest task gives way, so that clients that stall cannot shut out those that do not.
#[derive(Clone)]
pub(super) struct Pool {
    limit: usize,
    tasks: Arc<Mutex<Tasks>>,
}

#[derive(Default)]
struct Tasks {
    running: BTreeMap<u64, AbortHandle>,
    started: u64,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { limit, tasks: Arc::default() }
    }

    /// Starts a task, and says whether another had to end for it.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> bool {
        let mut tasks = self.tasks();
        tasks.started += 1;
        let (id, pool) = (tasks.started, self.clone());
        let task = tokio::spawn(async move {
            work.await;
            pool.tasks().running.remove(&id);
        });
        tasks.running.insert(id, task.abort_handle());
        let oldest = if tasks.running.len() > self.limit { tasks.running.pop_first() } else { None };
        oldest.map(|(_, task)| task.abort()).is_some()
    }

    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
