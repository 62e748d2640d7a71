//! A set of running tasks that follows a wanted set.

use std::{collections::HashMap, hash::Hash, mem};

use tokio::task::AbortHandle;

/// At most one task for each key `K`, started from a spec `S`. Dropping the set aborts its tasks.
///
/// A task that ends by itself keeps its place, and is not started again until its spec changes.
pub struct TaskSet<K, S = ()> {
    running: HashMap<K, Task<S>>,
}

struct Task<S> {
    spec: S,
    _handle: AbortOnDrop,
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// What the caller of [`TaskSet::reconcile`] may have to act on.
#[derive(Debug, PartialEq, Eq)]
pub struct Reconciled<K> {
    /// The keys that are no longer wanted, and whose tasks have been aborted.
    pub stopped: Vec<K>,
    /// Some wanted keys have no task, because the limit was reached.
    pub hit_limit: bool,
}

impl<K, S> Default for TaskSet<K, S> {
    fn default() -> Self {
        Self { running: HashMap::new() }
    }
}

impl<K: Clone + Eq + Hash, S: Clone + PartialEq> TaskSet<K, S> {
    pub fn len(&self) -> usize {
        self.running.len()
    }

    /// Aborts the tasks that are not `wanted` or whose spec has changed, and then spawns the missing ones on the
    /// current runtime, in the order of `wanted`, until there are `limit` tasks.
    ///
    /// `start` gets a key, its spec, and the spec of the task that the new one replaces.
    pub fn reconcile<'a, F>(
        &mut self,
        wanted: impl IntoIterator<Item = (&'a K, &'a S)>,
        limit: usize,
        mut start: impl FnMut(&K, &S, Option<&S>) -> F,
    ) -> Reconciled<K>
    where
        K: 'a,
        S: 'a,
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let mut unwanted = mem::take(&mut self.running);
        let mut missing = Vec::new();
        for (key, spec) in wanted {
            match unwanted.remove_entry(key) {
                Some((key, task)) if task.spec == *spec => {
                    self.running.insert(key, task);
                }
                Some((_, outdated)) => missing.push((key, spec, Some(outdated.spec))),
                None => missing.push((key, spec, None)),
            }
        }
        let stopped = unwanted.into_keys().collect();

        for (key, spec, replaced) in missing {
            // `wanted` may name a key twice.
            if self.running.contains_key(key) {
                continue;
            }
            if self.running.len() >= limit {
                return Reconciled { stopped, hit_limit: true };
            }
            let handle = tokio::spawn(start(key, spec, replaced.as_ref())).abort_handle();
            self.running.insert(key.clone(), Task { spec: spec.clone(), _handle: AbortOnDrop(handle) });
        }
        Reconciled { stopped, hit_limit: false }
    }
}

impl<K: Clone + Eq + Hash> TaskSet<K> {
    /// [`TaskSet::reconcile`] for tasks that depend on their key alone.
    pub fn reconcile_keys<'a, F>(
        &mut self,
        wanted: impl IntoIterator<Item = &'a K>,
        limit: usize,
        mut start: impl FnMut(&K) -> F,
    ) -> Reconciled<K>
    where
        K: 'a,
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.reconcile(wanted.into_iter().map(|key| (key, &())), limit, |key, (), _| start(key))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{sync::oneshot, time::timeout};

    use super::*;

    /// A set whose tasks run until they are aborted.
    #[derive(Default)]
    struct Fixture {
        tasks: TaskSet<char, u8>,
        /// The key, the spec and the replaced spec of each task that the last call started.
        started: Vec<(char, u8, Option<u8>)>,
        /// By key and spec. A channel closes when its task is dropped.
        channels: HashMap<(char, u8), oneshot::Sender<()>>,
    }

    impl Fixture {
        fn want(&mut self, wanted: &[(char, u8)], limit: usize) -> Reconciled<char> {
            self.started.clear();
            self.tasks.reconcile(wanted.iter().map(|(key, spec)| (key, spec)), limit, |key, spec, replaced| {
                let (sender, receiver) = oneshot::channel();
                self.started.push((*key, *spec, replaced.copied()));
                self.channels.insert((*key, *spec), sender);
                receiver
            })
        }

        async fn wait_for_abort(&mut self, key: char, spec: u8) {
            let channel = self.channels.get_mut(&(key, spec)).unwrap();
            timeout(Duration::from_secs(10), channel.closed()).await.expect("the task still runs");
        }

        fn is_running(&self, key: char, spec: u8) -> bool {
            !self.channels[&(key, spec)].is_closed()
        }
    }

    #[tokio::test]
    async fn only_the_difference_is_started_and_stopped() {
        let mut set = Fixture::default();
        set.want(&[('a', 1), ('b', 1)], usize::MAX);
        assert_eq!(set.started, [('a', 1, None), ('b', 1, None)]);

        assert_eq!(set.want(&[('b', 1), ('c', 1)], usize::MAX), Reconciled { stopped: vec!['a'], hit_limit: false });
        assert_eq!(set.started, [('c', 1, None)]);
        set.wait_for_abort('a', 1).await;
        assert!(set.is_running('b', 1) && set.is_running('c', 1));
    }

    #[tokio::test]
    async fn a_changed_spec_replaces_the_task() {
        let mut set = Fixture::default();
        set.want(&[('a', 1)], 1);
        assert_eq!(set.want(&[('a', 2)], 1), Reconciled { stopped: vec![], hit_limit: false });
        assert_eq!(set.started, [('a', 2, Some(1))]);
        set.wait_for_abort('a', 1).await;
        assert!(set.is_running('a', 2));
    }

    #[tokio::test]
    async fn at_the_limit_a_new_key_waits_until_a_task_stops() {
        let mut set = Fixture::default();
        assert!(!set.want(&[('y', 1), ('z', 1)], 2).hit_limit);
        assert!(set.want(&[('a', 1), ('y', 1), ('z', 1)], 2).hit_limit);
        assert_eq!(set.started, []);

        let reconciled = set.want(&[('a', 1), ('b', 1), ('z', 1)], 2);
        assert_eq!(reconciled, Reconciled { stopped: vec!['y'], hit_limit: true });
        assert_eq!(set.started, [('a', 1, None)]);
    }

    #[tokio::test]
    async fn a_key_that_is_wanted_twice_gets_one_task() {
        let mut set = Fixture::default();
        assert!(!set.want(&[('a', 1), ('a', 1)], 1).hit_limit);
        assert_eq!(set.started, [('a', 1, None)]);
        assert!(!set.want(&[('a', 1), ('a', 1)], 1).hit_limit);
        assert_eq!(set.started, []);
    }

    #[tokio::test]
    async fn dropping_the_set_aborts_its_tasks() {
        let mut set = Fixture::default();
        set.want(&[('a', 1)], 1);
        drop(mem::take(&mut set.tasks));
        set.wait_for_abort('a', 1).await;
    }
}
