//! Deserializing only chosen fields of a JSON value.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// The fields that hold a time. Kubernetes stores some that `Time` refuses, such as the last day of the year 9999.
const TIME_FIELDS: &[&str] = &["creationTimestamp", "deletionTimestamp", "startedAt"];
/// Stands in for a time that `Time` refuses, since it matters more that a time is set than what it is.
const FALLBACK_TIME: &str = "1970-01-01T00:00:00Z";
/// What is nested deeper is read as `null`. It would otherwise reach the parser's limit, and fail a whole list.
const MAX_DEPTH: u8 = 64;

/// A tree of the fields to keep. A leaf keeps all that is below it.
#[derive(Default)]
pub(super) struct FieldTree {
    children: BTreeMap<&'static str, FieldTree>,
}

impl FieldTree {
    /// Adds dotted paths, such as `spec.ports.name`.
    pub fn with_paths(mut self, paths: &[&'static str]) -> Self {
        for path in paths {
            let mut node = &mut self;
            for name in path.split('.') {
                node = node.children.entry(name).or_default();
            }
        }
        self
    }

    /// A tree with the one field `name`, which holds this tree.
    pub fn nested_in(self, name: &'static str) -> Self {
        Self { children: [(name, self)].into() }
    }

    /// A seed that reads any value, and builds only these fields of it.
    pub fn filter(&self) -> FieldFilter<'_> {
        FieldFilter { fields: self, depth: 0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct FieldFilter<'a> {
    fields: &'a FieldTree,
    depth: u8,
}

impl<'de> DeserializeSeed<'de> for FieldFilter<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.depth == MAX_DEPTH {
            return IgnoredAny::deserialize(deserializer).map(|_| Value::Null);
        }
        deserializer.deserialize_any(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> Visitor<'de> for FieldFilter<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(name) = map.next_key::<String>()? {
            let value = if self.fields.children.is_empty() {
                map.next_value_seed(self)?
            } else if let Some(fields) = self.fields.children.get(name.as_str()) {
                let value = map.next_value_seed(Self { fields, ..self })?;
                let is_unreadable_time =
                    TIME_FIELDS.contains(&name.as_str()) && Option::<Time>::deserialize(&value).is_err();
                if is_unreadable_time { FALLBACK_TIME.into() } else { value }
            } else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            kept.insert(name, value);
        }
        Ok(kept.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            kept.push(item);
        }
        Ok(kept.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}
