//! What can be wrong with an object.

/// A field that makes an object unusable. An API server refuses these itself; a manifest can hold them.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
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

/// Something that a user must fix, and that the agent works around meanwhile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// The reason of the Kubernetes Event.
    pub reason: &'static str,
    pub message: String,
}

/// Text from outside, made safe to show: quoted, escaped, and cut short.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
