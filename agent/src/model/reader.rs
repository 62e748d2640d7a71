//! Reading the `nodepulse.io/…` annotations. An invalid one is ignored and becomes a [`Problem`].

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Problem, ProblemKind, quoted};

/// What the name of every annotation of ours starts with.
pub const PREFIX: &str = "nodepulse.io/";

/// The largest weight that Google Cloud accepts.
pub const MAX_WEIGHT: u32 = 1000;

/// Reads one object's annotations, and reports those that are invalid or unknown.
pub(super) struct AnnotationReader<'a> {
    unread: BTreeMap<&'a str, &'a str>,
    problems: Vec<Problem>,
}

impl<'a> AnnotationReader<'a> {
    pub fn new(metadata: &'a ObjectMeta) -> Self {
        let ours = |(name, value): (&'a String, &'a String)| Some((name.strip_prefix(PREFIX)?, value.trim()));
        Self { unread: metadata.annotations.iter().flatten().filter_map(ours).collect(), problems: Vec::new() }
    }

    /// The annotation `name`, if it is there and valid. `expected` tells a user what `parse` accepts.
    pub fn read<T>(&mut self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.unread.remove(name)?;
        let value = parse(text);
        if value.is_none() {
            self.report(format!("{PREFIX}{name} is ignored: {} is not {expected}", quoted(text)));
        }
        value
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.read(name, "\"true\" or \"false\"", |text| text.to_ascii_lowercase().parse().ok()).unwrap_or(false)
    }

    /// A whole number from `min` to [`MAX_WEIGHT`].
    pub fn whole_number(&mut self, name: &str, min: u32) -> Option<u32> {
        let expected = format!("a whole number from {min} to {MAX_WEIGHT}");
        self.read(name, &expected, |text| text.parse().ok().filter(|number| (min..=MAX_WEIGHT).contains(number)))
    }

    pub fn duration(&mut self, name: &str, min: Duration, max: Duration) -> Option<Duration> {
        let (from, to) = (humantime::format_duration(min), humantime::format_duration(max));
        self.read(name, &format!("a duration from {from} to {to}, such as \"30s\""), |text| {
            nodepulse_api::parse_duration(text).filter(|duration| (min..=max).contains(duration))
        })
    }

    /// Whether an annotation whose name begins with `start` has not been read yet.
    pub fn has_unread(&self, start: &str) -> bool {
        self.unread.keys().any(|name| name.starts_with(start))
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn report(&mut self, message: String) {
        self.problems.push(ProblemKind::InvalidAnnotation.with(message));
    }

    /// The problems found, with one for each annotation that an object of this `kind` cannot have.
    pub fn finish(mut self, kind: &str) -> Vec<Problem> {
        // An object can carry thousands of annotations; a few say enough.
        for name in std::mem::take(&mut self.unread).into_keys().take(5) {
            self.report(format!("{} is ignored: a {kind} has no such annotation", quoted(&format!("{PREFIX}{name}"))));
        }
        self.problems
    }
}
