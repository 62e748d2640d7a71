//! A memory of bounded size.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
};

/// A map that keeps its last `N` insertions.
pub struct Recent<K, V, const N: usize> {
    entries: HashMap<K, V>,
    order: VecDeque<K>,
}

impl<K, V, const N: usize> Default for Recent<K, V, N> {
    fn default() -> Self {
        Self { entries: HashMap::new(), order: VecDeque::new() }
    }
}

impl<K: Copy + Eq + Hash, V, const N: usize> Recent<K, V, N> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.order.len() == N
            && let Some(oldest) = self.order.pop_front()
        {
            self.entries.remove(&oldest);
        }
        self.order.push_back(key);
        self.entries.insert(key, value);
    }

    pub fn contains(&self, key: &K) -> bool {
        self.entries.contains_key(key)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key)
    }
}
