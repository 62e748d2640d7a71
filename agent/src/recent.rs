//! A map of bounded size, which forgets its oldest keys.

use std::{collections::HashMap, hash::Hash};

/// A map that keeps at least the `N` keys that were last inserted, and at most twice as many.
pub struct Recent<K, V, const N: usize> {
    /// Takes the insertions. Once full, it replaces `previous`.
    current: HashMap<K, V>,
    previous: HashMap<K, V>,
}

impl<K, V, const N: usize> Default for Recent<K, V, N> {
    fn default() -> Self {
        Self { current: HashMap::new(), previous: HashMap::new() }
    }
}

impl<K: Eq + Hash, V, const N: usize> Recent<K, V, N> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.current.len() == N {
            self.previous = std::mem::take(&mut self.current);
        }
        self.previous.remove(&key);
        self.current.insert(key, value);
    }

    pub fn contains(&self, key: &K) -> bool {
        self.current.contains_key(key) || self.previous.contains_key(key)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.current.get(key).or_else(|| self.previous.get(key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.current.iter().chain(&self.previous)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.current.remove(key).or_else(|| self.previous.remove(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_keys_are_kept_and_the_size_is_bounded() {
        let mut recent = Recent::<u32, (), 4>::default();
        for newest in 0..20_u32 {
            recent.insert(newest, ());
            assert!((newest.saturating_sub(3)..=newest).all(|key| recent.contains(&key)));
            assert!((0..=newest).filter(|key| recent.contains(key)).count() <= 8);
        }
    }

    #[test]
    fn a_removed_key_does_not_fall_back_to_an_older_value() {
        let mut recent = Recent::<char, u32, 2>::default();
        for (key, value) in [('a', 1), ('b', 2), ('a', 3)] {
            recent.insert(key, value);
        }
        assert_eq!(['a', 'a', 'b'].map(|key| recent.remove(&key)), [Some(3), None, Some(2)]);
    }
}
