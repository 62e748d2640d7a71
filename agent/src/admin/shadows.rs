//! `/shadows` and `/v1/shadows`: how a Service's shadows compare with production on this node.

use hyper::header::HeaderValue;
use nodepulse_diff::{Report, Tally, Verdict};

use super::view::View;
use crate::{
    http::{self, Response},
    model::Key,
    verdict::mirror,
};

/// The verdict as a status code.
pub(super) fn verdict(view: &View, service: &Key, with_reasons: bool) -> Response {
    let Some(tallies) = tallies(view, service) else { return not_compared(service) };
    let report = Report::new(service.to_string(), tallies);
    let mut body = report.verdict.word().to_owned();
    for shadow in report.shadows.iter().filter(|_| with_reasons) {
        body += &format!("\n{}: {}", shadow.shadow, shadow.reason);
    }
    let status = match report.verdict {
        Verdict::Same => 200,
        Verdict::Differs => 409,
        Verdict::Unknown => 503,
    };
    let mut response = http::text(status, &body);
    response.headers_mut().insert("x-nodepulse-shadow", HeaderValue::from_static(report.verdict.word()));
    response
}

/// `None` unless a rule compares the Service. Empty on a node that has none of its pods.
pub(super) fn tallies(view: &View, service: &Key) -> Option<Vec<Tally>> {
    let is_compared = mirror::is_compared(view.state(), view.state().objects.service(service)?);
    is_compared.then(|| view.sources.mirror_counters.comparisons().tallies(service))
}

pub(super) fn not_compared(service: &Key) -> Response {
    http::text(404, &format!("{service} is not compared: that takes a mirror rule and nodepulse.io/mirror-compare"))
}
