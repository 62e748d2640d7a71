//! The lines that values stand on. Positions cost several times the values' memory, so a document is parsed again for them.

use std::fmt;

use serde::{
    Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use super::syntax::{Document, Syntax, visit_scalars};

/// The line of the field at each path, such as `items[2].spec.type`, or of the nearest one above it.
pub fn find<'a>(document: &Document, paths: impl IntoIterator<Item = &'a str>) -> Vec<u64> {
    let steps = |path: &'a str| path.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
    let paths: Vec<Vec<_>> = paths.into_iter().map(steps).collect();
    let mut lines = vec![1; paths.len()];
    if !paths.is_empty() {
        let wanted = paths.iter().map(Vec::as_slice).enumerate().collect();
        // JSON is YAML too, and only that parser has positions. What it has found before an error still holds.
        let _ =
            Document { syntax: Syntax::Yaml, ..*document }.parse(Search { wanted, lines: &mut lines, is_field: false });
    }
    lines.iter().map(|line| document.lines_before + line).collect()
}

/// Looks through one value.
struct Search<'a> {
    /// What is left of the paths that lead here, each with its index in `lines`.
    wanted: Vec<(usize, &'a [&'a str])>,
    lines: &'a mut [u64],
    /// A field has the line of its name. Any other object has that of its first field.
    is_field: bool,
}

impl Search<'_> {
    fn below(&mut self, step: &str, line: Option<u64>) -> Search<'_> {
        let wanted: Vec<_> = self
            .wanted
            .iter()
            .filter(|(_, path)| path.first() == Some(&step))
            .map(|(index, path)| (*index, &path[1..]))
            .collect();
        let mut below = Search { wanted, lines: self.lines, is_field: line.is_some() };
        line.into_iter().for_each(|line| below.note(line));
        below
    }

    fn note(&mut self, line: u64) {
        self.wanted.iter().for_each(|(index, _)| self.lines[*index] = line);
    }
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.wanted.is_empty() {
            return deserializer.deserialize_ignored_any(IgnoredAny).map(drop);
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(_value => ());

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0_usize;
        while items.next_element_seed(self.below(&index.to_string(), None))?.is_some() {
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        let mut has_line = self.is_field;
        while let Some(name) = fields.next_key::<Spanned<String>>()? {
            if !std::mem::replace(&mut has_line, true) {
                self.note(name.referenced.line());
            }
            fields.next_value_seed(self.below(&name.value, Some(name.referenced.line())))?;
        }
        Ok(())
    }
}
