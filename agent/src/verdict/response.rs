//! An answer as HTTP, as kube-proxy words it: a health port's byte for byte, and the node-level port's key for key.

use std::time::SystemTime;

use nodepulse_common::wire::request::NodePath;
use serde_json::json;

pub use crate::compat::response::*;
use crate::model::{Answer, NodeAnswer};

/// The headers of every JSON response.
pub(crate) const JSON_HEADERS: [(&str, &str); 2] =
    [("Content-Type", "application/json"), ("X-Content-Type-Options", "nosniff")];

/// The headers that do not depend on how the response is sent.
pub fn headers(answer: &Answer) -> [(&'static str, String); 3] {
    let [content_type, options] = JSON_HEADERS.map(|(name, value)| (name, value.into()));
    [content_type, options, (Answer::WEIGHT_HEADER, answer.weight.to_string())]
}

/// The JSON body, with kube-proxy's tabs and order of keys.
pub fn body(answer: &Answer) -> String {
    let Answer { service, local_endpoints, proxy_healthy, .. } = answer;
    let (namespace, name) = (service.namespace(), service.name());
    format!(
        "{{\n\t\"service\": {{\n\t\t\"namespace\": \"{namespace}\",\n\t\t\"name\": \"{name}\"\n\t}},\n\
         \t\"localEndpoints\": {local_endpoints},\n\t\"serviceProxyHealthy\": {proxy_healthy}\n}}"
    )
}

/// The JSON body of one of the node-level port's paths, at the time `now`.
pub(crate) fn node_body(answer: &NodeAnswer, path: NodePath, now: SystemTime) -> String {
    // The formatter panics on a time before 1970.
    let format = |time: SystemTime| humantime::format_rfc3339_nanos(time.max(SystemTime::UNIX_EPOCH)).to_string();
    let updated = answer.updated_at.and_then(|at| now.checked_sub(at.elapsed())).unwrap_or(SystemTime::UNIX_EPOCH);
    let health = json!({ "lastUpdated": format(updated), "healthy": answer.healthy });
    let mut body = health.clone();
    body["currentTime"] = format(now).into();
    body["status"] = answer.families.iter().map(|family| (family.name(), health.clone())).collect();
    if path == NodePath::Healthz {
        body["nodeEligible"] = answer.eligible.into();
    }
    body.to_string()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use serde_json::Value;

    use super::*;
    use crate::model::Family;

    #[test]
    fn the_node_level_body_has_kube_proxys_keys_even_with_a_clock_before_1970() {
        const EPOCH: &str = "1970-01-01T00:00:00.000000000Z";
        let answer =
            NodeAnswer { healthy: true, eligible: false, families: vec![Family::V6], updated_at: Some(Instant::now()) };
        let now = SystemTime::UNIX_EPOCH - Duration::from_secs(1);
        let body = |path| serde_json::from_str::<Value>(&node_body(&answer, path, now)).unwrap();
        let mut expected = json!({
            "lastUpdated": EPOCH, "currentTime": EPOCH, "healthy": true,
            "status": { "IPv6": { "lastUpdated": EPOCH, "healthy": true } },
        });
        assert_eq!(body(NodePath::Livez), expected);
        expected["nodeEligible"] = false.into();
        assert_eq!(body(NodePath::Healthz), expected);
    }
}
