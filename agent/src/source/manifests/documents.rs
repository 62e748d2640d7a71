//! Cutting a file into its documents, so that each is parsed alone and none that is skipped can fail the others.

use serde::de::IgnoredAny;

use super::syntax::{Document, ManifestError, Syntax};

pub fn split(text: &str) -> Result<Vec<Document<'_>>, ManifestError> {
    if !text.trim_start().starts_with(['{', '[']) {
        return Ok(yaml(text));
    }
    // YAML can start like JSON. If it is neither, it was most likely meant as JSON.
    json(text).or_else(|json_error| {
        let documents = yaml(text);
        if documents.first().is_some_and(Document::is_well_formed) { Ok(documents) } else { Err(json_error) }
    })
}

/// Several values may follow each other, as `jq` prints them.
fn json(text: &str) -> Result<Vec<Document<'_>>, ManifestError> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while let Some(value) = values.next() {
        value.map_err(|error| ManifestError { line: error.line() as u64, cause: error.to_string() })?;
        ends.push(values.byte_offset());
    }
    Ok(cut(text, ends, Syntax::Json))
}

/// YAML allows its markers at the start of a line for nothing else, not even inside a string.
fn yaml(text: &str) -> Vec<Document<'_>> {
    let is_marker = |line: &str, marker| {
        line.strip_prefix(marker).is_some_and(|rest: &str| rest.chars().next().is_none_or(char::is_whitespace))
    };
    let (mut ends, mut at, mut follows_directive) = (Vec::new(), 0, false);
    for line in text.split_inclusive('\n') {
        if is_marker(line, "---") && !std::mem::take(&mut follows_directive) {
            ends.push(at);
        }
        follows_directive |= line.starts_with("%YAML ") || line.starts_with("%TAG ");
        at += line.len();
        if is_marker(line, "...") {
            ends.push(at);
        }
    }
    ends.push(text.len());
    cut(text, ends, Syntax::Yaml)
}

fn cut(text: &str, ends: Vec<usize>, syntax: Syntax) -> Vec<Document<'_>> {
    let (mut start, mut lines_before) = (0, 0);
    let document = |end| {
        let document = Document { text: &text[start..end], lines_before, syntax };
        start = end;
        lines_before += document.text.matches('\n').count() as u64;
        (!document.text.trim().is_empty()).then_some(document)
    };
    ends.into_iter().filter_map(document).collect()
}
