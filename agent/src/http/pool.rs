//! A bounded set of tasks.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::task::AbortHandle;

/// A set of tasks that aborts its oldest when it is full, so that clients that stall cannot shut out the others.
#[derive(Clone)]
pub(super) struct TaskPool {
    limit: usize,
    tasks: Arc<Mutex<Tasks>>,
}

#[derive(Default)]
struct Tasks {
    /// By order of their start.
    running: BTreeMap<u64, AbortHandle>,
    started: u64,
}

impl TaskPool {
    pub fn new(limit: usize) -> Self {
        Self { limit, tasks: Arc::default() }
    }

    /// Starts a task, and says whether another was aborted to make room.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> bool {
        let mut tasks = self.tasks();
        tasks.started += 1;
        let id = tasks.started;
        let pool = self.clone();
        let task = tokio::spawn(async move {
            work.await;
            pool.tasks().running.remove(&id);
        });
        tasks.running.insert(id, task.abort_handle());
        let is_over_limit = tasks.running.len() > self.limit;
        if is_over_limit && let Some((_, oldest)) = tasks.running.pop_first() {
            oldest.abort();
        }
        is_over_limit
    }

    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
