//! Changes to the objects of one kind, gathered so that each object has only its latest.

use std::collections::BTreeMap;

use crate::model::{Key, ObjectChange};

pub(super) struct Delta<T> {
    /// The changes began with a list, so any object that is not among them is gone.
    is_complete: bool,
    /// `None` for an object that is gone.
    objects: BTreeMap<Key, Option<T>>,
}

impl<T> Default for Delta<T> {
    fn default() -> Self {
        Self { is_complete: false, objects: BTreeMap::new() }
    }
}

impl<T> Delta<T> {
    /// The start of a list: everything is gone.
    pub fn cleared() -> Self {
        Self { is_complete: true, ..Self::default() }
    }

    /// Notes the latest form of an object, or with `None` that it is gone.
    pub fn set(&mut self, key: Key, object: Option<T>) {
        if self.is_complete && object.is_none() {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key, object);
        }
    }

    /// Applies `later` changes on top of these.
    pub fn merge(&mut self, later: Self) {
        if later.is_complete {
            *self = later;
        } else {
            for (key, object) in later.objects {
                self.set(key, object);
            }
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.objects.values().flatten()
    }

    /// One `ObjectChange::All` after a list, and otherwise a `ObjectChange::Put` or a `ObjectChange::Gone` for each object.
    pub fn into_changes(self) -> Vec<ObjectChange<T>> {
        if self.is_complete {
            return vec![ObjectChange::All(self.objects.into_values().flatten().collect())];
        }
        self.objects
            .into_iter()
            .map(|(key, object)| object.map_or(ObjectChange::Gone(key), ObjectChange::Put))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(mut delta: Delta<u8>, changes: &[(&str, Option<u8>)]) -> Delta<u8> {
        for (name, object) in changes {
            delta.set(Key::new("default", name).unwrap(), *object);
        }
        delta
    }

    fn describe(delta: Delta<u8>) -> Vec<String> {
        let describe = |change: ObjectChange<u8>| match change {
            ObjectChange::Put(object) => format!("put {object}"),
            ObjectChange::Gone(key) => format!("gone {}", key.name()),
            ObjectChange::All(objects) => format!("all {objects:?}"),
        };
        delta.into_changes().into_iter().map(describe).collect()
    }

    #[test]
    fn only_the_latest_change_of_each_object_is_kept() {
        let changes = [("a", Some(1)), ("b", Some(2)), ("c", None), ("a", Some(3)), ("b", None), ("c", Some(4))];
        assert_eq!(describe(with(Delta::default(), &changes)), ["put 3", "gone b", "put 4"]);
    }

    #[test]
    fn changes_after_a_list_are_folded_into_it() {
        let mut delta = with(Delta::cleared(), &[("a", Some(1)), ("b", Some(2))]);
        delta.merge(with(Delta::default(), &[("a", None), ("c", Some(3))]));
        assert_eq!(delta.objects.len(), 2, "a deleted object takes no memory");
        assert_eq!(describe(delta), ["all [2, 3]"]);
    }

    #[test]
    fn a_list_replaces_all_that_came_before_even_if_it_is_empty() {
        let mut delta = with(Delta::default(), &[("a", Some(1))]);
        delta.merge(Delta::cleared());
        assert_eq!(describe(delta), ["all []"]);
    }
}
