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
pub struct Fault {
    pub line: u64,
    pub cause: String,
}

/// One top-level value of a file.
pub struct Document<'a> {
    pub value: Value,
    /// The text that it was parsed from, the lines before that text, and its place among that text's documents.
    origin: (&'a str, u64, usize),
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
        let (text, lines_before, index) = self.origin;
        let documents: Vec<Spanned<Outline>> =
            serde_saphyr::from_multiple_with_options(text, options()).unwrap_or_default();
        let Some(mut node) = documents.get(index) else { return lines_before + 1 };
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            match node.value.0.iter().find(|(name, _)| name == step) {
                Some((_, child)) => node = child,
                None => break,
            }
        }
        lines_before + node.referenced.line()
    }
}

pub fn documents(text: &str) -> Result<Vec<Document<'_>>, Fault> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml(text);
    }
    // YAML can start like JSON. If it is neither, it was most likely meant as JSON.
    json(text).or_else(|fault| yaml(text).or(Err(fault)))
}

/// Several values may follow each other, as `jq` prints them.
fn json(text: &str) -> Result<Vec<Document<'_>>, Fault> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let (mut documents, mut start, mut lines_before) = (Vec::new(), 0, 0);
    while let Some(value) = values.next() {
        let value = value.map_err(|error| Fault { line: error.line() as u64, cause: error.to_string() })?;
        let own = &text[start..values.byte_offset()];
        documents.push(Document { value, origin: (own, lines_before, 0) });
        (start, lines_before) = (values.byte_offset(), lines_before + own.matches('\n').count() as u64);
    }
    Ok(documents)
}

fn yaml(text: &str) -> Result<Vec<Document<'_>>, Fault> {
    let values: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| {
        let cause = match error.budget_breach() {
            Some(breach) => format!("over a limit on nesting ({MAX_NESTING} levels) or on aliases: {breach:?}"),
            None => error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        };
        Fault {
            line: error.location().map_or(1, |location| location.line()),
            cause: cause.replace(char::is_control, " "),
        }
    })?;
    Ok(values.into_iter().enumerate().map(|(index, value)| Document { value, origin: (text, 0, index) }).collect())
}

/// The file's size bounds most things. What aliases can multiply keeps the library's limits.
fn options() -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_NESTING;
    let by_size = super::files::MAX_BYTES as usize;
    (budget.max_documents, budget.max_nodes, budget.max_events) = (by_size, by_size / 4, by_size / 2);
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.with_snippet = false;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options
}

/// A value's children, by key or by index, with their positions.
#[derive(Default)]
struct Outline(Vec<(String, Spanned<Outline>)>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(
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
            self.0.push((self.0.len().to_string(), item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
