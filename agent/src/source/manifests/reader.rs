//! From a file's text to its objects, with the line of whatever is wrong.

use serde_json::Value;

use super::{
    documents, items,
    kinds::{self, KnownKind},
    lines,
    objects::{ManifestObjects, fit_for_log},
    syntax::{Document, ManifestError},
};
use crate::model::{Invalid, quoted};

/// Of one file. A list from a newer cluster can have an unknown field in each object.
const WARNINGS_MAX: usize = 20;

pub struct Reader<'a> {
    pub objects: ManifestObjects<'a>,
    /// Documents that are no Kubernetes objects are skipped. A folder may hold some, such as a chart's values.
    skips_other_documents: bool,
    /// Of the document that is being read.
    warnings: Vec<Invalid>,
}

impl<'a> Reader<'a> {
    pub fn new(node_name: &'a str, skips_other_documents: bool) -> Self {
        Self { objects: ManifestObjects::new(node_name), skips_other_documents, warnings: Vec::new() }
    }

    /// Gives the file's warnings.
    pub fn add_file(&mut self, text: &str) -> Result<Vec<ManifestError>, ManifestError> {
        let mut warnings = Vec::new();
        for document in documents::split(text)? {
            if !document.plain_kind().is_some_and(kinds::is_skipped) {
                self.add_document(&document)?;
                self.warnings.truncate(WARNINGS_MAX - warnings.len());
                warnings.extend(locate(&document, &std::mem::take(&mut self.warnings)));
            }
        }
        Ok(warnings)
    }

    fn add_document(&mut self, document: &Document) -> Result<(), ManifestError> {
        // kubectl prints a list's kind after its items.
        let kind = document.text.contains("items").then(|| document.kind()).flatten();
        if kind.as_deref().is_some_and(kinds::is_skipped) {
            return Ok(());
        }
        let list = kind.as_deref().and_then(kinds::List::of);
        let mut added = Ok(());
        let mut take = |path: String, item| {
            if added.is_ok() {
                added = self.add(&path, item, list.and_then(|list| list.item_kind));
            }
        };
        let rest = document.parse(items::reader(list.is_some(), &mut take))?;
        added.and_then(|()| self.add("", rest, None)).map_err(|invalid| locate(document, &[invalid]).remove(0))
    }

    /// Adds the object or the list at `path`. The list that it stands in may give it an `implied_kind`.
    fn add(&mut self, path: &str, mut value: Value, implied_kind: Option<&str>) -> Result<(), Invalid> {
        let at_path = |Invalid { field, cause }| Invalid::new(format!("{path}.{field}"), cause);
        let Some(kind) = value["kind"].as_str().or(implied_kind.filter(|_| !value.is_null())).map(String::from) else {
            return self.add_without_kind(path, value);
        };
        if kinds::is_malformed(&kind) {
            let cause = format!("{} is not a kind, such as Service or List", quoted(&kind));
            return Err(at_path(Invalid::new("kind", cause)));
        }
        if let Some(list) = kinds::List::of(&kind)
            && let Some(Value::Array(items)) = value.get_mut("items").map(Value::take)
        {
            return self.add_items(&format!("{path}.items"), items, list.item_kind);
        }
        if let Some(kind) = KnownKind::recognise(&kind, value["apiVersion"].as_str()) {
            let warnings = self.objects.add(kind, value).map_err(at_path)?;
            self.warn(warnings.into_iter().map(at_path));
        }
        Ok(())
    }

    fn add_without_kind(&mut self, path: &str, value: Value) -> Result<(), Invalid> {
        match value {
            Value::Null => Ok(()),
            Value::Array(items) => self.add_items(path, items, None),
            other => {
                let looks_like_an_object = other["apiVersion"].is_string() || other.get("metadata").is_some();
                if looks_like_an_object || !self.skips_other_documents {
                    return Err(Invalid::new(path, "not a Kubernetes object: it has no `kind`"));
                }
                self.warn([Invalid::new(path, "skipping what is not a Kubernetes object")]);
                Ok(())
            }
        }
    }

    fn add_items(&mut self, path: &str, items: Vec<Value>, implied_kind: Option<&str>) -> Result<(), Invalid> {
        let mut items = items.into_iter().enumerate();
        items.try_for_each(|(index, item)| self.add(&format!("{path}[{index}]"), item, implied_kind))
    }

    fn warn(&mut self, warnings: impl IntoIterator<Item = Invalid>) {
        self.warnings.extend(warnings);
        self.warnings.truncate(WARNINGS_MAX);
    }
}

fn locate(document: &Document, faults: &[Invalid]) -> Vec<ManifestError> {
    let lines = lines::find(document, faults.iter().map(|fault| fault.field.as_str()));
    lines.into_iter().zip(faults).map(|(line, fault)| ManifestError { line, cause: describe(fault) }).collect()
}

fn describe(Invalid { field, cause }: &Invalid) -> String {
    match field.trim_matches('.') {
        "" => fit_for_log(cause),
        field => format!("{}: {}", fit_for_log(field), fit_for_log(cause)),
    }
}
