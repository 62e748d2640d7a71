//! The fake API server's objects, and the history of their changes.

use std::{collections::BTreeMap, sync::Arc};

use hyper::body::Bytes;
use serde_json::Value;

/// An object as it is sent, and what selectors can ask about it.
pub(super) struct Object {
    pub plural: String,
    /// Field selectors' names and labels' names, with their values.
    pub attributes: Vec<(String, String)>,
    pub json: Bytes,
}

pub(super) struct Change {
    pub version: u64,
    /// The type of its watch event.
    pub kind: &'static str,
    pub object: Arc<Object>,
}

/// All objects at one version.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub version: u64,
    /// By kind, namespace and name.
    pub objects: BTreeMap<String, Arc<Object>>,
}

#[derive(Default)]
pub(super) struct Store {
    pub now: Snapshot,
    pub history: Vec<Change>,
    /// A watch from an older version than this is refused.
    pub oldest: u64,
}

impl Store {
    pub fn put(&mut self, object: &Value) {
        let (key, object) = self.stamp(object);
        let kind = if self.now.objects.insert(key, object.clone()).is_some() { "MODIFIED" } else { "ADDED" };
        self.history.push(Change { version: self.now.version, kind, object });
    }

    pub fn delete(&mut self, object: &Value) {
        let (key, object) = self.stamp(object);
        assert!(self.now.objects.remove(&key).is_some(), "there is no {key}");
        self.history.push(Change { version: self.now.version, kind: "DELETED", object });
    }

    pub fn changes_after(&self, version: u64) -> &[Change] {
        &self.history[self.history.partition_point(|change| change.version <= version)..]
    }

    /// Gives an object the next version.
    fn stamp(&mut self, object: &Value) -> (String, Arc<Object>) {
        self.now.version += 1;
        let text = |pointer: &str| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let plural = format!("{}s", text("/kind").to_lowercase());
        let key = format!("{plural}/{}/{}", text("/metadata/namespace"), text("/metadata/name"));
        let fields = ["metadata.namespace", "metadata.name", "spec.nodeName", "status.podIP"]
            .map(|field| (field.to_owned(), text(&format!("/{}", field.replace('.', "/")))));
        let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
        let labels = labels.map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().into()));

        let mut stored = object.clone();
        stored["metadata"]["resourceVersion"] = self.now.version.to_string().into();
        stored["metadata"]["uid"] = key.as_str().into();
        let attributes = fields.into_iter().chain(labels).collect();
        (key, Arc::new(Object { plural, attributes, json: stored.to_string().into() }))
    }
}
