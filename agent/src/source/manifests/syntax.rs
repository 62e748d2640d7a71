//! YAML and JSON as trees of values, and the line that a value stands on.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Budget, NonFiniteFloatPolicy, Options, Spanned};

const MAX_NESTING: usize = 64;

/// What is wrong with a file, and where.
#[derive(Debug, PartialEq, Eq)]
pub struct ManifestError {
    pub line: u64,
    pub cause: String,
}

/// One top-level value of a file.
pub struct Document<'a> {
    pub value: Value,
    /// The part of the file that it was parsed from, which may hold other documents too.
    text: &'a str,
    /// How many of the file's lines come before `text`.
    lines_before: u64,
    /// Its place among the documents in `text`.
    index: usize,
}

impl Document<'_> {
    /// Takes the value out, and leaves the means to find lines.
    pub fn take(&mut self) -> Value {
        self.value.take()
    }

    /// The line of the value at a path such as `items[2].spec.type`, or of the nearest one above it.
    ///
    /// Positions cost several times the values' memory, so the text is parsed again for them when one is needed.
    pub fn line(&self, path: &str) -> u64 {
        let Self { text, lines_before, index, .. } = *self;
        let documents: Vec<Spanned<Outline>> =
            serde_saphyr::from_multiple_with_options(text, yaml_options()).unwrap_or_default();
        let Some(mut node) = documents.get(index) else { return lines_before + 1 };
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            match node.value.children.iter().find(|(name, _)| name == step) {
                Some((_, child)) => node = child,
                None => break,
            }
        }
        lines_before + node.referenced.line()
    }
}

/// Parses a file as JSON or as YAML.
pub fn documents(text: &str) -> Result<Vec<Document<'_>>, ManifestError> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml_documents(text);
    }
    // YAML can start like JSON. If it is neither, it was most likely meant as JSON.
    json_documents(text).or_else(|json_error| yaml_documents(text).map_err(|_| json_error))
}

/// Parses JSON, in which several values may follow each other, as `jq` prints them.
fn json_documents(text: &str) -> Result<Vec<Document<'_>>, ManifestError> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let mut documents = Vec::new();
    let mut start = 0;
    let mut lines_before = 0;
    while let Some(value) = values.next() {
        let value = value.map_err(|error| ManifestError { line: error.line() as u64, cause: error.to_string() })?;
        let own_text = &text[start..values.byte_offset()];
        documents.push(Document { value, text: own_text, lines_before, index: 0 });
        start = values.byte_offset();
        lines_before += own_text.matches('\n').count() as u64;
    }
    Ok(documents)
}

fn yaml_documents(text: &str) -> Result<Vec<Document<'_>>, ManifestError> {
    let values: Vec<Value> = serde_saphyr::from_multiple_with_options(text, yaml_options()).map_err(|error| {
        let cause = match error.budget_breach() {
            Some(breach) => format!("over a limit on nesting ({MAX_NESTING} levels) or on aliases: {breach:?}"),
            None => error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        };
        ManifestError {
            line: error.location().map_or(1, |location| location.line()),
            cause: cause.replace(char::is_control, " "),
        }
    })?;
    Ok(values.into_iter().enumerate().map(|(index, value)| Document { value, text, lines_before: 0, index }).collect())
}

/// The YAML parser's options. Its limits are raised to what the largest file can hold, except those on aliases, which
/// can multiply a small file.
fn yaml_options() -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_NESTING;
    let max_bytes = super::files::MAX_BYTES as usize;
    budget.max_documents = max_bytes;
    budget.max_nodes = max_bytes / 4;
    budget.max_events = max_bytes / 2;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.with_snippet = false;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options
}

/// A value's children, by key or by index, with their positions.
#[derive(Default)]
struct Outline {
    children: Vec<(String, Spanned<Outline>)>,
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

/// Implements the `Visitor` methods for values that have no children.
macro_rules! visit_scalars {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.children.push((self.children.len().to_string(), item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.children.push(entry);
        }
        Ok(self)
    }
}
