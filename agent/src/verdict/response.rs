//! An answer as HTTP, byte for byte as kube-proxy words it.

pub use crate::compat::response::*;
use crate::model::Answer;

/// The headers that do not depend on how the response is sent.
pub fn headers(answer: &Answer) -> [(&'static str, String); 3] {
    [
        ("Content-Type", "application/json".into()),
        ("X-Content-Type-Options", "nosniff".into()),
        (Answer::WEIGHT_HEADER, answer.weight.to_string()),
    ]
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
