//! Reading a hand-written document as a Kubernetes object of a known kind.

use serde::de::DeserializeSeed;
use serde_ignored::Path;
use serde_json::{Map, Value};

use crate::{model::Invalid, source::fields::Kind};

/// Deserializes the fields that the agent reads of a kind. An error names its field. Also gives the paths of the fields
/// that the kind does not have.
pub fn deserialize<K: Kind>(mut value: Value) -> Result<(K, Vec<String>), Invalid> {
    if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
        tidy_metadata(metadata);
    }
    let mut unknown = Vec::new();
    // A field that the agent does not read may fail this, and nothing else.
    let _ = serde_ignored::deserialize::<_, _, K>(&value, |path| unknown.push(spelt_out(&path).split_off(1)));
    Ok((read_fields(value)?, unknown))
}

/// Such as `.endpoints[0].conditions`.
fn spelt_out(path: &Path) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", spelt_out(parent)),
        Path::Map { parent, key } => format!("{}.{key}", spelt_out(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => spelt_out(parent),
    }
}

fn read_fields<K: Kind>(value: Value) -> Result<K, Invalid> {
    let value = K::field_tree().filter().deserialize(value).map_err(|error| Invalid::new("", error.to_string()))?;
    let type_fields = ["kind", "apiVersion"].map(|field| (field, value[field].to_string()));
    serde_path_to_error::deserialize(&*K::supported_part(&value)).map_err(|error| {
        let path = error.path().to_string();
        let cause = error.inner().to_string();
        // An error in `kind` or `apiVersion` comes without its path, but quotes the value.
        let quoted_field = type_fields.iter().find(|(_, text)| path == "." && cause.contains(text));
        Invalid::new(quoted_field.map_or(path.as_str(), |(field, _)| field), cause)
    })
}

/// Mends harmless slips that would fail the whole file.
fn tidy_metadata(metadata: &mut Map<String, Value>) {
    // It has no use without an API server, so its form does not matter.
    metadata.remove("resourceVersion");
    // People leave out the quotes around `true` and `5`.
    for field in ["labels", "annotations"] {
        let Some(Value::Object(entries)) = metadata.get_mut(field) else { continue };
        for entry in entries.values_mut() {
            match entry {
                Value::Null => *entry = "".into(),
                Value::Bool(_) | Value::Number(_) => *entry = entry.to_string().into(),
                _ => {}
            }
        }
    }
}
