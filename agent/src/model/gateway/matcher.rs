//! The `matches` of a route's rules.

use std::fmt;

use hyper::{Method, header::HeaderName};
use serde::Deserialize;

use super::{GrpcMethod, RouteKind};
use crate::model::quoted;

/// Conditions that a request must all meet.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WrittenMatch")]
pub struct Matcher {
    pub path: PathMatch,
    pub method: Option<Method>,
    pub headers: Vec<(HeaderName, String)>,
    pub query: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathMatch {
    Exact(String),
    /// A prefix of whole path segments, without a slash at its end.
    Prefix(String),
    /// Only a gRPC call meets it.
    #[doc(hidden)]
    Grpc(GrpcMethod),
}

impl Matcher {
    pub const ANY: Self =
        Self { path: PathMatch::Prefix(String::new()), method: None, headers: Vec::new(), query: Vec::new() };

    /// What a rule without matches has.
    pub(super) fn any(kind: RouteKind) -> Self {
        match kind {
            RouteKind::Http => Self::ANY,
            RouteKind::Grpc => Self { path: PathMatch::Grpc(GrpcMethod::ANY), ..Self::ANY },
        }
    }

    /// Like [`Matcher::precedence`], among both kinds of route. As in a mesh, a GRPCRoute comes before any HTTPRoute.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let grpc = if let PathMatch::Grpc(method) = &self.path { Some(method.precedence()) } else { None };
        (grpc, self.precedence())
    }

    /// The Gateway API's order: whether the path is exact, the length of its prefix, whether a method is named, and the
    /// numbers of headers and of query parameters. Of two matchers that a request meets, the greater wins.
    pub fn precedence(&self) -> (bool, usize, bool, usize, usize) {
        let (exact, prefix) = match &self.path {
            PathMatch::Exact(_) => (true, 0),
            PathMatch::Prefix(prefix) => (false, prefix.len()),
            PathMatch::Grpc(_) => (false, 0),
        };
        (exact, prefix, self.method.is_some(), self.headers.len(), self.query.len())
    }
}

/// Leaves out the values of headers and parameters, which may be secrets.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.method.iter().try_for_each(|method| write!(f, "{method} "))?;
        match &self.path {
            PathMatch::Exact(path) => write!(f, "requests for {}", quoted(path))?,
            PathMatch::Prefix(prefix) if prefix.is_empty() => write!(f, "requests")?,
            PathMatch::Prefix(prefix) => write!(f, "requests under {}", quoted(prefix))?,
            PathMatch::Grpc(method) => method.fmt(f)?,
        }
        self.headers.iter().try_for_each(|(name, _)| write!(f, ", by the header {name}"))?;
        self.query.iter().try_for_each(|(name, _)| write!(f, ", by the parameter {}", quoted(name)))
    }
}

/// A match as it is written. An unknown field is refused, since a condition that is skipped would mirror more than was meant.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WrittenMatch {
    path: Option<WrittenCondition>,
    method: Option<String>,
    headers: Vec<WrittenCondition>,
    query_params: Vec<WrittenCondition>,
}

/// A match of a GRPCRoute's.
#[derive(Deserialize)]
#[serde(try_from = "WrittenGrpcMatch")]
pub(super) struct GrpcMatcher(Matcher);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenGrpcMatch {
    method: Option<GrpcMethod>,
    headers: Vec<WrittenCondition>,
}

impl TryFrom<WrittenGrpcMatch> for GrpcMatcher {
    type Error = String;

    fn try_from(WrittenGrpcMatch { method, headers }: WrittenGrpcMatch) -> Result<Self, String> {
        let by_headers = Matcher::try_from(WrittenMatch { headers, ..WrittenMatch::default() })?;
        Ok(Self(Matcher { path: PathMatch::Grpc(method.unwrap_or(GrpcMethod::ANY)), ..by_headers }))
    }
}

impl From<GrpcMatcher> for Matcher {
    fn from(GrpcMatcher(matcher): GrpcMatcher) -> Self {
        matcher
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCondition {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    name: String,
    value: Option<String>,
}

impl TryFrom<WrittenMatch> for Matcher {
    type Error = String;

    fn try_from(written: WrittenMatch) -> Result<Self, String> {
        let unsupported = |kind: &str| format!("the match type {} is not supported", quoted(kind));
        let exact = |WrittenCondition { kind, name, value }| match kind.as_deref() {
            None | Some("Exact") => Ok((name, value.ok_or("a header or a parameter has no value")?)),
            Some(kind) => Err(unsupported(kind)),
        };

        let mut matcher = Self::ANY;
        if let Some(WrittenCondition { kind, value, .. }) = written.path {
            let value = value.unwrap_or_else(|| "/".into());
            matcher.path = match kind.as_deref() {
                None | Some("PathPrefix" | "Exact") if !value.starts_with('/') => {
                    return Err(format!("the path {} does not start with a slash", quoted(&value)));
                }
                None | Some("PathPrefix") => PathMatch::Prefix(value.trim_end_matches('/').into()),
                Some("Exact") => PathMatch::Exact(value),
                Some(kind) => return Err(unsupported(kind)),
            };
        }
        if let Some(method) = written.method {
            matcher.method = Some(method.parse().map_err(|_| format!("{} is not a method", quoted(&method)))?);
        }
        // Of two conditions on one name, the Gateway API keeps the first.
        for condition in written.headers {
            let (name, value) = exact(condition)?;
            let name = name.parse().map_err(|_| format!("{} is not a header's name", quoted(&name)))?;
            if matcher.headers.iter().all(|(earlier, _)| *earlier != name) {
                matcher.headers.push((name, value));
            }
        }
        for condition in written.query_params {
            let (name, value) = exact(condition)?;
            if matcher.query.iter().all(|(earlier, _)| *earlier != name) {
                matcher.query.push((name, value));
            }
        }
        Ok(matcher)
    }
}
