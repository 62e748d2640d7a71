//! What can be wrong with an object.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// A field that makes an object unusable. An API server refuses these itself; a manifest can hold them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    /// A path such as `spec.ports[0].nodePort`.
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into() }
    }
}

/// Reads the field at a dotted path, which has its default if it is absent.
pub(super) fn field_of<T: DeserializeOwned + Default>(object: &Value, path: &str) -> Result<T, Invalid> {
    let value = path.split('.').fold(object, |value, field| &value[field]);
    let read = serde_path_to_error::deserialize::<_, Option<T>>(value).map_err(|error| {
        let inner = error.path().to_string();
        let joint = if inner.starts_with(['[', '.']) { "" } else { "." };
        // A parser's message can quote a whole value.
        let cause = error.inner().to_string().chars().take(300).collect::<String>();
        Invalid::new(format!("{path}{joint}{inner}").trim_end_matches('.'), cause)
    });
    read.map(Option::unwrap_or_default)
}

/// Text from outside, made safe to show: quoted, escaped, and cut short.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
