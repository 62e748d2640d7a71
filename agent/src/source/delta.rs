//! Changes to the objects of one kind, gathered so that each object has only its latest.

use std::collections::BTreeMap;

use crate::model::{Key, News};

pub(super) struct Delta<T> {
    /// It began with a list, so any other object is gone.
    is_complete: bool,
    /// `None` for one that is gone.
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

    pub fn set(&mut self, key: Key, object: Option<T>) {
        if self.is_complete && object.is_none() {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key, object);
        }
    }

    pub fn merge(&mut self, later: Self) {
        if later.is_complete {
            *self = later;
        } else {
            later.objects.into_iter().for_each(|(key, object)| self.set(key, object));
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.objects.values().flatten()
    }

    /// One `News::All`, or else one piece of news for each object.
    pub fn into_news(self) -> Vec<News<T>> {
        if self.is_complete {
            return vec![News::All(self.objects.into_values().flatten().collect())];
        }
        self.objects.into_iter().map(|(key, object)| object.map_or(News::Gone(key), News::Put)).collect()
    }
}
