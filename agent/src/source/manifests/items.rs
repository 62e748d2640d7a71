//! Reading a document without building more than one of its objects at a time.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::{Map, Value};

use super::{
    kinds,
    syntax::{MAX_NESTING, visit_scalars},
};

/// Takes an item, with its path.
type Take<'a> = &'a mut dyn FnMut(String, Value);

/// Reads a document. If that is an array, or if it `is_list`, its items go to `take` and are left out.
pub fn reader(is_list: bool, take: Take<'_>) -> Reader<'_> {
    Reader { take, place: Place::Document { is_list } }
}

pub struct Reader<'a> {
    take: Take<'a>,
    place: Place,
}

#[derive(PartialEq)]
enum Place {
    Document {
        is_list: bool,
    },
    /// A list's field `items`.
    Items,
    Item,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(value => value.into());

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        if self.place == Place::Item {
            return within_limit(Value::deserialize(SeqAccessDeserializer::new(items))?);
        }
        let field = if self.place == Place::Items { "items" } else { "" };
        for index in 0.. {
            let Some(item) = items.next_element_seed(Reader { take: self.take, place: Place::Item })? else { break };
            (self.take)(format!("{field}[{index}]"), item);
        }
        Ok(Value::Array(Vec::new()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(name) = fields.next_key::<String>()? {
            if object.get("kind").and_then(Value::as_str).is_some_and(kinds::is_skipped) {
                fields.next_value::<IgnoredAny>()?;
            } else if name == "items" && self.place == (Place::Document { is_list: true }) {
                object.insert(name, fields.next_value_seed(Reader { take: self.take, place: Place::Items })?);
            } else {
                object.insert(name, fields.next_value()?);
            }
        }
        within_limit(object.into())
    }
}

fn within_limit<E: Error>(value: Value) -> Result<Value, E> {
    if nesting(&value) > MAX_NESTING {
        return Err(E::custom(format!("over the limit on nesting ({MAX_NESTING} levels)")));
    }
    Ok(value)
}

fn nesting(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(nesting).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(nesting).max().unwrap_or(0),
        _ => 0,
    }
}
