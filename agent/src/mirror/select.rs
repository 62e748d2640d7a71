//! Which shadows get a request.

use super::{Outcome, replay::MARKER};
use crate::{
    http::query,
    model::{
        HttpGet,
        gateway::{Matcher, PathMatch},
    },
    tap::{CapturedRequest, grpc},
    verdict::mirror::{Outlet, Ruleset},
};

/// The outlets that take a request with this draw, or why none does.
pub(super) fn outlets<'a>(
    ruleset: &'a Ruleset,
    pod_probes: &[HttpGet],
    request: &CapturedRequest,
    draw: u32,
) -> Result<Vec<&'a Outlet>, Outcome> {
    if request.values(MARKER).next().is_some() {
        return Err(Outcome::AlreadyMirrored);
    }
    if is_pod_probe(request, pod_probes) {
        return Err(Outcome::Probe);
    }
    let rule = ruleset.rules.iter().find(|rule| matches(&rule.matcher, request)).ok_or(Outcome::NoMatch)?;
    let is_allowed = |Outlet { restraint, .. }: &&Outlet| {
        let is_excluded = restraint.excluded_paths.iter().any(|prefix| is_under(request.path_and_query().0, prefix));
        restraint.allows(&request.method) && !is_excluded
    };
    let mut outlets: Vec<_> = rule.outlets.iter().filter(is_allowed).collect();
    if outlets.is_empty() {
        return Err(Outcome::NoMatch);
    }
    // This is the draw that the kernel sampled by, so each outlet's share is exactly its rate.
    outlets.retain(|outlet| u64::from(draw) < outlet.threshold);
    if outlets.is_empty() { Err(Outcome::Thinned) } else { Ok(outlets) }
}

/// Whether kubelet or the agent sent a request. Both call themselves `kube-probe`, unless the pod's probe declares a
/// `User-Agent` of its own. A gRPC health check is a probe, whoever sends it.
fn is_pod_probe(request: &CapturedRequest, pod_probes: &[HttpGet]) -> bool {
    let user_agent = request.values("user-agent").next().unwrap_or_default();
    let is_declared = |probe: &HttpGet| {
        let declared = probe.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("user-agent"));
        probe.path == request.target && declared.is_some_and(|(_, value)| value.as_bytes() == user_agent)
    };
    user_agent.starts_with(b"kube-probe/")
        || (request.is_grpc() && request.target.starts_with(grpc::HEALTH_SERVICE))
        || (request.method == "GET" && pod_probes.iter().any(is_declared))
}

fn matches(matcher: &Matcher, request: &CapturedRequest) -> bool {
    let (path, query) = request.path_and_query();
    let path_matches = match &matcher.path {
        PathMatch::Exact(exact) => path == exact,
        PathMatch::Prefix(prefix) => is_under(path, prefix),
        PathMatch::Grpc(wanted) => request.is_grpc() && wanted.matches(path),
    };
    // A header that is repeated counts as one, with commas between its values.
    let joined_values = |name: &str| {
        let authority = request.values(":authority").next().filter(|_| name == "host");
        authority.map_or_else(|| request.values(name).collect::<Vec<_>>().join(&b','), Vec::from)
    };
    path_matches
        && matcher.method.as_ref().is_none_or(|method| *method == *request.method)
        && matcher.headers.iter().all(|(name, value)| joined_values(name.as_str()) == value.as_bytes())
        && matcher.query.iter().all(|(name, value)| query::decoded(query, name).is_some_and(|own| own == *value))
}

/// Whether a path starts with these whole segments. The prefix has no slash at its end.
fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
