//! Which shadows get a request.

use percent_encoding::percent_decode_str;

use super::{Outcome, Request, replay::MARKER};
use crate::{
    model::{
        HttpGet,
        gateway::{Matcher, PathMatch},
    },
    verdict::mirror::{Outlet, Ruleset},
};

/// The outlets that take a request with this draw, or why none does.
pub(super) fn outlets<'a>(
    ruleset: &'a Ruleset,
    probes: &[HttpGet],
    request: &Request,
    draw: u32,
) -> Result<Vec<&'a Outlet>, Outcome> {
    if request.values(MARKER).next().is_some() {
        return Err(Outcome::AlreadyMirrored);
    }
    if is_probe(request, probes) {
        return Err(Outcome::Probe);
    }
    let rule = ruleset.rules.iter().find(|rule| matches(&rule.matcher, request));
    let mut outlets: Vec<_> = rule.iter().flat_map(|rule| rule.outlets.iter()).collect();
    outlets.retain(|outlet| outlet.restraint.allows(&request.method));
    if outlets.is_empty() {
        return Err(Outcome::NoMatch);
    }
    // The kernel's own draw, so that each outlet's share is exactly its rate.
    outlets.retain(|outlet| u64::from(draw) < outlet.threshold);
    if outlets.is_empty() { Err(Outcome::Thinned) } else { Ok(outlets) }
}

/// kubelet and we say who we are, unless the probe declares a `User-Agent` of its own.
fn is_probe(request: &Request, probes: &[HttpGet]) -> bool {
    let agent = request.values("user-agent").next().unwrap_or_default();
    let is_declared = |probe: &HttpGet| {
        let declared = probe.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("user-agent"));
        probe.path == request.target && declared.is_some_and(|(_, value)| value.as_bytes() == agent)
    };
    agent.starts_with(b"kube-probe/") || request.method == "GET" && probes.iter().any(is_declared)
}

fn matches(matcher: &Matcher, request: &Request) -> bool {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    // A client may name the whole URL, as it would to a proxy.
    let path = match path.split_once("://").filter(|_| !path.starts_with('/')) {
        Some((_, rest)) => rest.find('/').map_or("/", |at| &rest[at..]),
        None => path,
    };
    let decoded = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let parameter = |name: &str| {
        let mut pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.find(|(own, _)| decoded(own) == name).map(|(_, value)| decoded(value))
    };
    let has_header = |name: &str, value: &str| request.values(name).collect::<Vec<_>>().join(&b',') == value.as_bytes();

    let path_matches = match &matcher.path {
        PathMatch::Exact(exact) => path == exact,
        PathMatch::Prefix(prefix) => {
            path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        }
    };
    path_matches
        && matcher.method.as_ref().is_none_or(|method| *method == *request.method)
        && matcher.headers.iter().all(|(name, value)| has_header(name.as_str(), value))
        && matcher.query.iter().all(|(name, value)| parameter(name).as_ref() == Some(value))
}
