//! What the annotations say about comparing a shadow's responses with production's.

use super::{
    Backend,
    mirror::{BACKEND, backend, list},
    reader::{AnnotationReader, PREFIX},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// Whether content types and bodies are compared, besides statuses and times.
    pub reads_bodies: bool,
    /// A shadow that runs production's version, and so shows what differs anyway.
    pub control: Option<Backend>,
    pub ignored: Vec<FieldPattern>,
    /// Whether values may be kept and shown.
    pub keeps_examples: bool,
}

/// A JSON path such as `$.items[].id`, which covers all that is below it too. A `*` stands for any key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPattern {
    steps: Vec<String>,
    /// It is written with `:order`, and covers only the order of lists.
    is_for_order: bool,
}

impl Comparison {
    /// `None` without `mirror-compare`.
    pub(super) fn read(reader: &mut AnnotationReader, namespace: &str) -> Option<Self> {
        const PATHS: &str = "a list of up to 1 KiB of JSON paths, such as \"time, items[].id\"";
        let depth = |text: &str| match &*text.to_ascii_lowercase() {
            "status" => Some(false),
            "body" => Some(true),
            _ => None,
        };
        let is_asked_for = reader.has_unread("mirror-compare");
        let reads_bodies = reader.read("mirror-compare", "\"status\" or \"body\"", depth);
        let control = reader.read("mirror-control", BACKEND, |text| backend(namespace, text));
        let ignored = reader.read("mirror-ignore", PATHS, |text| list(text, FieldPattern::parse)).unwrap_or_default();
        let keeps_examples = reader.flag("mirror-examples");
        if !is_asked_for && (control.is_some() || !ignored.is_empty() || keeps_examples) {
            reader.report(format!("mirror-control, mirror-ignore and mirror-examples need {PREFIX}mirror-compare"));
        }
        Some(Self { reads_bodies: reads_bodies?, control, ignored, keeps_examples })
    }
}

impl FieldPattern {
    pub fn parse(text: &str) -> Option<Self> {
        let (path, is_for_order) = text.strip_suffix(":order").map_or((text, false), |path| (path, true));
        let path = path.replace("[*]", "[]");
        let steps: Vec<_> = steps(&path).map(String::from).collect();
        let is_valid = |step: &String| step == "[]" || !step.contains(|c: char| c.is_whitespace() || "[]".contains(c));
        (steps.iter().all(is_valid) && !path.contains("..")).then_some(Self { steps, is_for_order })
    }

    /// Whether it covers a difference at this path, which may be one of order.
    pub fn covers(&self, path: &str, is_of_order: bool) -> bool {
        let mut path = steps(path);
        let matches =
            |wanted: &String| path.next().is_some_and(|step| step == wanted || (wanted == "*" && step != "[]"));
        (is_of_order || !self.is_for_order) && self.steps.iter().all(matches)
    }
}

/// The keys of a path, and a `[]` for each list.
fn steps(path: &str) -> impl Iterator<Item = &str> {
    let is_root = |rest: &&str| rest.is_empty() || rest.starts_with(['.', '[']);
    let parts = path.strip_prefix('$').filter(is_root).unwrap_or(path).split('.');
    parts.flat_map(|part| {
        let key = part.trim_end_matches("[]");
        [key].into_iter().filter(|key| !key.is_empty()).chain(std::iter::repeat_n("[]", (part.len() - key.len()) / 2))
    })
}
