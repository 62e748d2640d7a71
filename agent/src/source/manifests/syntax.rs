//! Parsing one document of YAML or JSON.

use std::marker::PhantomData;

use serde::{
    Deserialize,
    de::{DeserializeSeed, IgnoredAny},
};
use serde_saphyr::{Budget, NonFiniteFloatPolicy, Options};

pub const MAX_NESTING: usize = 64;
/// How many values aliases may stand for, for each byte of a document.
const ALIAS_GROWTH: usize = 16;

/// What is wrong with a file, and where.
#[derive(Debug, PartialEq, Eq)]
pub struct ManifestError {
    pub line: u64,
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Yaml,
    Json,
}

/// The text of one top-level value of a file.
#[derive(Clone, Copy)]
pub struct Document<'a> {
    pub text: &'a str,
    pub lines_before: u64,
    pub syntax: Syntax,
}

impl<'a> Document<'a> {
    pub fn parse<S: DeserializeSeed<'a>>(&self, seed: S) -> Result<S::Value, ManifestError> {
        let error = |line, cause: String| ManifestError {
            line: self.lines_before + line,
            cause: cause.replace(char::is_control, " "),
        };
        if self.syntax == Syntax::Json {
            let parsed = seed.deserialize(&mut serde_json::Deserializer::from_str(self.text));
            return parsed.map_err(|json| error(json.line() as u64, without_position(&json.to_string())));
        }
        let options = self.yaml_options();
        let parsed =
            serde_saphyr::with_deserializer_from_str_with_options(self.text, options, |yaml| seed.deserialize(yaml));
        parsed.map_err(|yaml| {
            let cause = match yaml.budget_breach() {
                Some(breach) => format!("over a limit on nesting ({MAX_NESTING} levels) or on aliases: {breach:?}"),
                None if matches!(yaml.original_error(), serde_saphyr::Error::AliasReplayLimitExceeded { .. }) => {
                    "over the limit on what aliases may stand for".into()
                }
                None => without_position(&yaml.render_with_formatter(&serde_saphyr::UserMessageFormatter)),
            };
            error(yaml.location().map_or(1, |location| location.line()), cause)
        })
    }

    pub fn is_well_formed(&self) -> bool {
        self.parse(PhantomData::<IgnoredAny>).is_ok()
    }

    /// The `kind` of a YAML document in the usual style, as far as that shows without parsing. Two kinds are two documents
    /// that lack their separator.
    pub fn plain_kind(&self) -> Option<&'a str> {
        let mut values = self.text.lines().filter_map(|line| line.strip_prefix("kind:"));
        let kind = values.next()?.split(" #").next()?.trim().trim_matches(['"', '\'']);
        (self.syntax == Syntax::Yaml && values.next().is_none()).then_some(kind)
    }

    /// Finds the `kind`, and builds nothing else.
    pub fn kind(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Head {
            kind: String,
        }
        self.plain_kind().map(Into::into).or_else(|| Some(self.parse(PhantomData::<Head>).ok()?.kind))
    }

    /// The parser's limits are raised to what the largest file can hold. Those on aliases, which can multiply a small
    /// document, follow its size.
    fn yaml_options(&self) -> Options {
        let max_bytes = super::files::MAX_BYTES as usize;
        let max_aliased = ALIAS_GROWTH * self.text.len();
        let mut budget = Budget::default();
        budget.max_depth = MAX_NESTING;
        budget.max_nodes = max_bytes / 4;
        budget.max_events = max_bytes / 2;
        budget.enforce_alias_anchor_ratio = false;
        let mut options = Options::default();
        options.budget = Some(budget);
        options.alias_limits.max_total_replayed_events =
            options.alias_limits.max_total_replayed_events.min(max_aliased);
        options.with_snippet = false;
        options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
        options
    }
}

/// A parser counts lines from the document's start, not from the file's.
fn without_position(message: &str) -> String {
    message.split(" at line ").next().unwrap_or_default().into()
}

/// Implements the `Visitor` methods for values that have no children.
macro_rules! visit_scalars {
    ($value:ident => $result:expr) => {
        $crate::source::manifests::syntax::visit_scalars!(
            $value => $result; visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str)
        );
        fn visit_unit<E>(self) -> Result<Self::Value, E> { let $value = (); Ok($result) }
        fn visit_none<E>(self) -> Result<Self::Value, E> { let $value = (); Ok($result) }
    };
    ($value:ident => $result:expr; $($method:ident($kind:ty)),*) => {
        $(fn $method<E>(self, $value: $kind) -> Result<Self::Value, E> { Ok($result) })*
    };
}
pub(super) use visit_scalars;
