//! Reading the `nodepulse.io/…` annotations. An invalid one is ignored and becomes a [`Problem`].

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Problem, quoted};

pub const PREFIX: &str = "nodepulse.io/";

/// The largest weight that Google Cloud accepts.
pub const MAX_WEIGHT: u32 = 1000;

/// Reads one object's annotations, and notes those that nobody asked for.
pub(super) struct Reader<'a> {
    unread: BTreeMap<&'a str, &'a str>,
    problems: Vec<Problem>,
}

impl<'a> Reader<'a> {
    pub fn new(metadata: &'a ObjectMeta) -> Self {
        let ours = |(name, value): (&'a String, &'a String)| Some((name.strip_prefix(PREFIX)?, value.trim()));
        Self { unread: metadata.annotations.iter().flatten().filter_map(ours).collect(), problems: Vec::new() }
    }

    pub fn read<T>(&mut self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.unread.remove(name)?;
        let value = parse(text);
        if value.is_none() {
            self.complain(format!("{PREFIX}{name} is ignored: {} is not {expected}", quoted(text)));
        }
        value
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.read(name, "\"true\" or \"false\"", |text| text.to_ascii_lowercase().parse().ok()).unwrap_or(false)
    }

    /// A whole number from `min` to [`MAX_WEIGHT`].
    pub fn whole(&mut self, name: &str, min: u32) -> Option<u32> {
        let expected = format!("a whole number from {min} to {MAX_WEIGHT}");
        self.read(name, &expected, |text| text.parse().ok().filter(|number| (min..=MAX_WEIGHT).contains(number)))
    }

    pub fn duration(&mut self, name: &str, min: Duration, max: Duration) -> Option<Duration> {
        let (from, to) = (humantime::format_duration(min), humantime::format_duration(max));
        self.read(name, &format!("a duration from {from} to {to}, such as \"30s\""), |text| {
            humantime::parse_duration(text).ok().filter(|duration| (min..=max).contains(duration))
        })
    }

    pub fn has_unread(&self, start: &str) -> bool {
        self.unread.keys().any(|name| name.starts_with(start))
    }

    pub fn complaints(&self) -> usize {
        self.problems.len()
    }

    pub fn complain(&mut self, message: String) {
        self.problems.push(Problem { reason: "InvalidAnnotation", message });
    }

    pub fn finish(mut self, kind: &str) -> Vec<Problem> {
        // An object can carry thousands of annotations; a few say enough.
        for name in std::mem::take(&mut self.unread).into_keys().take(5) {
            self.complain(format!(
                "{} is ignored: a {kind} has no such annotation",
                quoted(&format!("{PREFIX}{name}"))
            ));
        }
        self.problems
    }
}
