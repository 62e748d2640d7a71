//! Comparing two JSON documents by value, path by path.
//!
//! A list's items share one path, such as `$.items[].id`. Each path's values are compared as a multiset, and only then in
//! order, so that a shuffled list hides no wrong value.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

use nodepulse_diff::Kind;
use serde_json::Value;

use super::{
    difference::{Difference, excerpt},
    template::is_identifier,
};
use crate::model::Comparison;

/// A value that is deeper than this, or whose paths would be beyond this many, is compared as a whole.
const DEPTH_MAX: usize = 16;
const PATHS_MAX: usize = 4096;

/// What a document stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Json,
    /// Every value is in a list, which paths leave out. A key is a field's number, and never data.
    Protobuf,
}

pub(super) fn differences(
    production: &Value,
    shadow: &Value,
    dialect: Dialect,
    options: &Comparison,
) -> Vec<Difference> {
    let (production, shadow) = (Fields::of(production, dialect), Fields::of(shadow, dialect));
    let paths: BTreeSet<_> = production.by_path.keys().chain(shadow.by_path.keys()).collect();
    let mut found = BTreeMap::new();
    // Where the two are of another shape, all that is below differs too, and would only hide the cause.
    let mut reshaped = BTreeSet::<&str>::new();
    for path in paths {
        let (ours, theirs) = (production.at(path), shadow.at(path));
        if ours == theirs || ancestors(path).any(|ancestor| reshaped.contains(ancestor)) {
            continue;
        }
        let (kind, subject, values) = match theirs.len().cmp(&ours.len()) {
            std::cmp::Ordering::Less => (Kind::Missing, &path[..], None),
            std::cmp::Ordering::Greater => (Kind::Extra, &path[..], None),
            std::cmp::Ordering::Equal => match unmatched(ours, theirs).zip(unmatched(theirs, ours)) {
                Some(values) => (Kind::Value, &path[..], Some(values)),
                None => (Kind::Order, path.rfind("[]").map_or(&path[..], |at| &path[..at + 2]), None),
            },
        };
        if kind != Kind::Order {
            reshaped.insert(path);
        }
        let is_ignored = options.ignored.iter().any(|pattern| pattern.covers(subject, kind == Kind::Order));
        if !is_ignored {
            let describe = || match values {
                Some((ours, theirs)) => [ours, theirs].map(|value| excerpt(&value.to_string())),
                None => [ours, theirs].map(list),
            };
            found.entry((kind, subject)).or_insert_with(|| options.keeps_examples.then(describe));
        }
    }
    // A list is out of order in all of its items' fields, and those of the lists inside them.
    let is_implied = |path| ancestors(path).any(|ancestor| found.contains_key(&(Kind::Order, ancestor)));
    let own = found.iter().filter(|((kind, path), _)| !(*kind == Kind::Order && is_implied(path)));
    own.map(|((kind, path), values)| Difference { values: values.clone(), ..Difference::new(*kind, *path) }).collect()
}

/// A key as a step of a path. What has a meaning in paths or in `mirror-ignore` is percent-encoded.
fn escaped(key: &str) -> String {
    let escape = |c: char| if ".[]*,% ".contains(c) { format!("%{:02X}", u32::from(c)) } else { c.into() };
    key.chars().map(escape).collect()
}

/// The paths that a path is below.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices(['.', '[']).map(|(at, _)| &path[..at])
}

/// A value that `own` has more often than `other`.
fn unmatched<'a>(own: &[Occurrence<'a>], other: &[Occurrence]) -> Option<&'a Value> {
    let mut spare = HashMap::<_, i64>::new();
    other.iter().for_each(|occurrence| *spare.entry(occurrence.hash).or_default() += 1);
    let lacks_match = |occurrence: &&Occurrence| {
        let left = spare.entry(occurrence.hash).or_default();
        *left -= 1;
        *left < 0
    };
    own.iter().find(lacks_match).map(|occurrence| occurrence.value)
}

/// Such as `2 values: "a", "b"`.
fn list(occurrences: &[Occurrence]) -> String {
    let values: Vec<_> = occurrences.iter().take(8).map(|occurrence| excerpt(&occurrence.value.to_string())).collect();
    match occurrences.len() {
        0 => "nothing".into(),
        1 => values.concat(),
        count => excerpt(&format!("{count} values: {}", values.join(", "))),
    }
}

/// A document's values by path, each in the document's order.
struct Fields<'a> {
    by_path: HashMap<String, Vec<Occurrence<'a>>>,
    dialect: Dialect,
}

#[derive(Clone, Copy)]
struct Occurrence<'a> {
    value: &'a Value,
    /// Of a scalar's value, or of a container's type; and of the keys on the way that the path has a `*` for.
    hash: u64,
    /// A list's length, which tells how nested lists share out their items.
    len: usize,
}

impl PartialEq for Occurrence<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.len == other.len
    }
}

impl<'a> Fields<'a> {
    fn of(document: &'a Value, dialect: Dialect) -> Self {
        let mut fields = Self { by_path: HashMap::new(), dialect };
        fields.add(document, "$", &DefaultHasher::new(), 0);
        fields
    }

    fn at(&self, path: &str) -> &[Occurrence<'a>] {
        self.by_path.get(path).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, value: &'a Value, path: &str, hidden_keys: &DefaultHasher, depth: usize) {
        let is_json = self.dialect == Dialect::Json;
        if let (false, Value::Array(items)) = (is_json, value) {
            return items.iter().for_each(|item| self.add(item, path, hidden_keys, depth));
        }
        let is_data = |key: &str| is_json && is_identifier(key);
        let key_count = value.as_object().map_or(0, |object| object.keys().filter(|key| !is_data(key)).count());
        let is_whole = depth == DEPTH_MAX || self.by_path.len() + key_count >= PATHS_MAX;
        let mut hasher = hidden_keys.clone();
        hash(value, is_whole, &mut hasher);
        let len = value.as_array().filter(|_| path.contains("[]")).map_or(0, Vec::len);
        self.by_path.entry(path.into()).or_default().push(Occurrence { value, hash: hasher.finish(), len });
        match value {
            _ if is_whole => {}
            Value::Array(items) => {
                let path = format!("{path}[]");
                items.iter().for_each(|item| self.add(item, &path, hidden_keys, depth + 1));
            }
            Value::Object(object) => {
                for (key, value) in object {
                    if is_data(key) {
                        let mut hidden_keys = hidden_keys.clone();
                        key.hash(&mut hidden_keys);
                        self.add(value, &format!("{path}.*"), &hidden_keys, depth + 1);
                    } else {
                        self.add(value, &format!("{path}.{}", escaped(key)), hidden_keys, depth + 1);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Hashes a scalar's value, or a container's type and, if it is taken as a whole, its contents.
fn hash(value: &Value, is_whole: bool, hasher: &mut DefaultHasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Bool(flag) => flag.hash(hasher),
        Value::String(text) => text.hash(hasher),
        Value::Number(number) => {
            // 1, 1.0 and 1e0 are one number. An integer is not rounded, since it may be an id.
            let float = number.as_f64().unwrap_or_default() + 0.0;
            let integer = number.as_i128().or((float.fract() == 0.0 && float.abs() < 1e30).then_some(float as i128));
            integer.ok_or(float.to_bits()).hash(hasher);
        }
        Value::Array(items) if is_whole => {
            items.len().hash(hasher);
            items.iter().for_each(|item| hash(item, true, hasher));
        }
        Value::Object(object) if is_whole => {
            object.len().hash(hasher);
            for (key, value) in object {
                key.hash(hasher);
                hash(value, true, hasher);
            }
        }
        Value::Null | Value::Array(_) | Value::Object(_) => {}
    }
}
